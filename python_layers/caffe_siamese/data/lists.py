"""Lists of images: which column of a table holds the labels or the flags, and what they say."""

from __future__ import annotations

import os
import re
from typing import Sequence

import numpy as np

from caffe_siamese.data.dataset import ImageSet, LabelledSet, PairSet
from caffe_siamese.data.files import Files
from caffe_siamese.data.folders import part_named
from caffe_siamese.data.labels import number_labels, plain_label
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.data.tables import Column, Table, read_table
from caffe_siamese.data.text import system_path
from caffe_siamese.errors import InputError, first_few

_IDENTITY_NAME = re.compile(r"(identity|person|subject|individual|user|writer|signer|p)[_ -]?(id|name)?", re.I)
_LABEL_NAME = re.compile(r"(label|class|target)[_ -]?(id|name)?|id|name", re.I)
_OTHER_NAME = re.compile(r"(cam|camera|split|fold|session|width|height|date|time|age|sex|gender)[_ -]?(id)?", re.I)
_MEANS_SAME = re.compile(r"same|match|genuine|similar|positive", re.I)
_MEANS_DIFFERENT = re.compile(
    rf"diff\w*|forg\w*|impost\w*|fake|negative|(not?n?|mis|dis|un)[_ -]?((the|a)[_ -])?({_MEANS_SAME.pattern})", re.I
)
_FLAGS = {"1": 1, "true": 1, "yes": 1, "0": 0, "-1": 0, "false": 0, "no": 0}
_VERDICTS = {"same": 1, "match": 1, "genuine": 1, "different": 0, "mismatch": 0, "forged": 0, "impostor": 0}


def read_list(source: str, options: ReadOptions) -> ImageSet:
    """A list of labelled images, of pairs, or of bare paths. They start at `root`, or else at the list's folder."""
    table = read_table(source, root_of(source, options))
    if len(table.paths) > 1:
        return listed_pairs(table, options)
    images, row_images = listed_images(table, options)
    could_label = options.label_column or not all(map(_is_something_else, table.columns))
    if not could_label or options.label_pattern:
        return images
    row_labels, identities = number_labels(label_column(table, options).cells, table.where)
    first_rows = np.unique(row_images, return_index=True)[1]
    labels = row_labels[first_rows]
    for row in np.flatnonzero(labels[row_images] != row_labels)[:1]:
        earlier = table.lines[first_rows[row_images[row]]]
        raise InputError(f"{table.where(row)}: this image has another label on line {earlier}")
    return LabelledSet(source, images.store, images.items, (), labels, identities)


def root_of(source: str, options: ReadOptions) -> str:
    return os.path.dirname(source) if options.root is None else options.root


def listed_images(table: Table, options: ReadOptions) -> tuple[ImageSet, np.ndarray]:
    """Each image once, in the order of the list; and the image that each path names, row after row."""
    numbers: dict[str, int] = {}
    images = np.array([numbers.setdefault(path, len(numbers)) for row in zip(*table.paths) for path in row])
    paths = list(numbers)
    if options.root and paths[0].startswith("/") and not os.path.exists(system_path(paths[0])):
        paths = [path.lstrip("/") for path in paths]  # written for Caffe, which puts its root in front as text
    lines = table.lines[np.unique(images, return_index=True)[1] // len(table.paths)]
    store = Files(root_of(table.source, options), paths, table.source, lines)
    return ImageSet(table.source, store, np.arange(len(paths)), ()), images


def label_column(table: Table, options: ReadOptions) -> Column:
    """The header may name it. Else it is the one that groups the rows; columns that group them alike are as good."""
    columns = [column for column in table.columns if _IDENTITY_NAME.fullmatch(column.name)]
    if len(table.columns) > 1 and len(columns) != 1:
        grouping = [
            column
            for column in table.columns
            if 1 < len(set(column.cells)) < len(column.cells) and not _is_something_else(column)
        ]
        named = [column for column in grouping if _LABEL_NAME.fullmatch(column.name)]
        columns = list({_grouping(column.cells): column for column in reversed(named or grouping)}.values())
    return _one_of(columns or table.columns, table, options, "identities")


def _is_something_else(column: Column) -> bool:
    return bool(_OTHER_NAME.fullmatch(column.name)) or all(map(part_named, set(column.cells)))


def _grouping(cells: Sequence[str]) -> tuple[int, ...]:
    numbers: dict[str, int] = {}
    return tuple(numbers.setdefault(cell, len(numbers)) for cell in cells)


def _one_of(candidates: list[Column], table: Table, options: ReadOptions, what: str) -> Column:
    """The column that the user names, or else the only candidate."""
    problem = f"cannot tell which column holds the {what}"
    if options.label_column:
        for column in table.columns:
            if options.label_column.casefold() in (str(column.number), column.name.casefold()):
                return column
        problem, candidates = f"has no column {options.label_column!r} beside the paths", table.columns
    elif len(candidates) == 1:
        return candidates[0]
    shown = [f"{column.number} ({column.name or column.cells[0]!r:.40})" for column in sorted(candidates)]
    raise InputError(f"{table.source}: {problem}; give --label-column with one of {first_few(shown, 12)}")


def _flag(cell: str) -> str:
    return plain_label(cell).lower()


def listed_pairs(table: Table, options: ReadOptions) -> PairSet:
    if len(table.paths) != 2 or not table.columns:
        raise InputError(f"{table.where(0)}: found {len(table.paths)} paths, wanted 'path label' or 'path path 0|1'")
    known = {**_FLAGS, **_VERDICTS}
    values = [set(map(_flag, set(column.cells))) for column in table.columns]
    columns = [column for column, found in zip(table.columns, values) if len(found) > 1 and found.issubset(known)]
    column = _one_of(columns or table.columns, table, options, "flags")
    flags = [_flag(cell) for cell in column.cells]
    for row, flag in enumerate(flags):
        if flag not in known:
            raise InputError(
                f"{table.where(row)}: found {flag[:60]!r} beside the paths, wanted 0 (different) or 1 (same)"
            )
    if {"0", "-1"}.issubset(flags):
        raise InputError(f"{table.where(flags.index('-1'))}: found both 0 and -1 as flags, wanted two kinds of pair")
    same_flag = _same_flag_named(column.name) if options.same_flag is None else options.same_flag
    meanings = {**{flag: int(value == (same_flag != 0)) for flag, value in _FLAGS.items()}, **_VERDICTS}
    images, ends = listed_images(table, options)
    pairs = np.column_stack([ends.reshape(-1, 2), [meanings[flag] for flag in flags]])
    for row in np.flatnonzero((pairs[:, 0] == pairs[:, 1]) & (pairs[:, 2] == 0))[:1]:
        raise InputError(f"{table.where(row)}: found an image called different from itself; see --same-flag")
    notes = (
        (f"1 means different, as the header {column.name!r} says",)
        if (same_flag, options.same_flag) == (0, None)
        else ()
    )
    is_guess = options.same_flag is None and flags[0] in _FLAGS
    return PairSet(table.source, images.store, images.items, notes, pairs, int(same_flag != 0) if is_guess else None)


def _same_flag_named(header: str) -> int | None:
    """The flag of same pairs under a header such as "is_same" or "forged"; None if it does not say."""
    says_different = bool(_MEANS_DIFFERENT.search(header))
    says_same = bool(_MEANS_SAME.search(_MEANS_DIFFERENT.sub("", header)))
    return None if says_same == says_different else int(says_same)
