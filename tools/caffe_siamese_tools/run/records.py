"""The JSON files of a run, and the version of their format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError

FORMAT = 4
_MAX_BYTES = 2**26


def record_text(values: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **values}, indent=2, allow_nan=False) + "\n"


def read_record(path: Path, *keys: str) -> dict[str, Any]:
    """Read a file of this format or an earlier one, which must have `keys`. Its own is under the key "format"."""
    try:
        values = json.loads(read_text(path, _MAX_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is damaged: {error}") from None
    found = values.get("format") if isinstance(values, dict) else None
    if found not in range(1, FORMAT + 1):
        raise InputError(
            f"{path}: found format {found}, wanted up to {FORMAT}; a later one needs a newer caffe-siamese"
        )
    for key in keys:
        if key not in values:
            raise InputError(f"{path}: is damaged: it lacks {key!r}")
    return values
