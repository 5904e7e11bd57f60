"""A 3 x 3 convolution of stride 1 with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray (2016).

For a 6 x 6 tile d of the input and a filter g, the 4 x 4 tile of the output is

    y = Aᵀ [(G g Gᵀ) * (Bᵀ d B)] A

The sum over the channels is taken inside the brackets, as one matrix product for each of the 36 places. The
gradients go the same way backwards, through the transposed matrices.
"""

from __future__ import annotations

from typing import Callable, Iterator

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.maps.memory import NOTHING, scratch, transpose
from caffe_siamese.maths.maps.product import multiply, rectified
from caffe_siamese.maths.maps.vectors import LANES, load, splat, store
from caffe_siamese.maths.maps.windows import OUTSIDE, Windows

TILE, PLACES = 4, 36
_CHUNK_TILES = 200  # at a time, at least: enough to fill the products, and few enough to stay in the cache

# From interpolation at 0, ±1, ±2 and infinity.
_B_T = np.array([[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
                 [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]])  # fmt: skip
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_A_T = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def _transform(name: str, matrix: np.ndarray, add: bool = False) -> Callable[..., None]:
    """A kernel that works out M t Mᵀ for many tiles t. The matrix M is compiled into it, so its zeros cost nothing."""
    factors = np.ascontiguousarray(matrix, np.float32)
    outputs, inputs = factors.shape

    def transform(
        source: np.ndarray, source_places: np.ndarray, target: np.ndarray, target_places: np.ndarray, channels: int,
        bias: np.ndarray, slopes: np.ndarray,
    ) -> None:  # fmt: skip
        """The places have a row for each tile. Its pixels OUTSIDE are zero, or are not stored."""
        tile, half_done = np.empty(inputs * LANES, np.float32), np.empty(outputs * inputs * LANES, np.float32)
        for number in range(len(source_places)):
            for k in range(0, channels, LANES):
                count = channels - k
                for x in range(inputs):
                    for y in range(inputs):
                        place = source_places[number, y * inputs + x]
                        store(tile, y * LANES, LANES, splat(0) if place == OUTSIDE else load(source, place + k, count))
                    for row in range(outputs):
                        total = splat(-0.0)  # unlike +0, the compiler may leave this out of a sum
                        for y in range(inputs):
                            if factors[row, y]:
                                total += splat(factors[row, y]) * load(tile, y * LANES, LANES)
                        store(half_done, (row * inputs + x) * LANES, LANES, total)
                start = load(bias, k, count) if bias.size else splat(0)
                for row in range(outputs):
                    for column in range(outputs):
                        total = start
                        for x in range(inputs):
                            if factors[column, x]:
                                total += splat(factors[column, x]) * load(half_done, (row * inputs + x) * LANES, LANES)
                        place = target_places[number, row * outputs + column]
                        if place != OUTSIDE:
                            if add:
                                total += load(target, place + k, count)
                            if slopes.size:
                                total = rectified(total, load(slopes, k, count))
                            store(target, place + k, count, total)

    transform.__name__ = transform.__qualname__ = name  # each needs a cache file of its own
    return kernel(transform)


_from_input, _to_input_diff = _transform("from_input", _B_T), _transform("to_input_diff", _B_T.T, add=True)
_from_weights, _to_weights_diff = _transform("from_weights", _G), _transform("to_weights_diff", _G.T)
_to_output, _from_output_diff = _transform("to_output", _A_T), _transform("from_output_diff", _A_T.T)


def _places(tiles: int, tile_step: int, count: int, step: int) -> np.ndarray:
    return np.arange(tiles)[:, None] * tile_step + np.arange(count) * step


class WinogradConvolution:
    """Has the methods of `DirectConvolution`."""

    def __init__(self, shape: tuple[int, ...], outputs: int, windows: Windows) -> None:
        images, height, width, channels = shape
        self._channels, self._outputs = channels, outputs
        size = windows.output_size((height, width))
        tiles = -(-size[0] // TILE), -(-size[1] // TILE)
        self._input_places = Windows((6, 6), (TILE, TILE), windows.pad).places(shape, tiles)
        self._output_places = Windows((TILE, TILE), (TILE, TILE), (0, 0)).places((images, *size, outputs), tiles)
        chunks = max(1, len(self._input_places) // _CHUNK_TILES)
        # An odd count, or the 36 places of a tile would all compete for the same lines of the cache.
        self._chunk = chunk = -(-len(self._input_places) // chunks) | 1
        # The transformed input and output of a chunk are 36 x tiles x channels.
        self._inner_input = _places(chunk, channels, PLACES, chunk * channels)
        self._inner_output = _places(chunk, outputs, PLACES, chunk * outputs)
        self.weights_shape = PLACES, channels + 1, outputs  # a spare row, for the same reason

    def _chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(self._input_places), self._chunk):
            yield self._input_places[start : start + self._chunk], self._output_places[start : start + self._chunk]

    def arrange(self, weights: np.ndarray, arranged: np.ndarray) -> None:
        channels, outputs = self._channels, self._outputs
        filters = transpose(weights, outputs, channels * 9, scratch("filters", weights.size))
        _arrange(filters, channels, outputs, arranged)

    def forward(self, x: np.ndarray, arranged: np.ndarray, bias: np.ndarray, slopes: np.ndarray, y: np.ndarray) -> None:
        inputs, outputs = (
            scratch("maps", PLACES, self._chunk, self._channels),
            scratch("more_maps", PLACES, self._chunk, self._outputs),
        )
        for input_places, output_places in self._chunks():
            tiles = len(input_places)
            _from_input(x.ravel(), input_places, inputs.ravel(), self._inner_input, self._channels, NOTHING, NOTHING)
            _multiply_each(inputs, tiles, arranged, outputs)
            _to_output(
                outputs.ravel(), self._inner_output[:tiles], y.ravel(), output_places, self._outputs, bias, slopes
            )

    def backward(
        self,
        x: np.ndarray,
        weights: np.ndarray,
        y_diff: np.ndarray,
        x_diff: np.ndarray | None,
        weights_diff: np.ndarray | None,
    ) -> None:
        channels, outputs = self._channels, self._outputs
        inputs, diffs = (
            scratch("maps", PLACES, self._chunk, channels),
            scratch("more_maps", PLACES, self._chunk, outputs),
        )
        arranged, arranged_diff = (
            scratch("weights", PLACES, outputs + 1, channels),
            scratch("more_weights", *self.weights_shape),
        )
        if x_diff is not None:
            x_diff.fill(0)
            _arrange(transpose(weights, channels, 9, scratch("filters", weights.size)), outputs, channels, arranged)
        for number, (input_places, output_places) in enumerate(self._chunks()):
            tiles = len(input_places)
            _from_output_diff(
                y_diff.ravel(), output_places, diffs.ravel(), self._inner_output, outputs, NOTHING, NOTHING
            )
            if weights_diff is not None:
                _from_input(x.ravel(), input_places, inputs.ravel(), self._inner_input, channels, NOTHING, NOTHING)
                _multiply_each_transposed(inputs, tiles, diffs, arranged_diff, number > 0)
            if x_diff is not None:
                _multiply_each(diffs, tiles, arranged, inputs)
                _to_input_diff(
                    inputs.ravel(), self._inner_input[:tiles], x_diff.ravel(), input_places, channels, NOTHING, NOTHING
                )
        if weights_diff is not None:
            filters, (filter_places, places) = scratch("filters", weights.size), _weight_places(channels, outputs)
            _to_weights_diff(arranged_diff.ravel(), places, filters, filter_places, outputs, NOTHING, NOTHING)
            transpose(filters, channels * 9, outputs, weights_diff, add=True)


def _weight_places(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """In filters of rows x 9 x columns, and in their transform of 36 x (rows + 1) x columns."""
    return _places(rows, 9 * columns, 9, columns), _places(rows, columns, PLACES, (rows + 1) * columns)


def _arrange(filters: np.ndarray, rows: int, columns: int, arranged: np.ndarray) -> None:
    filter_places, places = _weight_places(rows, columns)
    _from_weights(filters, filter_places, arranged.ravel(), places, columns, NOTHING, NOTHING)


def _multiply_each(a: np.ndarray, tiles: int, b: np.ndarray, c: np.ndarray) -> None:
    """c[p] = a[p] @ b[p] for each place p, over the first `tiles` rows."""
    rows, terms, c_rows = np.arange(tiles) * a.shape[2], np.arange(a.shape[2]), np.arange(tiles) * c.shape[2]
    for left, right, result in zip(a.reshape(PLACES, -1), b, c.reshape(PLACES, -1)):
        multiply(left, rows, terms, right, result, c_rows, False, NOTHING, NOTHING)


def _multiply_each_transposed(a: np.ndarray, tiles: int, b: np.ndarray, c: np.ndarray, add: bool) -> None:
    """c[p] = a[p].T @ b[p] for each place p, over the first `tiles` rows of both."""
    rows, terms, c_rows = np.arange(a.shape[2]), np.arange(tiles) * a.shape[2], np.arange(a.shape[2]) * c.shape[2]
    for left, right, result in zip(a.reshape(PLACES, -1), b, c.reshape(PLACES, -1)):
        multiply(left, rows, terms, right, result, c_rows, add, NOTHING, NOTHING)
