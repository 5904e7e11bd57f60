"""Random crops, mirrors and small affine distortions of training images."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from caffe_siamese.options import FLAG, number, option

# The most that `distort: 1` does, either way.
ROTATION = np.radians(10)
SHEAR = 0.1
STRETCH = 0.1  # of each axis, as a logarithm
SHIFT = 0.06  # of the side

DRAWS_PER_IMAGE = 9


@dataclass(frozen=True)
class Augmentation:
    mirror: bool = option(FLAG, False)
    distort: float = option(number(0, 5), 0.0)

    def apply(self, pixels: np.ndarray, draws: np.ndarray, height: int, width: int) -> np.ndarray:
        """Cut a `height` x `width` view from each image (N x H x W x C), as its `draws` from [0, 1) decide."""
        count, full_height, full_width, channels = pixels.shape
        if not self.mirror and not self.distort and (height, width) == (full_height, full_width):
            return pixels
        size, slack = np.array([width, height]), np.array([full_width - width, full_height - height])
        amounts = (2 * draws[:, :6] - 1) * self.distort
        cos, sin = np.cos(ROTATION * amounts[:, 0]), np.sin(ROTATION * amounts[:, 0])
        shear = SHEAR * amounts[:, 1]
        linear = np.stack([cos, cos * shear - sin, sin, sin * shear + cos], axis=1).reshape(count, 2, 2)
        linear *= np.exp(STRETCH * amounts[:, None, 2:4])
        linear[self.mirror & (draws[:, 6] < 0.5), :, 0] *= -1
        middle = (size - 1) / 2
        offset = middle - linear @ middle + np.floor(draws[:, 7:] * (slack + 1)) + SHIFT * size * amounts[:, 4:]
        views = np.empty((count, height, width, channels), pixels.dtype)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for image, matrix, view in zip(pixels, np.dstack([linear, offset]), views):
            cv2.warpAffine(image, matrix, (width, height), view, flags, cv2.BORDER_REPLICATE)
        return views
