"""Reading a text file that a person typed or a spreadsheet saved."""

from __future__ import annotations

import os

from caffe_siamese.errors import InputError


def read_text(path: str | os.PathLike[str], limit: int, errors: str = "strict") -> str:
    """UTF-8 of at most `limit` bytes, with or without a byte-order mark, and any line ends."""
    try:
        if os.path.getsize(path) > limit:
            raise InputError(f"{path}: found {os.path.getsize(path):,} bytes, wanted at most {limit:,}")
        with open(path, encoding="utf-8-sig", errors=errors) as file:
            text = file.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: found another encoding or a binary file, wanted UTF-8 text") from None
    if "\0" in text:
        raise InputError(f"{path}: found another encoding or a binary file, wanted UTF-8 text")
    return text


def system_path(text: str) -> str:
    """A path from a UTF-8 file, as Python must spell it. In the `caffe` binary without a locale, it has only ASCII."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))
