"""The one way from an image to a blob, for training and inference alike."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from caffe_siamese.data import framing
from caffe_siamese.data.alignments import ALIGNMENTS
from caffe_siamese.data.dataset import Store
from caffe_siamese.data.decoding import Picture, decode_as_caffe, decode_as_viewer
from caffe_siamese.errors import InputError
from caffe_siamese.options import FLAG, choice, integer, number, option, several

MAX_SIDE = 4096


@dataclass(frozen=True)
class Resizing:
    """The first half of the way: from a file to the 8-bit pixels that are cached, and by which copies are known."""

    channels: int = option(choice(1, 3))
    height: int = option(integer(1, MAX_SIDE))
    width: int = option(integer(1, MAX_SIDE))
    resize: str = option(choice("linear", "area"), "linear")
    decode: str = option(choice("viewer", "caffe"), "viewer")
    bit_depth: int | None = option(integer(1, 32), None)
    align: str | None = option(choice(*ALIGNMENTS), None)
    keep_aspect: bool = option(FLAG, False)

    @property
    def loaded_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def load(self, store: Store, item: int) -> np.ndarray:
        """The image decoded and resized: uint8, H x W x C."""
        picture = self.load_picture(store, item)
        if not picture.subjects:
            raise self.no_subject(store.where(item))
        return picture.pixels

    def no_subject(self, where: str) -> InputError:
        return InputError(f"{where}: found no {ALIGNMENTS[str(self.align)].subject} in it")

    def load_picture(self, store: Store, item: int) -> Picture:
        """For callers that pass over an image in which the alignment finds nothing."""
        pixels, was_reduced, subjects = self._decode(store, item)
        if self.align:
            pixels, subjects = ALIGNMENTS[self.align].frame(pixels, (self.width, self.height))
        elif self.keep_aspect:
            pixels = framing.padded(pixels, (self.width, self.height))
        if self.channels == 1:
            pixels = framing.grey_of(pixels)
        if pixels.shape[:2] != (self.height, self.width):
            pixels = self._resized(pixels)
        if pixels.ndim == 2 and self.channels == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
        return Picture(pixels.reshape(self.loaded_shape), was_reduced, subjects)

    def decoded(self, store: Store, item: int) -> np.ndarray:
        """The image in its own proportions: H x W, or H x W x 3 in BGR order."""
        return self._decode(store, item).pixels

    def _decode(self, store: Store, item: int) -> Picture:
        image = store.fetch(item)
        if not isinstance(image, bytes):
            return Picture(image)
        detail = ALIGNMENTS[self.align].detail if self.align else 1
        wanted_side = detail * max(self.height, self.width) if self.resize == "area" else None
        try:
            if self.decode == "caffe":
                return Picture(decode_as_caffe(image, self.channels == 3))
            return decode_as_viewer(image, self.bit_depth, wanted_side)
        except InputError as error:
            raise InputError(f"{store.where(item)}: {error}") from None

    def _resized(self, pixels: np.ndarray) -> np.ndarray:
        size = self.width, self.height
        if self.resize == "area":
            # OpenCV averages only if neither side grows, so shrink first. Models that decode as Caffe never did.
            shrunk = min(self.width, pixels.shape[1]), min(self.height, pixels.shape[0])
            pixels = cv2.resize(pixels, shrunk if self.decode == "viewer" else size, interpolation=cv2.INTER_AREA)
        return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


@dataclass(frozen=True)
class Preprocessing(Resizing):
    """In Caffe's order: decode, resize, crop, subtract, scale. `mean` and `spread` are in the net's order of colours.

    preprocessing = Preprocessing(channels=1, height=28, width=28, scale=1 / 255)
    preprocessing.fill(net.blobs["data"].data, preprocessing.load(images.store, 0)[None])
    """

    crop: int = option(integer(0, MAX_SIDE), 0)
    mean: tuple[float, ...] = option(several(number()), (0.0,))
    scale: float = option(number(), 1.0)
    spread: tuple[float, ...] = option(several(number(1e-9)), (1.0,))
    rgb: bool = option(FLAG, False)

    def __post_init__(self) -> None:
        for name, values in ("mean", self.mean), ("spread", self.spread):
            if len(values) not in (1, self.channels):
                raise InputError(f"found {len(values)} {name} values, wanted one, or one per channel ({self.channels})")
        if self.crop > min(self.height, self.width):
            raise InputError(f"found crop {self.crop}, wanted it to fit in {self.height} x {self.width}")
        if self.scale == 0:
            raise InputError("found scale 0, which would blank every image")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one image in the net's input blob."""
        return self.channels, self.crop or self.height, self.crop or self.width

    @cached_property
    def _mean_planes(self) -> np.ndarray:
        return np.array(self.mean, np.float32)[:, None, None]

    @cached_property
    def factors(self) -> np.ndarray:
        """What each channel is multiplied by, once the mean is off."""
        return (self.scale / np.array(self.spread)).astype(np.float32)[:, None, None]

    def fill(self, blob: np.ndarray, pixels: np.ndarray) -> None:
        """Write loaded images (N x H x W x C) into `blob` (N x C x H x W), cropping any that are larger."""
        _, height, width = self.shape
        top, left = (pixels.shape[1] - height) // 2, (pixels.shape[2] - width) // 2
        colors = slice(None, None, -1 if self.rgb else 1)
        blob[...] = pixels[:, top : top + height, left : left + width, colors].transpose(0, 3, 1, 2)
        blob -= self._mean_planes
        blob *= self.factors
