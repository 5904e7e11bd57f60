"""What a user may have to say about how data is labelled. `PairData` and the commands share these options."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from caffe_siamese.options import PATH, TEXT, Kind, integer, option, several


def _pattern(value: Any) -> str:
    try:
        return re.compile(TEXT.convert(value)).pattern
    except (re.error, RecursionError):
        raise ValueError(value) from None


def _name_or_number(value: Any) -> str:
    return str(value) if type(value) is int else TEXT.convert(value)


PATTERN = Kind("a regular expression", _pattern)
NAME = Kind("a name or a number", _name_or_number)

FACE, INK = "face", "ink"  # the alignments


@dataclass(frozen=True)
class ReadOptions:
    root: str | None = option(PATH, None, "where the paths in lists start (default: each list's folder)")
    label_column: str | None = option(NAME, None, "the name or number of a list's column of labels, if in doubt")
    label_pattern: str | None = option(PATTERN, None, "take each identity from the file's name", metavar="REGEX")
    no_identity: tuple[str, ...] = option(
        several(NAME), (), 'this label means "nobody in particular"; may be repeated', metavar="LABEL"
    )
    real_identity: tuple[str, ...] = option(
        several(NAME), (), "this label is one identity, though it looks like a catch-all", metavar="LABEL"
    )
    forgery_suffix: str | None = option(
        TEXT, None, "the identity 'ann' + TEXT holds forgeries of 'ann'", metavar="TEXT"
    )
    same_flag: int | None = option(integer(0, 1), None, "the flag of same pairs in a pair list: 1, as usual, or 0")
