"""The pairs that `--pairs` names: a list of pairs, or the file of one of the well-known face benchmarks."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from caffe_siamese.data.dataset import ImageSet, PairSet
from caffe_siamese.data.files import Files, is_image_name
from caffe_siamese.data.folders import read_folder
from caffe_siamese.data.labels import plain_label
from caffe_siamese.data.lists import listed_pairs
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.data.tables import SEPARATORS, Table, content_lines, plain_path, read_table
from caffe_siamese.errors import InputError

FOLDS = 10
_HEADER = re.compile(rf'"?(\d{{1,9}})"?(?:[{SEPARATORS}]+"?(\d{{1,9}})"?)?')


class Folders(NamedTuple):
    """The images of all sides, one side after the other, and how many each has."""

    images: ImageSet
    sizes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes


class PairFile(NamedTuple):
    dataset: PairSet
    folds: np.ndarray  # of each pair
    folders: Folders | None = None  # if each side is a folder; its first image then stands for it in `dataset`


def read_pairs(path: str, root: str, options: ReadOptions) -> PairFile:
    """The pairs, whose images lie under `root`."""
    if not os.path.isdir(root):
        raise InputError(f"{root}: with --pairs, wanted the folder that holds the images")
    options, lines, folders = replace(options, root=root), list(content_lines(path)), None
    names_images = bool(lines) and any(is_image_name(word) for word in re.split(f"[{SEPARATORS}\"']", lines[-1][1]))
    # Titles may stand above LFW's line of numbers.
    start = next((at for at, (_, line) in enumerate(lines[:10]) if _HEADER.fullmatch(line.strip(SEPARATORS))), None)
    if names_images:
        table = read_table(path, root)
        dataset = listed_pairs(table if len(table.paths) > 1 else _two_lines_a_pair(table), options)
    elif start is not None:
        numbers = [int(number) for number in re.findall(r"\d+", lines[start][1])]
        folds, each = numbers if len(numbers) == 2 else (1, numbers[0])
        dataset = _read_lfw(path, root, lines[start + 1 :], folds, each)
        if folds > 1:
            return PairFile(dataset, np.arange(folds).repeat(2 * each))
    else:
        dataset, folders = _read_folder_pairs(path, root, options)
    return PairFile(dataset, deal_folds(dataset.pairs[:, 2]), folders)


def _two_lines_a_pair(table: Table) -> Table:
    """CPLFW's and CALFW's form. Both lines of a different pair end in 0; those of a same pair in 1, or in its fold."""
    flags = [plain_label(cell) for cell in table.columns[0].cells] if len(table.columns) == 1 else []
    kinds = set(flags)
    numbers_folds = kinds <= set(map(str, range(FOLDS + 1))) and 2 * flags.count("0") == len(flags)
    if not flags or flags[::2] != flags[1::2] or not (kinds == {"0", "1"} or numbers_folds):
        raise InputError(f"{table.source}: found no pairs, wanted lines of 'path path 0|1', or a benchmark's own file")
    column = table.columns[0]._replace(cells=["0" if flag == "0" else "1" for flag in flags[::2]])
    return Table(table.source, table.lines[::2], [table.paths[0][::2], table.paths[0][1::2]], [column])


def _read_folder_pairs(path: str, root: str, options: ReadOptions) -> tuple[PairSet, Folders]:
    """The form of YouTube Faces, where each side is a folder of frames."""

    def is_folder(cell: str) -> bool:
        return bool(cell) and not cell.isdecimal() and os.path.isdir(os.path.join(root, plain_path(cell)))

    sides = listed_pairs(read_table(path, root, is_folder), options)
    paths, sizes = [], []
    for side in map(sides.name, range(len(sides))):
        frames = read_folder(os.path.join(root, side))
        paths += [os.path.join(side, frames.name(frame)) for frame in range(len(frames))]
        sizes.append(len(frames))
    folders = Folders(ImageSet(path, Files(root, paths), np.arange(len(paths)), ()), np.array(sizes))
    return replace(sides, store=folders.images.store, items=folders.starts), folders


def deal_folds(same: np.ndarray) -> np.ndarray:
    """Cut each kind of pair, in the order listed, into ten runs; fewer if a kind has fewer pairs."""
    folds, count = np.zeros(len(same), int), min(FOLDS, *np.bincount(same, minlength=2))
    for kind in (0, 1):
        members = np.flatnonzero(same == kind)
        folds[members] = np.arange(len(members)) * count // max(len(members), 1)
    return folds


def _cells(line: str) -> list[str]:
    """A line's fields. Spaces part them only where nothing else does, as a name may hold some."""
    cells = re.split(r"[\t,;|]", line) if re.search(r"[\t,;|]", line) else line.split()
    return [cell.strip(' "') for cell in cells if cell.strip(' "')]


def _read_lfw(path: str, root: str, lines: list[tuple[int, str]], folds: int, each: int) -> PairSet:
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
    return PairSet(path, Files(root, list(images), path, first_lines), np.arange(len(images)), (), np.array(pairs))
