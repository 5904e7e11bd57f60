"""Images that a program hands over: as paths, as arrays or as encoded bytes."""

from __future__ import annotations

import os
import uuid
from typing import Any, Iterable, Union

import numpy as np

from caffe_siamese.data.dataset import Image, ImageSet
from caffe_siamese.data.files import read_file
from caffe_siamese.errors import InputError

GivenImage = Union[str, "os.PathLike[str]", np.ndarray, bytes]
_ONE_IMAGE = (str, os.PathLike, bytes, bytearray, memoryview)


class _GivenImages:
    def __init__(self, images: list[str | Image]) -> None:
        self._images, self._version = images, uuid.uuid4().hex

    def name(self, item: int) -> str:
        image = self._images[item]
        return image if isinstance(image, str) else f"image {item}"

    def where(self, item: int) -> str:
        return self.name(item)

    def fetch(self, item: int) -> Image:
        image = self._images[item]
        return read_file(image, image) if isinstance(image, str) else image

    def version(self) -> str:
        return self._version


def given_images(images: Iterable[GivenImage]) -> ImageSet:
    # Going through one array's rows would take each for an image.
    is_one_array = isinstance(images, np.ndarray) and _could_be_image(images)
    if isinstance(images, _ONE_IMAGE) or is_one_array or not isinstance(images, Iterable):
        raise InputError(f"found one {type(images).__name__}, wanted a list of images")
    checked = [_checked(image, f"image {number}") for number, image in enumerate(images)]
    return ImageSet("the images", _GivenImages(checked), np.arange(len(checked)), ())


def _could_be_image(array: np.ndarray) -> bool:
    if array.dtype.kind not in "uif":  # a list of paths, unless it is just one
        return array.ndim == 0
    return array.ndim <= 2 or (array.ndim == 3 and array.shape[2] <= 4)


def _checked(image: Any, name: str) -> str | Image:
    if isinstance(image, (str, os.PathLike)):
        return os.fsdecode(image)
    if isinstance(image, (bytes, bytearray, memoryview)):
        return bytes(image)
    if not isinstance(image, np.ndarray):
        raise InputError(f"{name}: found {type(image).__name__}, wanted a path, a BGR array or an image file's bytes")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise InputError(
            f"{name}: found {image.dtype} of shape {image.shape}, "
            "wanted uint8 of height x width (grey) or height x width x 3 (BGR)"
        )
    return np.ascontiguousarray(image[..., 0] if image.shape[2:] == (1,) else image)
