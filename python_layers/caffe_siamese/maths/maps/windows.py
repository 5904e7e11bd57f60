"""Where the windows of a convolution or a pooling lie in a map."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Tuple

import numpy as np

OUTSIDE = -1
Pair = Tuple[int, int]  # for the height and for the width


class Windows(NamedTuple):
    kernel: Pair
    stride: Pair
    pad: Pair

    def output_size(self, size: Pair, round_up: bool = False) -> Pair:
        """How many fit along each side. Caffe's pooling rounds up, but starts no window in the padding."""
        counts = []
        for side, kernel, stride, pad in zip(size, *self):
            strides = (side + 2 * pad - kernel) / stride
            count = 1 + (math.ceil(strides) if round_up else int(strides))  # towards zero, as C++ divides
            starts_outside = round_up and any(self.pad) and (count - 1) * stride >= side + pad
            counts.append(count - 1 if starts_outside else count)
        return counts[0], counts[1]

    def places(self, shape: tuple[int, ...], count: Pair) -> np.ndarray:
        """A row for each window in maps of `shape`: where each of its pixels begins in them, or OUTSIDE."""
        images, height, width, channels = shape
        ys, xs = (
            np.arange(n)[:, None] * stride - pad + np.arange(kernel) for n, kernel, stride, pad in zip(count, *self)
        )
        image, y, x = np.arange(images).reshape(-1, 1, 1, 1, 1), ys[:, None, :, None], xs[:, None, :]
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        places = np.where(is_inside, ((image * height + y) * width + x) * channels, OUTSIDE)
        return places.reshape(-1, self.kernel[0] * self.kernel[1])


def per_axis(settings: Any, name: str, default: int, axes: int = 2) -> list[int]:
    """A kernel size, stride, pad or dilation, which Caffe takes as one number, a list, or name_h and name_w."""
    stem = name.replace("_size", "")
    height, width = getattr(settings, f"{stem}_h", 0), getattr(settings, f"{stem}_w", 0)
    if height or width:
        return [height, width]
    given = getattr(settings, name)
    values = [given] if isinstance(given, int) else list(given)
    if len(values) > 1:
        return values
    return [values[0] if values else default] * axes


def windows_of(settings: Any) -> Windows:
    """From a pooling_param, or a convolution_param in two dimensions."""
    sizes = per_axis(settings, "kernel_size", 0), per_axis(settings, "stride", 1), per_axis(settings, "pad", 0)
    return Windows(*((height, width) for height, width in sizes))
