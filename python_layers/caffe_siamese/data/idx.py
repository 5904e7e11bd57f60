"""IDX files, as MNIST and its relatives come: one of images and one of labels, gzipped or not."""

from __future__ import annotations

import gzip
import math
import re
import shutil
import struct
import tempfile
import zlib
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np

from caffe_siamese.data.dataset import LabelledSet, numbered
from caffe_siamese.data.files import file_version
from caffe_siamese.errors import InputError, first_few

_IMAGES = re.compile(r"images(.)idx3(.ubyte)?(\.gz)?$", re.IGNORECASE)
_HELD_OUT = re.compile(r"t10k|test", re.IGNORECASE)
_UNSIGNED_BYTES = b"\0\0\x08"


class Arrays:
    """The grey `images` of the file at `path`."""

    def __init__(self, images: np.ndarray, path: Path) -> None:
        self._images, self._path, self._version = images, path, file_version(path)

    def name(self, item: int) -> str:
        return str(item)

    def where(self, item: int) -> str:
        return f"{self._path}: image {item}"

    def fetch(self, item: int) -> np.ndarray:
        return self._images[item]

    def version(self) -> str:
        return f"{self._path}{self._version}"


def _images_files(folder: Path) -> list[Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if _IMAGES.search(path.name) and not path.name.startswith(".") and path.is_file():
            found.setdefault(_plain_name(path), path)  # an unpacked file sorts before its .gz, and is preferred
    return list(found.values())


def is_idx(path: Path) -> bool:
    """Whether `path` is an IDX file, or a folder that holds some."""
    if path.is_dir():
        return bool(_images_files(path))
    return re.search(r"idx\d(.ubyte)?(\.gz)?$", path.name, re.IGNORECASE) is not None


def pick_images(path: str, held_out: bool) -> str:
    """The images file at `path`. Where a folder has a training and a test one, `held_out` chooses."""
    found = _images_files(Path(path)) if Path(path).is_dir() else [Path(path)]
    fitting = [file for file in found if bool(_HELD_OUT.search(file.name)) == held_out] or found
    if len(fitting) > 1:
        raise InputError(f"{path}: found {first_few([file.name for file in fitting])}; name the one to read")
    return str(fitting[0])


def read_idx(path: Path) -> LabelledSet:
    """Read an images file and the labels file beside it."""
    if not _IMAGES.search(path.name):
        raise InputError(f"{path}: wanted the images file of an IDX set, named like train-images-idx3-ubyte")
    wanted = _IMAGES.sub(r"labels\1idx1\2", _plain_name(path))
    beside = sorted(other for other in path.parent.iterdir() if _plain_name(other) == wanted and other.is_file())
    if not beside:
        raise InputError(f"{path}: found no labels beside it, wanted {wanted} or {wanted}.gz")
    images, labels = _map_array(path, 3, file_version(path)), _map_array(beside[0], 1, file_version(beside[0]))
    if len(images) != len(labels):
        raise InputError(f"{path}: found {len(images)} images, but {len(labels)} labels in {beside[0].name}")
    return numbered(str(path), Arrays(images, path), labels)


def _plain_name(path: Path) -> str:
    return re.sub(r"\.gz$", "", path.name.lower())


@lru_cache(maxsize=4)  # a run opens its data several times, and unpacking is slow
def _map_array(path: Path, axes: int, version: str) -> np.ndarray:
    """Map the file's array. A gzipped one is unpacked to a nameless temporary file, not into memory."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(open(path, "rb"))
            if file.read(2) == b"\x1f\x8b":
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stack.enter_context(gzip.open(path)), file, 2**20)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: cannot be read: {error}") from None
        start, size = 4 + 4 * axes, file.seek(0, 2)
        file.seek(0)
        header = file.read(start)
        if len(header) < start or header[:4] != _UNSIGNED_BYTES + bytes([axes]):
            raise InputError(f"{path}: found another format, wanted IDX with {axes} axes of unsigned bytes")
        shape = struct.unpack(f">{axes}I", header[4:])
        if size - start != math.prod(shape) or size == start:
            raise InputError(f"{path}: found {size - start} bytes of data, but its header says {shape}")
        return np.asarray(np.memmap(file, np.uint8, "r", start, shape))
