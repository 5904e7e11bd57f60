"""Random crops, mirrors and small affine distortions of training images, and their quarter turns."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.options import FLAG, number, option

# The most that `distort: 1` does, either way.
ROTATION = math.radians(10)
SHEAR = 0.1
STRETCH = 0.1  # of each axis, as a logarithm
SHIFT = 0.06  # of the side

DRAWS_PER_IMAGE = 9
_ONE = 256  # positions are rounded to this part of a pixel


@dataclass(frozen=True)
class Augmentation:
    mirror: bool = option(FLAG, False)
    distort: float = option(number(0, 5), 0.0)

    def apply(self, pixels: np.ndarray, turns: np.ndarray, draws: np.ndarray, height: int, width: int) -> np.ndarray:
        """Cut a `height` x `width` view from each turned image (N x H x W x C), as its `draws` from [0, 1) decide."""
        views = np.empty((len(pixels), pixels.shape[3], height, width), np.float32)
        _warp(pixels, turns, draws, self.mirror, float(self.distort), views, np.empty((4, height * width), np.uint32))
        return views.transpose(0, 2, 3, 1)


@kernel
def _warp(
    pixels: np.ndarray,
    turns: np.ndarray,
    draws: np.ndarray,
    mirror: bool,
    distort: float,
    views: np.ndarray,
    taps: np.ndarray,
) -> None:
    """Bilinear, repeating the border. Points and directions in the image are complex numbers, x + iy."""
    count, full_height, full_width, channels = pixels.shape
    height, width = views.shape[2:]
    centre = complex(full_width - 1, full_height - 1) / 2
    for n in range(count):
        draw = draws[n]
        angle = ROTATION * distort * (2 * draw[0] - 1)
        rotation = complex(math.cos(angle), math.sin(angle))
        across = rotation * math.exp(STRETCH * distort * (2 * draw[2] - 1)) * (-1 if mirror and draw[6] < 0.5 else 1)
        down = rotation * math.exp(STRETCH * distort * (2 * draw[3] - 1)) * (SHEAR * distort * (2 * draw[1] - 1) + 1j)
        middle = complex(width - 1, height - 1) / 2
        middle += complex(int(draw[7] * (full_width - width + 1)), int(draw[8] * (full_height - height + 1)))
        middle += SHIFT * distort * complex(width * (2 * draw[4] - 1), height * (2 * draw[5] - 1))
        for _ in range(turns[n]):
            across, down, middle = across * 1j, down * 1j, centre + (middle - centre) * 1j
        corner = middle - across * (width - 1) / 2 - down * (height - 1) / 2
        _place(corner.real, across.real, down.real, full_width, width, taps[0], taps[1])
        _place(corner.imag, across.imag, down.imag, full_height, width, taps[2], taps[3])
        for channel in range(channels):
            _sample(pixels[n, :, :, channel], taps, views[n, channel])


@kernel
def _place(start: float, across: float, down: float, side: int, width: int, low: np.ndarray, part: np.ndarray) -> None:
    """Along one axis of the image: the pixel before each point of the view, and how far past it the point lies."""
    step, last = np.float32(across * _ONE), np.int32((side - 1) * _ONE)
    for y in range(len(low) // width):
        first = np.float32((start + down * y) * _ONE + 0.5)
        lows, parts = low[y * width :], part[y * width :]
        for x in range(width):
            place = min(max(np.int32(first + step * np.float32(np.int32(x))), np.int32(0)), last)
            lows[x], parts[x] = place // _ONE, place % _ONE


@kernel
def _sample(plane: np.ndarray, taps: np.ndarray, view: np.ndarray) -> None:
    height, width = view.shape
    for y in range(height):
        for x in range(width):
            at = np.uint64(y * width + x)  # unsigned indices are not checked for counting from the end
            left, rightward, top, downward = taps[0, at], taps[1, at], taps[2, at], taps[3, at]
            right, bottom = np.uint32(left + (rightward > 0)), np.uint32(top + (downward > 0))
            upper = plane[top, left] * (_ONE - rightward) + plane[top, right] * np.int64(rightward)
            lower = plane[bottom, left] * (_ONE - rightward) + plane[bottom, right] * np.int64(rightward)
            view[y, x] = np.float32(upper * (_ONE - downward) + lower * np.int64(downward)) * np.float32(_ONE**-2.0)
