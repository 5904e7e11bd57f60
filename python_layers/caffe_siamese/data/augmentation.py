"""Random crops, mirrors and small affine distortions of training images, and their quarter turns."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from caffe_siamese.options import FLAG, number, option

# The most that `distort: 1` does, either way.
ROTATION = math.radians(10)
SHEAR = 0.1
STRETCH = 0.1  # of each axis, as a logarithm
SHIFT = 0.06  # of the side

DRAWS_PER_IMAGE = 9
_QUARTER_TURNS = np.array([np.linalg.matrix_power([[0, -1], [1, 0]], turns) for turns in range(4)])


@dataclass(frozen=True)
class Augmentation:
    mirror: bool = option(FLAG, False)
    distort: float = option(number(0, 5), 0.0)
    photo_changes: float = option(number(0, 2), 0.0)  # see photo_changes.py

    def maps(self, turns: np.ndarray, draws: np.ndarray, size: tuple[int, int], view: tuple[int, int]) -> np.ndarray:
        """For each image, the 2 x 3 matrix that takes a point (x, y, 1) of its view to a point of the image.

        `size` and `view` are a width and a height. `draws` has a row of numbers from [0, 1) for each image.
        """
        amounts = self.distort * (2 * draws[:, :6] - 1)
        angle, shear, stretch = ROTATION * amounts[:, 0], SHEAR * amounts[:, 1], np.exp(STRETCH * amounts[:, 2:4])
        if self.mirror:
            stretch[draws[:, 6] < 0.5, 0] *= -1
        cos, sin = np.cos(angle), np.sin(angle)
        rotated_and_sheared = np.stack([cos, cos * shear - sin, sin, sin * shear + cos], axis=1).reshape(-1, 2, 2)
        linear = rotated_and_sheared * stretch[:, None, :]

        view_middle, image_middle = (np.array(view) - 1) / 2, (np.array(size) - 1) / 2
        crop_corner = np.floor(draws[:, 7:9] * (np.subtract(size, view) + 1))
        middle = view_middle + crop_corner + SHIFT * amounts[:, 4:6] * view
        # A turn is about the middle of the image.
        origin = middle - linear @ view_middle - image_middle
        maps = _QUARTER_TURNS[turns] @ np.concatenate([linear, origin[:, :, None]], axis=2)
        maps[:, :, 2] += image_middle
        return maps


def warp(pixels: np.ndarray, maps: np.ndarray, view: tuple[int, int]) -> np.ndarray:
    """The view of each image (N x H x W x C) under its map: bilinear, repeating the border."""
    views = np.empty((len(pixels), view[1], view[0], pixels.shape[3]), pixels.dtype)
    for image, matrix, target in zip(pixels, maps, views):
        cv2.warpAffine(image, matrix, view, target, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)
    return views
