"""Writing files so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import json
import os
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Iterator

from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError

FORMAT = 1  # of a run folder and its files
_MAX_JSON_BYTES = 2**26


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def check_writable(path: Path, force: bool) -> None:
    """Refuse, before any work is done, an output that would fail or destroy something."""
    if path.is_dir():
        raise InputError(f"{path}: found a folder, wanted the name of a file to write")
    if path.exists() and not force:
        raise InputError(f"{path}: already exists; choose another name, or add --force to replace it")
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: no such folder")


def record_text(values: dict[str, Any]) -> str:
    """A JSON file of a run, stamped with the format version."""
    return json.dumps({"format": FORMAT, **values}, indent=2, allow_nan=False) + "\n"


def read_record(path: Path, *keys: str) -> dict[str, Any]:
    """Read what `record_text` wrote, which must have `keys`."""
    try:
        values = json.loads(read_text(path, _MAX_JSON_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is damaged: {error}") from None
    found = values.pop("format", None) if isinstance(values, dict) else None
    if found != FORMAT:
        raise InputError(f"{path}: found format {found}, wanted {FORMAT}; a later one needs a newer caffe-siamese")
    for key in keys:
        if key not in values:
            raise InputError(f"{path}: is damaged: it lacks {key!r}")
    return values
