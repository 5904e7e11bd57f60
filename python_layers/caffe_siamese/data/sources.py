"""Telling which kind of data a path holds."""

from __future__ import annotations

from pathlib import Path

from caffe_siamese.data import idx
from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.files import from_paths, is_image_name, read_folder
from caffe_siamese.data.lists import read_list
from caffe_siamese.errors import InputError


def open_dataset(source: str, root: str | None = None, *, held_out: bool = False) -> Dataset:
    """Index a folder of images, a list, an LMDB, IDX files or one image. No image is decoded.

    `root` is where a list's paths start. In a folder with two IDX sets, `held_out` picks the test one.
    """
    try:
        return _open(source, root, held_out)
    except OSError as error:
        raise InputError(f"{error.filename or source}: {error.strerror}") from None


def _open(source: str, root: str | None, held_out: bool) -> Dataset:
    path = Path(source)
    if not source or not path.exists():
        raise InputError(f"{source}: no such file or folder")
    if path.name == "data.mdb":
        path = path.parent
    if (path / "data.mdb").is_file():
        from caffe_siamese.data.database import read_lmdb

        return read_lmdb(path)
    if (path / "CURRENT").is_file() and any(path.glob("MANIFEST-*")):
        raise InputError(f"{source}: found a LevelDB, wanted an LMDB: use convert_imageset --backend lmdb")
    if path.is_dir():
        images = idx.find_images(path, held_out)
        return idx.read_idx(images) if images else read_folder(source)
    if idx.is_idx_name(path):
        return idx.read_idx(path)
    return from_paths([source]) if is_image_name(source) else read_list(source, root)
