"""A text file of image paths and further columns, as people type it or a spreadsheet saves it."""

from __future__ import annotations

import csv
import itertools
import os
import re
from dataclasses import dataclass
from typing import Callable, Iterator, NamedTuple

import numpy as np

from caffe_siamese.data.files import EXTENSIONS, is_image_name
from caffe_siamese.data.folders import part_named
from caffe_siamese.data.text import read_text, system_path
from caffe_siamese.errors import InputError

MAX_BYTES = 2**31
MAX_COLUMNS = 1000
DELIMITERS = "\t;|,"
SEPARATORS = DELIMITERS + " \xa0"
_BLANK = SEPARATORS + '"'
_MOST_TITLE_LINES = 1000
_PATH_END = re.compile(rf"""(\.(?i:{"|".join(EXTENSIONS)})["']?)(?:[{SEPARATORS}]+|$)""")
_LOOKS_LIKE_DATA = re.compile(rf"""(\.[A-Za-z]\w{{1,3}}|[/\\]\S+)["']?[{SEPARATORS}]+\d+$""")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # a label in the first column, and no comment
_PATH_NAME = re.compile(r"(file|image|img|photo|picture)?_?(path|name|file)?_?[12ab]?", re.IGNORECASE)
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


def content_lines(path: str, comments: list[tuple[int, str]] | None = None) -> Iterator[tuple[int, str]]:
    """Each line's number and text, but for empty rows. Those that start with # go into `comments` instead."""
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
        text = line.strip(_BLANK)
        if text and (text[0] != "#" or not line.lstrip().startswith("#") or _SPREADSHEET_ERROR.match(text)):
            yield number, line.strip(" \xa0")
        elif text and comments is not None:
            comments.append((number, text))


def read_table(source: str, root: str, is_path: Callable[[str], bool] = is_image_name) -> Table:
    """The rows start at the first line that has a path. The line before it may be a header."""
    comments: list[tuple[int, str]] = []
    lines, header = content_lines(source, comments), ""
    for number, line in itertools.islice(lines, _MOST_TITLE_LINES):
        splitter = _splitter(line, root, is_path)
        if any(map(is_path, splitter.split(line))):
            table = _table(source, itertools.chain([(number, line)], lines), header, splitter, is_path)
            if not is_path(splitter.split(line)[0]):  # the first column may be of labels such as #5
                for at, comment in comments:
                    if re.match(r"#\w", comment) and any(map(is_path, splitter.split(comment)[1:])):
                        raise InputError(
                            f"{source}:{at}: a label or a comment? Quote the one, or put a space after the other's #"
                        )
            return table
        header = line
        if _LOOKS_LIKE_DATA.search(line):
            raise InputError(f"{source}:{number}: found {line[:80]!r}, wanted a path ending like .jpg or .png")
    raise InputError(f"{source}: found no image paths, wanted lines of 'path label' or 'path path 0|1'")


class _Splitter(NamedTuple):
    """Cuts a line into cells: at a delimiter if the file has one, else where an image's extension ends its path."""

    delimiter: str
    words_before_path: int = 0

    def split(self, line: str) -> list[str]:
        delimiter, words_before_path = self
        if delimiter and delimiter in line:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            return list(map(_unquoted if "'" in line else str.strip, cells))
        cells = line.split(None, words_before_path) or [""]
        rest = cells.pop()
        while end := _PATH_END.search(rest):
            path, rest = rest[: end.end(1)], rest[end.end() :]
            cells.append(_unquoted(path) if path[0] in "\"'" else path)
            if "." not in rest:
                break
        cells.append(rest.rstrip(SEPARATORS))
        return cells


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'" else cell


def _splitter(first_line: str, root: str, is_path: Callable[[str], bool]) -> _Splitter:
    def exists(path: str) -> bool:
        return os.path.isfile(system_path(os.path.join(root, plain_path(path))))

    first_cell, *others = _Splitter("").split(first_line)
    if exists(first_cell) and not any(delimiter in first_line[len(first_cell) :] for delimiter in DELIMITERS):
        return _Splitter("")  # whatever else the line holds is part of a name
    # Without an extension to end it, a path cannot hold spaces, and they may be the delimiter.
    for delimiter in DELIMITERS if is_path is is_image_name else DELIMITERS + " ":
        if delimiter in first_line and any(map(is_path, _Splitter(delimiter).split(first_line))):
            return _Splitter(delimiter)
    # Words before the path are columns, or a part of it as in "my photos/1.jpg". The files tell which.
    words = first_cell.split()
    for count in range(min(len(words), 20)):
        if exists(_Splitter("", count).split(first_line)[count]):
            return _Splitter("", count)
    numbers = len(list(itertools.takewhile(str.isdecimal, words[:-1])))
    return _Splitter("", 0 if any(others) else numbers)


def plain_path(path: str) -> str:
    path = path.replace("\\", "/")
    return os.path.normpath(path) if "./" in path or "//" in path else path


def _table(
    source: str, lines: Iterator[tuple[int, str]], header: str, splitter: _Splitter, is_path: Callable[[str], bool]
) -> Table:
    numbers: list[int] = []
    places: list[int] = []  # of the paths in the first row
    paths: list[str] = []  # row after row
    others: list[str] = []  # each row's other cells as one text, which takes a fraction of the memory of a list
    for number, line in lines:
        cells, rest = splitter.split(line), []
        if not numbers:
            places = [place for place, cell in enumerate(cells) if is_path(cell)]
        for cell in cells:
            if is_path(cell):
                paths.append(plain_path(cell))
            else:
                rest.append(cell)
        if (found := len(cells) - len(rest)) != len(places):
            wanted = f"{len(places)} of them on every line" if found else "a path ending like .jpg or .png"
            raise InputError(f"{source}:{number}: found {found} paths in {line[:80]!r}, wanted {wanted}")
        if len(rest) > MAX_COLUMNS:
            raise InputError(f"{source}:{number}: found {len(cells):,} columns, wanted at most {MAX_COLUMNS:,}")
        numbers.append(number)
        others.append("\n".join(rest))
    path_columns = [paths[column :: len(places)] for column in range(len(places))]
    return Table(source, np.array(numbers), path_columns, _columns(others, places, header, splitter))


def _columns(others: list[str], path_places: list[int], header: str, splitter: _Splitter) -> list[Column]:
    """The columns beside the paths, but for empty ones."""
    if any("\n" in text for text in others):
        rows = [text.split("\n") for text in others]
        if splitter.delimiter == "\t" and all(len(row) - row.count("") < 2 for row in rows):
            rows = [["".join(row)] for row in rows]  # one column, lined up with TABs
        cells = [list(column) for column in itertools.zip_longest(*rows, fillvalue="")]
    else:
        cells = [others]
    if not splitter.delimiter:
        words, after_path = _words(header), path_places[-1] + 1
        has_header = len(words) > after_path and _PATH_NAME.fullmatch(words[after_path - 1])
        cells[-1:] = _words_as_columns(cells[-1], len(words) - after_path if has_header else 0)
    while cells and not any(cells[-1]):
        cells.pop()
    width = len(path_places) + len(cells)
    names = splitter.split(header) if splitter.delimiter and splitter.delimiter in header else _words(header)
    while names and not names[-1] and len(names) > width:
        names.pop()
    if len(names) == width - 1 and 0 not in path_places:  # R leaves its row names unnamed
        names.insert(0, "")
    if len(names) < width or (len(names) > width and not splitter.delimiter):  # a title
        names = [""] * width
    places = [place for place in range(width) if place not in path_places]
    return [Column(place + 1, names[place], column) for place, column in zip(places, cells) if any(column)]


def _words(text: str) -> list[str]:
    return [_unquoted(word) for word in _WORD.findall(text)]


def _words_as_columns(texts: list[str], named_in_header: int) -> list[list[str]]:
    """What follows the path may be one label with spaces in it, as "Ann Lee", or several columns, as "5 cam1"."""
    words = {text: _words(text)[:MAX_COLUMNS] for text in set(texts)}
    rows = [row for row in words.values() if row]
    if max(map(len, rows), default=0) > 1:
        all_have_more = min(map(len, rows)) > 1
        starts_with_number = all(re.fullmatch(r"[-+]?[\d.]+|NA", row[0]) for row in rows)
        ends_with_digit = all_have_more and all(row[-1][-1:].isdecimal() for row in rows)
        # Like people and cameras, and unlike first and last names, they come in most combinations.
        crossed = all_have_more and all(len(rows) >= 2 * len({row[end] for row in rows}) for end in (0, -1))
        named_parts = all_have_more and all(part_named(row[-1]) for row in rows)
        as_in_header = all(len(row) == named_in_header for row in rows)
        if as_in_header or starts_with_number or ends_with_digit or crossed or named_parts:
            return [list(column) for column in itertools.zip_longest(*(words[text] for text in texts), fillvalue="")]
    unquoted = {text: _unquoted(text) for text in words}
    return [[unquoted[text] for text in texts]]
