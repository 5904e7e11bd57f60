"""Images kept as files, and the folder-per-identity reader."""

from __future__ import annotations

import os
from typing import Iterator, Sequence

import cv2
import numpy as np

from caffe_siamese.data.dataset import Dataset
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


def decode(data: bytes, color: bool, where: str) -> np.ndarray:
    """Decode as Caffe does: 8 bits, BGR or grey, turned as EXIF says, without alpha."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR if color else cv2.IMREAD_GRAYSCALE)
    except cv2.error:  # empty, or past OpenCV's limit of 2**30 pixels
        image = None
    if image is None:
        raise InputError(f"{where}: cannot be decoded: it is damaged, or not an image that OpenCV reads")
    return image


class Files:
    """Image files named relative to `root`, perhaps on the given `lines` of the file `listing`."""

    def __init__(
        self, root: str, paths: Sequence[str], listing: str = "", lines: Sequence[int] | np.ndarray = ()
    ) -> None:
        self.root, self._paths, self._listing, self._lines = root, paths, listing, lines

    def name(self, index: int) -> str:
        return self._paths[index]

    def path(self, index: int) -> str:
        return os.path.join(self.root, self._paths[index])

    def read(self, index: int, color: bool) -> np.ndarray:
        path = self.path(index)
        where = f"{self._listing}:{self._lines[index]}: {path}" if self._listing else path
        try:
            with open(system_path(path), "rb") as file:
                data = file.read()
        except OSError as error:
            raise InputError(f"{where}: {error.strerror}") from None
        return decode(data, color, where)


def from_paths(paths: Sequence[str]) -> Dataset:
    """Unlabelled image files."""
    return Dataset(paths[0] if paths else "", Files("", paths), np.arange(len(paths)))


def read_folder(root: str) -> Dataset:
    """Each folder under `root` that holds images is one identity."""
    folders = list(_image_folders(root))
    if not folders:
        raise InputError(f"{root}: found no images, IDX files or LMDB; wanted a folder of images per identity")
    paths = [prefix + name for prefix, names in folders for name in names]
    labels = np.repeat(np.arange(len(folders)), [len(names) for _, names in folders])
    identities = [prefix[:-1] or "." for prefix, _ in folders]
    return Dataset(root, Files(root, paths), np.arange(len(paths)), labels, identities)


def _image_folders(root: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder's prefix and image names, in an order that is the same on every machine."""
    pending, seen = [""], set()
    while pending:
        prefix = pending.pop()
        folder = os.path.join(root, prefix)
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in seen:  # reached again through a link
            continue
        seen.add((status.st_dev, status.st_ino))
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX", "@eaDir"))]
        entries.sort(key=lambda entry: entry.name)
        pending += [f"{prefix}{entry.name}/" for entry in reversed(entries) if entry.is_dir()]
        names = [entry.name for entry in entries if is_image_name(entry.name) and not entry.is_dir()]
        if names:
            yield prefix, names
