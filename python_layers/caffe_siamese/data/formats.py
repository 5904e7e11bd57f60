"""The forms that data may have, and opening whichever a path holds."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Callable, NamedTuple

import numpy as np

from caffe_siamese.data import databases, folders, idx, lists
from caffe_siamese.data.dataset import ImageSet, LabelledSet, PairSet
from caffe_siamese.data.files import Files, is_image_name
from caffe_siamese.data.forgeries import mark_forgeries
from caffe_siamese.data.labels import drop_missing_identities, label_by_pattern
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.data.text import system_path
from caffe_siamese.errors import InputError


class Format(NamedTuple):
    recognizes: Callable[[Path], bool]
    read: Callable[[str, ReadOptions], ImageSet]
    # For a format that keeps training and test data in one folder: the path to read, given whether it is for testing.
    pick: Callable[[str, bool], str] = lambda path, held_out: path


def _read_image(path: str, options: ReadOptions) -> ImageSet:
    return ImageSet(path, Files("", [path]), np.arange(1), ())


LIST = Format(lambda path: True, lists.read_list)

# The first that recognises a path reads it.
FORMATS = (
    Format(databases.is_lmdb, databases.read_lmdb),
    Format(databases.is_leveldb, databases.read_leveldb),
    Format(idx.is_idx, lambda path, options: idx.read_idx(Path(path)), idx.pick_images),
    Format(Path.is_dir, lambda path, options: folders.read_folder(path)),
    Format(lambda path: is_image_name(path.name), _read_image),
    LIST,
)


def format_of(path: str) -> Format:
    return next(form for form in FORMATS if form.recognizes(Path(path)))


# Of a folder that holds a split, the parts that each use reads, best first. "embed" takes the folder whole.
_PARTS = {"train": ["train"], "validation": ["validation", "test"], "test": ["test", "validation"], "embed": []}


def open_dataset(source: str, options: ReadOptions | None = None, use: str = "train") -> ImageSet:
    """Index data in any of the FORMATS. No image is decoded.

        faces = open_dataset("faces")
        faces.describe()  # "400 images of 40 identities"

    Where `source` holds both training and test data, `use` picks: "train", "validation", "test" or "embed".
    """
    source, options = system_path(source), options or ReadOptions()
    try:
        if not source or not Path(source).exists():
            raise InputError(f"{source}: no such file or folder")
        parts = folders.split_parts(source)
        part = next((parts[name] for name in _PARTS[use] if name in parts), None)
        form = format_of(part or source)
        images = form.read(form.pick(part or source, use != "train"), options)
    except OSError as error:
        raise InputError(f"{error.filename or source}: {error.strerror}") from None
    if part:
        images = images.with_note(f"{source} holds a split, of which {os.path.basename(part)} is read")
    if options.label_pattern and not isinstance(images, PairSet):
        images = label_by_pattern(images, options.label_pattern)
    if isinstance(images, LabelledSet):
        if use != "embed":
            folders.refuse_identities_in_parts(images)
        images = drop_missing_identities(images, options)
        if options.forgery_suffix and use != "embed":
            images = mark_forgeries(images, options.forgery_suffix)
    return images
