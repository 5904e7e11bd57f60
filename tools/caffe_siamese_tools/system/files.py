"""Writing files so that a crash or a full disk leaves the old one whole."""

from __future__ import annotations

import os
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Iterator

from caffe_siamese.errors import InputError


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
