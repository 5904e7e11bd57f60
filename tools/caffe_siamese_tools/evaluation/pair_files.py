"""The pairs that `--pairs` names: LFW's pairs.txt, or an `a b 0|1` list."""

from __future__ import annotations

import os
import re

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.files import Files, is_image_name
from caffe_siamese.data.lists import SEPARATORS, content_lines, read_list
from caffe_siamese.errors import InputError

FOLDS = 10
_HEADER = re.compile(rf'"?(\d{{1,9}})"?(?:[{SEPARATORS}]+"?(\d{{1,9}})"?)?')


def read_pairs(path: str, root: str) -> tuple[Dataset, np.ndarray]:
    """The pairs, whose images lie under `root`, and the fold of each."""
    if not os.path.isdir(root):
        raise InputError(f"{root}: with --pairs, wanted the folder that holds the images")
    lines = list(content_lines(path))
    header = _HEADER.fullmatch(lines[0][1]) if lines else None
    if header and not any(map(is_image_name, _cells(lines[-1][1]))):
        folds, each = (int(header[1]), int(header[2])) if header[2] else (1, int(header[1]))
        dataset = _read_lfw(path, root, lines[1:], folds, each)
        if folds > 1:
            return dataset, np.arange(folds).repeat(2 * each)
    else:
        dataset = read_list(path, root)
    if dataset.pairs is None:
        raise InputError(f"{path}: found no pairs, wanted lines of 'path path 0|1', or LFW's pairs.txt")
    return dataset, deal_folds(dataset.pairs[:, 2])


def deal_folds(same: np.ndarray) -> np.ndarray:
    """Cut each kind of pair, in the order listed, into ten runs; fewer if a kind has fewer pairs."""
    folds, count = np.zeros(len(same), int), min(FOLDS, *np.bincount(same, minlength=2))
    for kind in (0, 1):
        members = np.flatnonzero(same == kind)
        folds[members] = np.arange(len(members)) * count // max(len(members), 1)
    return folds


def _cells(line: str) -> list[str]:
    """A line's fields. Spaces part them only where nothing else does, as a name may hold some."""
    return [cell.strip(' "') for cell in (re.split(r"[\t,;|]+", line) if re.search(r"[\t,;|]", line) else line.split())]


def _read_lfw(path: str, root: str, lines: list[tuple[int, str]], folds: int, each: int) -> Dataset:
    if not lines or len(lines) != 2 * folds * each:
        raise InputError(f"{path}: found {len(lines)} pairs, but its first line promises {2 * folds * each}")
    images: dict[str, int] = {}
    first_lines: list[int] = []
    pairs = []
    for index, (number, line) in enumerate(lines):
        same, cells = index // each % 2 == 0, _cells(line)
        if same and len(cells) == 3:
            cells.insert(2, cells[0])
        elif same or len(cells) != 4:
            cells = []
        if not cells or not all(re.fullmatch(r"\d{1,9}", shot) for shot in cells[1::2]):
            wanted = "name i j" if same else "name1 i name2 j"
            raise InputError(f"{path}:{number}: found {line[:80]!r}, wanted '{wanted}'")
        names = [f"{name}/{name}_{int(shot):04}.jpg" for name, shot in (cells[:2], cells[2:])]
        pairs.append([*(images.setdefault(name, len(images)) for name in names), same])
        first_lines += [number] * (len(images) - len(first_lines))
    return Dataset(path, Files(root, list(images), path, first_lines), np.arange(len(images)), pairs=np.array(pairs))
