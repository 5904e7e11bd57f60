"""A convolution in which each channel has a filter of its own."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.maps.memory import scratch, transpose
from caffe_siamese.maths.maps.product import rectified
from caffe_siamese.maths.maps.vectors import LANES, load, splat, store
from caffe_siamese.maths.maps.windows import OUTSIDE, Windows


class DepthwiseConvolution:
    """Has the methods of `DirectConvolution`."""

    def __init__(self, shape: tuple[int, ...], outputs: int, windows: Windows) -> None:
        self._places = windows.places((1, *shape[1:]), windows.output_size((shape[1], shape[2])))
        self.weights_shape = self._places.shape[1], outputs

    def arrange(self, weights: np.ndarray, arranged: np.ndarray) -> None:
        taps, channels = self.weights_shape
        transpose(weights, channels, taps, arranged)

    def forward(self, x: np.ndarray, arranged: np.ndarray, bias: np.ndarray, slopes: np.ndarray, y: np.ndarray) -> None:
        _forward(x.reshape(len(x), -1), self._places, arranged, bias, slopes, y.ravel())

    def backward(
        self,
        x: np.ndarray,
        weights: np.ndarray,
        y_diff: np.ndarray,
        x_diff: np.ndarray | None,
        weights_diff: np.ndarray | None,
    ) -> None:
        """Both gradients come from one pass, so one that is not wanted is worked out and dropped."""
        arranged, arranged_diff = scratch("weights", *self.weights_shape), scratch("more_weights", *self.weights_shape)
        self.arrange(weights, arranged)
        arranged_diff.fill(0)
        target = scratch("maps", *x.shape) if x_diff is None else x_diff
        _backward(
            x.reshape(len(x), -1), self._places, arranged, y_diff.ravel(), target.reshape(len(x), -1), arranged_diff
        )
        if weights_diff is not None:
            transpose(arranged_diff, *self.weights_shape, weights_diff, add=True)


@kernel
def _forward(
    x: np.ndarray, places: np.ndarray, weights: np.ndarray, bias: np.ndarray, slopes: np.ndarray, y: np.ndarray
) -> None:
    taps, channels = weights.shape
    for image in range(len(x)):
        for pixel in range(len(places)):
            for k in range(0, channels, LANES):
                count, start = channels - k, image * x.shape[1] + k
                total = load(bias, k, count) if bias.size else splat(0)
                for tap in range(taps):
                    if places[pixel, tap] != OUTSIDE:
                        total += load(x, start + places[pixel, tap], count) * load(weights, tap * channels + k, count)
                if slopes.size:
                    total = rectified(total, load(slopes, k, count))
                store(y, (image * len(places) + pixel) * channels + k, count, total)


@kernel
def _backward(
    x: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    y_diff: np.ndarray,
    x_diff: np.ndarray,
    weights_diff: np.ndarray,
) -> None:
    taps, channels = weights.shape
    for image in range(len(x)):
        x_diff[image] = 0
        for pixel in range(len(places)):
            for k in range(0, channels, LANES):
                count, start = channels - k, image * x.shape[1] + k
                diff = load(y_diff, (image * len(places) + pixel) * channels + k, count)
                for tap in range(taps):
                    if places[pixel, tap] != OUTSIDE:
                        place, weight = start + places[pixel, tap], tap * channels + k
                        store(x_diff, place, count, load(x_diff, place, count) + diff * load(weights, weight, count))
                        store(
                            weights_diff,
                            weight,
                            count,
                            load(weights_diff, weight, count) + diff * load(x, place, count),
                        )
