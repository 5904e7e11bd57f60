"""A text file of image paths and further columns, as people type it or a spreadsheet saves it."""

from __future__ import annotations

import csv
import itertools
import os
import re
from dataclasses import dataclass
from typing import Callable, NamedTuple

import numpy as np

from caffe_siamese.data.files import EXTENSIONS, is_image_name
from caffe_siamese.data.folders import part_named
from caffe_siamese.data.text import read_text, system_path
from caffe_siamese.errors import InputError

MAX_BYTES = 2**31
DELIMITERS = "\t;|,"
SEPARATORS = DELIMITERS + " \xa0"
_MOST_TITLE_LINES = 1000
_PATH_END = re.compile(rf"""(\.(?i:{"|".join(EXTENSIONS)})["']?)(?:[{SEPARATORS}]+|$)""")
_LOOKS_LIKE_DATA = re.compile(rf"""(\.[A-Za-z]\w{{1,3}}|[/\\]\S+)["']?[{SEPARATORS}]+\d+$""")
_WORD = re.compile(rf'"[^"]*"|[^{SEPARATORS}]+')


class Column(NamedTuple):
    number: int  # from 1, counting the paths too
    name: str  # from the header, if there is one
    cells: list[str]


@dataclass
class Table:
    source: str
    lines: np.ndarray  # the line number of each row
    paths: list[list[str]]  # the columns of paths: one, or two in a list of pairs
    columns: list[Column]  # the others

    def where(self, row: int) -> str:
        return f"{self.source}:{self.lines[row]}"


def content_lines(path: str) -> list[tuple[int, str]]:
    """Each line's number and text, but for empty rows and # comments."""
    lines = enumerate((line.strip(" \xa0") for line in read_text(path, MAX_BYTES).split("\n")), 1)
    return [
        (number, line)
        for number, line in lines
        if line.strip(SEPARATORS + '"') and (not line.lstrip().startswith("#") or line.startswith("#N/A"))
    ]


def read_table(source: str, root: str, is_path: Callable[[str], bool] = is_image_name) -> Table:
    """The rows start at the first line that has a path. The line before it may be a header."""
    lines = content_lines(source)
    for start, (number, line) in enumerate(lines[:_MOST_TITLE_LINES]):
        split = _splitter(line, root, is_path)
        if any(map(is_path, split(line))):
            return _table(source, lines[start:], lines[start - 1][1] if start else "", split, is_path)
        if _LOOKS_LIKE_DATA.search(line):
            raise InputError(f"{source}:{number}: found {line[:80]!r}, wanted a path ending like .jpg or .png")
    raise InputError(f"{source}: found no image paths, wanted lines of 'path label' or 'path path 0|1'")


class _Splitter(NamedTuple):
    """Cuts a line into cells: at a delimiter if the file has one, else where an image's extension ends its path."""

    delimiter: str
    words_before_path: int = 0

    def __call__(self, line: str) -> list[str]:
        if self.delimiter and self.delimiter in line:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=self.delimiter, skipinitialspace=True))
            return [cell.strip() if "'" not in cell else _unquoted(cell) for cell in cells]
        *words, rest = line.split(None, self.words_before_path)
        *pieces, after = _PATH_END.split(rest)
        paths = [_unquoted(stem + extension) for stem, extension in zip(pieces[::2], pieces[1::2])]
        return [*words, *paths, after.rstrip(SEPARATORS)]


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'" else cell


def _splitter(first_line: str, root: str, is_path: Callable[[str], bool]) -> _Splitter:
    def exists(path: str) -> bool:
        return os.path.isfile(system_path(os.path.join(root, plain_path(path))))

    first_cell, *others = _Splitter("")(first_line)
    if exists(first_cell) and not any(delimiter in first_line[len(first_cell) :] for delimiter in DELIMITERS):
        return _Splitter("")  # whatever else the line holds is part of a name
    # Without an extension to end it, a path cannot hold spaces, and they may be the delimiter.
    for delimiter in DELIMITERS if is_path is is_image_name else DELIMITERS + " ":
        if delimiter in first_line and any(map(is_path, _Splitter(delimiter)(first_line))):
            return _Splitter(delimiter)
    # Words before the path are columns, or a part of it as in "my photos/1.jpg". The files tell which.
    words = first_cell.split()
    for count in range(min(len(words), 20)):
        if exists(_Splitter("", count)(first_line)[count]):
            return _Splitter("", count)
    numbers = len(list(itertools.takewhile(str.isdecimal, words[:-1])))
    return _Splitter("", 0 if any(others) else numbers)


def plain_path(path: str) -> str:
    path = path.replace("\\", "/")
    return os.path.normpath(path) if "./" in path or "//" in path else path


def _table(
    source: str, lines: list[tuple[int, str]], header: str, split: _Splitter, is_path: Callable[[str], bool]
) -> Table:
    first_row = split(lines[0][1])
    places = [place for place, cell in enumerate(first_row) if is_path(cell)]
    paths: list[list[str]] = [[] for _ in places]
    rest = []
    for number, line in lines:
        found, others = [], []
        for cell in split(line):
            if is_path(cell):
                found.append(cell)
            else:
                others.append(cell)
        if len(found) != len(places):
            wanted = f"{len(places)} of them on every line" if found else "a path ending like .jpg or .png"
            raise InputError(f"{source}:{number}: found {len(found)} paths in {line[:80]!r}, wanted {wanted}")
        for column, path in zip(paths, found):
            column.append(plain_path(path))
        rest.append(tuple(others))
    cells = [list(column) for column in itertools.zip_longest(*rest, fillvalue="")]
    if not split.delimiter:
        cells[-1:] = _words_as_columns(cells[-1])
    numbers = [place for place in range(len(places) + len(cells)) if place not in places]
    names = split(header) if split.delimiter and split.delimiter in header else _words(header)
    if len(names) == len(places) + len(cells) - 1 and 0 not in places:  # R leaves its row names unnamed
        names.insert(0, "")
    if len(names) != len(places) + len(cells):  # a title
        names = [""] * (len(places) + len(cells))
    columns = [Column(place + 1, names[place], column) for place, column in zip(numbers, cells) if any(column)]
    if split.delimiter == "\t" and len(columns) > 1 and all(sum(map(bool, row)) < 2 for row in rest):
        columns = [columns[0]._replace(cells=["".join(row) for row in rest])]  # one column, lined up with TABs
    return Table(source, np.array([number for number, _ in lines]), paths, columns)


def _words(text: str) -> list[str]:
    return [_unquoted(word) for word in _WORD.findall(text)]


def _words_as_columns(texts: list[str]) -> list[list[str]]:
    """What follows the path may be one label with spaces in it, as "Ann Lee", or several columns, as "5 cam1"."""
    words = {text: _words(text) for text in set(texts)}
    rows = [row for row in words.values() if row]
    if max(map(len, rows), default=0) > 1:
        all_have_more = min(map(len, rows)) > 1
        starts_with_number = all(re.fullmatch(r"[-+]?[\d.]+|NA", row[0]) for row in rows)
        ends_with_digit = all_have_more and all(row[-1][-1:].isdecimal() for row in rows)
        # Like people and cameras, and unlike first and last names, they come in most combinations.
        crossed = all_have_more and all(len(rows) >= 2 * len({row[end] for row in rows}) for end in (0, -1))
        named_parts = all_have_more and all(part_named(row[-1]) for row in rows)
        if starts_with_number or ends_with_digit or crossed or named_parts:
            return [list(column) for column in itertools.zip_longest(*(words[text] for text in texts), fillvalue="")]
    return [[_unquoted(text) for text in texts]]
