"""Random crops, mirrors and small affine distortions of training images."""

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

DRAWS_PER_IMAGE, DRAWS_PER_DISTORTION = 9, 4


@dataclass(frozen=True)
class Augmentation:
    mirror: bool = option(FLAG, False)
    distort: float = option(number(0, 5), 0.0)
    photo_changes: float = option(number(0, 2), 0.0)  # see photo_changes.py

    def maps(self, poses: np.ndarray, draws: np.ndarray, size: tuple[int, int], view: tuple[int, int]) -> np.ndarray:
        """For each image, the 2 x 3 matrix that takes a point (x, y, 1) of its view to a point of the image.

        `poses` has a 2 x 2 matrix for each image, which acts about its middle, and `draws` a row of numbers from
        [0, 1). `size` and `view` are a width and a height.
        """
        linear = distortions(self.distort, draws)
        if self.mirror:
            linear[draws[:, 6] < 0.5, :, 0] *= -1
        view_middle, image_middle = (np.array(view) - 1) / 2, (np.array(size) - 1) / 2
        crop_corner = np.floor(draws[:, 7:9] * (np.subtract(size, view) + 1))
        middle = view_middle + crop_corner + SHIFT * (self.distort * (2 * draws[:, 4:6] - 1)) * view
        origin = middle - linear @ view_middle - image_middle
        maps = poses @ np.concatenate([linear, origin[:, :, None]], axis=2)
        maps[:, :, 2] += image_middle
        return maps


def distortions(strength: float, draws: np.ndarray) -> np.ndarray:
    """A 2 x 2 matrix that rotates, shears and stretches, from the first DRAWS_PER_DISTORTION of each row of `draws`."""
    amounts = strength * (2 * draws[:, :DRAWS_PER_DISTORTION] - 1)
    angle, shear, stretch = ROTATION * amounts[:, 0], SHEAR * amounts[:, 1], np.exp(STRETCH * amounts[:, 2:4])
    cos, sin = np.cos(angle), np.sin(angle)
    rotated_and_sheared = np.stack([cos, cos * shear - sin, sin, sin * shear + cos], axis=1).reshape(-1, 2, 2)
    return rotated_and_sheared * stretch[:, None, :]


def warp(pixels: np.ndarray, maps: np.ndarray, view: tuple[int, int]) -> np.ndarray:
    """The view of each image (N x H x W x C) under its map: bilinear, repeating the border."""
    views = np.empty((len(pixels), view[1], view[0], pixels.shape[3]), pixels.dtype)
    for image, matrix, target in zip(pixels, maps, views):
        cv2.warpAffine(image, matrix, view, target, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)
    return views
