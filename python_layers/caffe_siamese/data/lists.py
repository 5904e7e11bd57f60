"""Lists of `path label`, of `path path 0|1`, or of bare paths.

An image's extension marks where its path ends. So a path or a label may hold spaces, and a space,
TAB, comma, semicolon or bar may stand between them, with or without quotes.
"""

from __future__ import annotations

import os
import re
import unicodedata
from typing import Iterator

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.files import EXTENSIONS, Files
from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError

MAX_BYTES = 2**31
SEPARATORS = " \t,;|\xa0"
_PATH_END = re.compile(rf"""(\.(?i:{"|".join(EXTENSIONS)}))["']?(?:[{SEPARATORS}]+|$)""")
_LOOKS_LIKE_DATA = re.compile(rf"""(\.[A-Za-z]\w{{1,3}}|[/\\]\S+)["']?[{SEPARATORS}]+\d+$""")
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,30})(\.0*)?")
_COLUMNS = re.compile(r"[\t;|]|\s#|^[-+.,\d]+ +[-+.,\d ]+$")
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "different": 0, "same": 1}


def content_lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line's number and text, but for empty rows and # comments."""
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        line = line.strip(SEPARATORS)
        if line and line[0] != "#" and (line[0] != '"' or line.strip(SEPARATORS + '"')):
            yield number, line


def _take_path(text: str) -> tuple[str, str]:
    """Split off the image path that `text` starts with. The path is empty if there is none."""
    end = _PATH_END.search(text)
    if end is None:
        return "", text
    path = text[: end.end(1)]
    if path[0] in "\"'" and text[end.end(1) : end.end(1) + 1] == path[0]:
        path = path[1:].replace('""', '"')
    path = path.replace("\\", "/")
    return os.path.normpath(path) if "./" in path or "//" in path else path, text[end.end() :]


def _clean_label(text: str, where: str, commas_part: bool) -> str:
    """The same identity however it was saved: 7, 007, 7.0 and "7" are one."""
    cell = text.rstrip(SEPARATORS + '"') + '"' if text.endswith('""') else text
    quoted = len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'"
    label = cell[1:-1].replace('""', "\0").strip() if quoted else cell
    if '"' in label if quoted else _COLUMNS.search(label) or (commas_part and "," in label):
        raise InputError(f"{where}: found several columns after the path ({text[:60]}), wanted one label")
    number = _WHOLE_NUMBER.fullmatch(label)
    return str(int(number[1])) if number else unicodedata.normalize("NFC", " ".join(label.replace("\0", '"').split()))


class _Reader:
    """Collects a list's lines. The first line with an image decides which form all must have."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.images: dict[str, int] = {}
        self.first_lines: list[int] = []  # for each image
        self.texts: dict[str, int] = {}  # each label or flag as written, and its number
        self.text_lines: list[int] = []
        self.commas_part = True  # else a label may hold them, as in "Doe, Jane"
        self.rows: list[int] = []  # for each line: its number, its image or two, its text

    def read(self) -> np.ndarray:
        images, first_lines, texts, rows = self.images, self.first_lines, self.texts, self.rows
        is_pair = has_text = None
        for number, line in content_lines(self.source):
            path, rest = _take_path(line)
            if not path:
                if rows or _LOOKS_LIKE_DATA.search(line):
                    raise self.fault(number, f"found {line[:80]!r}, wanted a path ending like .jpg or .png")
                continue  # a title or a header
            other, rest = _take_path(rest) if "." in rest else ("", rest)
            if not rows:
                is_pair, has_text = bool(other), bool(rest or other)
                self.commas_part = not re.search(r"[\t;|]", line)
            if bool(other) != is_pair or bool(rest) != has_text:
                form = "path path 0|1" if is_pair else "path label" if has_text else "path"
                raise self.fault(number, f"found {line[:80]!r}, wanted '{form}' on every line")
            rows.append(number)
            for each in (path, other) if other else (path,):
                rows.append(images.setdefault(each, len(images)))
                if len(images) > len(first_lines):
                    first_lines.append(number)
            rows.append(texts.setdefault(rest, len(texts)))
            if len(texts) > len(self.text_lines):
                self.text_lines.append(number)
        if not rows:
            raise InputError(f"{self.source}: found no image paths, wanted lines of 'path label' or 'path path 0|1'")
        return np.array(rows).reshape(-1, 4 if is_pair else 3)

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.source}:{line}: {problem}")

    def cleaned_texts(self) -> list[tuple[str, int]]:
        lines = zip(self.texts, self.text_lines)
        return [(_clean_label(text, f"{self.source}:{at}", self.commas_part), at) for text, at in lines]

    def pairs(self, rows: np.ndarray) -> np.ndarray:
        flags = []
        for text, line in self.cleaned_texts():
            if text.lower() not in _FLAGS:
                raise self.fault(line, f"found {text[:60]!r} after the paths, wanted 0 (different) or 1 (same)")
            flags.append(_FLAGS[text.lower()])
        pairs = np.column_stack([rows[:, 1:3], np.array(flags)[rows[:, 3]]])
        wrong = np.flatnonzero((pairs[:, 0] == pairs[:, 1]) & (pairs[:, 2] == 0))
        if wrong.size:
            raise self.fault(rows[wrong[0], 0], "found an image called different from itself")
        return pairs

    def labels(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        cleaned = self.cleaned_texts()
        spellings: dict[str, str] = {}
        for name, line in cleaned:
            if not name:
                raise self.fault(line, "found an empty label")
            earlier = spellings.setdefault(name.casefold() if len(name) > 1 else name, name)
            if earlier != name:
                raise self.fault(line, f"labels {earlier!r} and {name!r} differ only in case; respell one")
        names = sorted(spellings.values(), key=lambda name: (len(name), name))  # numbers fall in order
        numbers = {name: number for number, name in enumerate(names)}
        line_labels = np.array([numbers[name] for name, _ in cleaned])[rows[:, 2]]
        labels = line_labels[np.unique(rows[:, 1], return_index=True)[1]]
        wrong = np.flatnonzero(labels[rows[:, 1]] != line_labels)
        if wrong.size:
            line, image = rows[wrong[0], :2]
            raise self.fault(line, f"this image has another label on line {self.first_lines[image]}")
        return labels, names


def read_list(source: str, root: str | None = None) -> Dataset:
    """Read a list whose paths are relative to `root`, by default the list's own folder."""
    reader = _Reader(source)
    rows = reader.read()
    paths = list(reader.images)
    if root and paths[0].startswith("/") and not os.path.exists(paths[0]):
        paths = [path.lstrip("/") for path in paths]  # written for Caffe, which puts its root in front as text
    store = Files(os.path.dirname(source) if root is None else root, paths, source, reader.first_lines)
    items = np.arange(len(reader.images))
    if rows.shape[1] == 4:
        return Dataset(source, store, items, pairs=reader.pairs(rows))
    if "" in reader.texts:
        return Dataset(source, store, items, listed=rows[:, 1])
    labels, names = reader.labels(rows)
    return Dataset(source, store, items, labels, names, listed=rows[:, 1])
