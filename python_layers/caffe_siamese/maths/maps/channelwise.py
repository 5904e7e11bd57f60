"""BatchNorm, Scale and a rectifier in one pass. Maps are given as tables, with a row for each pixel.

y = rectified((x - mean) · gain + shift)
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.maps.product import rectified
from caffe_siamese.maths.maps.vectors import LANES, load, splat, store, where_greater

_BLOCK = 256  # rows that are summed in float32, before the sum goes on in float64


class Channels(NamedTuple):
    """A value for each channel."""

    mean: np.ndarray
    gain: np.ndarray
    shift: np.ndarray
    slope: np.ndarray


def moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and variance, in float64."""
    # They are taken about a value near the mean, or the difference below would lose its digits.
    near_mean = x[:: max(1, len(x) // 7)].mean(axis=0)
    first, second = _sums_of_powers(x, near_mean) / len(x)
    return near_mean + first, np.maximum(second - first**2, 0)


@kernel
def _sums_of_powers(x: np.ndarray, origin: np.ndarray) -> np.ndarray:
    rows, channels = x.shape
    totals, sums = np.zeros((2, channels)), np.empty((2, channels), np.float32)
    for first in range(0, rows, _BLOCK):
        sums[:] = 0
        for row in range(first, min(first + _BLOCK, rows)):
            for k in range(0, channels, LANES):
                count = channels - k
                value = load(x, row * channels + k, count) - load(origin, k, count)
                store(sums, k, count, load(sums, k, count) + value)
                store(sums, channels + k, count, load(sums, channels + k, count) + value * value)
        totals += sums
    return totals


@kernel
def activate(
    x: np.ndarray, mean: np.ndarray, gain: np.ndarray, shift: np.ndarray, slope: np.ndarray, y: np.ndarray
) -> None:
    rows, channels = x.shape
    for row in range(rows):
        for k in range(0, channels, LANES):
            count, place = channels - k, row * channels + k
            value = (load(x, place, count) - load(mean, k, count)) * load(gain, k, count) + load(shift, k, count)
            store(y, place, count, rectified(value, load(slope, k, count)))


@kernel
def gradient_sums(
    x: np.ndarray, mean: np.ndarray, gain: np.ndarray, shift: np.ndarray, slope: np.ndarray, y_diff: np.ndarray
) -> np.ndarray:
    """Three rows: the gradients of the shift, of the gain and of the slope."""
    rows, channels = x.shape
    totals, sums = np.zeros((3, channels)), np.empty((3, channels), np.float32)
    for first in range(0, rows, _BLOCK):
        sums[:] = 0
        for row in range(first, min(first + _BLOCK, rows)):
            for k in range(0, channels, LANES):
                count, place = channels - k, row * channels + k
                centred, diff = load(x, place, count) - load(mean, k, count), load(y_diff, place, count)
                value = centred * load(gain, k, count) + load(shift, k, count)
                value_diff = where_greater(value, splat(0), diff, diff * load(slope, k, count))
                terms = value_diff, value_diff * centred, where_greater(value, splat(0), splat(0), diff * value)
                for n in range(3):
                    store(sums, n * channels + k, count, load(sums, n * channels + k, count) + terms[n])
        totals += sums
    return totals


@kernel
def write_gradient(
    x: np.ndarray, mean: np.ndarray, gain: np.ndarray, shift: np.ndarray, slope: np.ndarray, y_diff: np.ndarray,
    through_mean: np.ndarray, through_variance: np.ndarray, x_diff: np.ndarray,
) -> None:  # fmt: skip
    """The batch's statistics depend on x too, which takes off `through_mean` + `through_variance` · (x - mean)."""
    rows, channels = x.shape
    for row in range(rows):
        for k in range(0, channels, LANES):
            count, place = channels - k, row * channels + k
            centred, diff = load(x, place, count) - load(mean, k, count), load(y_diff, place, count)
            value = centred * load(gain, k, count) + load(shift, k, count)
            value_diff = where_greater(value, splat(0), diff, diff * load(slope, k, count))
            through_statistics = load(through_mean, k, count) + load(through_variance, k, count) * centred
            store(x_diff, place, count, value_diff * load(gain, k, count) - through_statistics)
