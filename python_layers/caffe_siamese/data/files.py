"""Images kept as files."""

from __future__ import annotations

import hashlib
import os
from typing import Sequence

import numpy as np

from caffe_siamese.data.text import system_path
from caffe_siamese.errors import InputError

# Some are formats that OpenCV may lack. Those should be reported, not passed over as stray files.
EXTENSIONS = (
    "avif", "bmp", "gif", "heic", "heif", "jfif", "jp2", "jpe", "jpeg", "jpg",
    "pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp",
)  # fmt: skip
_SUFFIXES = tuple(f".{extension}" for extension in EXTENSIONS)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def read_file(path: str, where: str) -> bytes:
    try:
        with open(system_path(path), "rb") as file:
            return file.read()
    except OSError as error:
        raise InputError(f"{where}: {error.strerror}") from None
    except ValueError:  # a NUL in the name
        raise InputError(f"{where}: is not a possible path") from None


def file_version(path: str | os.PathLike[str]) -> str:
    """Changes when the file is written or replaced. Empty if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns};"


class Files:
    """Image files named relative to `root`, perhaps on the given `lines` of the file `listing`."""

    def __init__(
        self, root: str, paths: Sequence[str], listing: str = "", lines: Sequence[int] | np.ndarray = ()
    ) -> None:
        self.root, self._paths, self._listing, self._lines = root, paths, listing, lines

    def name(self, item: int) -> str:
        return self._paths[item]

    def path(self, item: int) -> str:
        return os.path.join(self.root, self._paths[item])

    def where(self, item: int) -> str:
        return f"{self._listing}:{self._lines[item]}: {self.path(item)}" if self._listing else self.path(item)

    def fetch(self, item: int) -> bytes:
        return read_file(self.path(item), self.where(item))

    def version(self) -> str:
        digest = hashlib.sha256()
        for item in range(len(self._paths)):
            path = system_path(self.path(item))
            digest.update(os.fsencode(path + file_version(path)))
        return digest.hexdigest()
