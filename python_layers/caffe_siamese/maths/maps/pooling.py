"""Max pooling. The maps have a row for each image, and `places` is that of `Windows` for one image."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel
from caffe_siamese.maths.maps.vectors import LANES, load, splat, store, where_equal, where_greater
from caffe_siamese.maths.maps.windows import OUTSIDE

_LOWEST = np.finfo(np.float32).min


@inlined
def _largest(x: np.ndarray, start: int, places: np.ndarray, pixel: int, count: int) -> tuple[Any, Any]:
    """The largest value of a window, and which of its pixels has it. Of equals the first wins, as in Caffe."""
    largest, winner = splat(_LOWEST), splat(-1)
    for tap in range(places.shape[1]):
        if places[pixel, tap] != OUTSIDE:
            value = load(x, start + places[pixel, tap], count)
            winner = where_greater(value, largest, splat(tap), winner)
            largest = where_greater(value, largest, value, largest)
    return largest, winner


@kernel
def max_pool(x: np.ndarray, places: np.ndarray, channels: int, y: np.ndarray) -> None:
    for image in range(len(x)):
        for pixel in range(len(places)):
            for k in range(0, channels, LANES):
                largest, _ = _largest(x, image * x.shape[1] + k, places, pixel, channels - k)
                store(y, (image * len(places) + pixel) * channels + k, channels - k, largest)


@kernel
def write_gradient(
    x: np.ndarray, places: np.ndarray, channels: int, covers_once: bool, y_diff: np.ndarray, x_diff: np.ndarray
) -> None:
    """With `covers_once`, each pixel is in one window. To find the winners again is quicker than to store them."""
    for image in range(len(x)):
        if not covers_once:
            x_diff[image] = 0
        for pixel in range(len(places)):
            for k in range(0, channels, LANES):
                count, start = channels - k, image * x.shape[1] + k
                _, winner = _largest(x, start, places, pixel, count)
                diff = load(y_diff, (image * len(places) + pixel) * channels + k, count)
                for tap in range(places.shape[1]):
                    if places[pixel, tap] != OUTSIDE:
                        place, share = start + places[pixel, tap], where_equal(winner, splat(tap), diff, splat(0))
                        store(x_diff, place, count, share if covers_once else load(x_diff, place, count) + share)
