"""Lists of `path label`, of `path path 0|1`, or of bare paths.

An image's extension marks where its path ends. So a path or a label may hold spaces, and a space,
TAB, comma, semicolon or bar may stand between them, with or without quotes.
"""

from __future__ import annotations

import itertools
import os
import re
import unicodedata
from typing import Iterator

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.files import EXTENSIONS, Files
from caffe_siamese.data.text import read_text, system_path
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


def _distinct(cells: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The different cells in order of appearance, where each first appears, and each cell's index among them."""
    seen: dict[str, int] = {}
    first = np.fromiter(map(seen.setdefault, cells, itertools.count()), np.int64, len(cells))
    is_new = first == np.arange(len(cells))
    return list(seen), np.flatnonzero(is_new), (is_new.cumsum() - 1)[first]


class _Table:
    """A list's rows, each an image or two and a text: a label or a flag. All must have the form of the first."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.commas_part = True  # else a label may hold them, as in "Doe, Jane"
        self.lines, paths, texts = self._read()
        width = len(paths) // len(texts)
        self.paths, firsts, images = _distinct(paths)
        self.images, self.first_rows = images.reshape(-1, width), firsts // width
        self.texts, self.text_rows, self.row_texts = _distinct(texts)

    def _read(self) -> tuple[np.ndarray, list[str], list[str]]:
        lines: list[int] = []
        paths, texts = [], []
        is_pair = has_text = None
        for number, line in content_lines(self.source):
            path, rest = _take_path(line)
            if not path:
                if lines or _LOOKS_LIKE_DATA.search(line):
                    raise self.fault(number, f"found {line[:80]!r}, wanted a path ending like .jpg or .png")
                continue  # a title or a header
            other, rest = _take_path(rest) if "." in rest else ("", rest)
            if not lines:
                is_pair, has_text = bool(other), bool(rest or other)
                self.commas_part = not re.search(r"[\t;|]", line)
            if (other != "") is not is_pair or (rest != "") is not has_text:
                form = "path path 0|1" if is_pair else "path label" if has_text else "path"
                raise self.fault(number, f"found {line[:80]!r}, wanted '{form}' on every line")
            lines.append(number)
            texts.append(rest)
            paths.append(path)
            if other:
                paths.append(other)
        if not lines:
            raise InputError(f"{self.source}: found no image paths, wanted lines of 'path label' or 'path path 0|1'")
        return np.array(lines), paths, texts

    def fault(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.source}:{line}: {problem}")

    def cleaned_texts(self) -> list[tuple[str, int]]:
        lines = zip(self.texts, self.lines[self.text_rows].tolist())
        return [(_clean_label(text, f"{self.source}:{at}", self.commas_part), at) for text, at in lines]

    def pairs(self) -> np.ndarray:
        flags = []
        for text, line in self.cleaned_texts():
            if text.lower() not in _FLAGS:
                raise self.fault(line, f"found {text[:60]!r} after the paths, wanted 0 (different) or 1 (same)")
            flags.append(_FLAGS[text.lower()])
        pairs = np.column_stack([self.images, np.array(flags)[self.row_texts]])
        wrong = np.flatnonzero((pairs[:, 0] == pairs[:, 1]) & (pairs[:, 2] == 0))
        if wrong.size:
            raise self.fault(self.lines[wrong[0]], "found an image called different from itself")
        return pairs

    def labels(self) -> tuple[np.ndarray, list[str]]:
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
        row_labels = np.array([numbers[name] for name, _ in cleaned])[self.row_texts]
        first_rows = self.first_rows[self.images[:, 0]]
        wrong = np.flatnonzero(row_labels[first_rows] != row_labels)
        if wrong.size:
            line, earlier_line = self.lines[[wrong[0], first_rows[wrong[0]]]]
            raise self.fault(line, f"this image has another label on line {earlier_line}")
        return row_labels[self.first_rows], names


def read_list(source: str, root: str | None = None) -> Dataset:
    """Read a list whose paths are relative to `root`, by default the list's own folder."""
    table = _Table(source)
    paths, items = table.paths, np.arange(len(table.paths))
    if root and paths[0].startswith("/") and not os.path.exists(system_path(paths[0])):
        paths = [path.lstrip("/") for path in paths]  # written for Caffe, which puts its root in front as text
    store = Files(os.path.dirname(source) if root is None else root, paths, source, table.lines[table.first_rows])
    if table.images.shape[1] == 2:
        return Dataset(source, store, items, pairs=table.pairs())
    labels, names = table.labels() if table.texts[0] else (None, [])
    return Dataset(source, store, items, labels, names, listed=table.images[:, 0])
