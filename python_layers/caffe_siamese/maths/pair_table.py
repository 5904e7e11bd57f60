"""The distances of every pair in a batch, which all pair losses share: one matrix product forward, one backward."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.distances import squares_from_dots
from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.labels import same_identity
from caffe_siamese.maths.product import product

CLOSE = 2**-8  # see `squares_from_dots`
_BLOCK = 512  # rows of the gradient at a time, which spares a third N x N array
_TILE = 32  # a square of this side stays in the cache

DIFFERENT, SAME = range(2)  # the kinds of pair


class PairTable:
    """It holds two N x N arrays: float32 `values`, and a byte for closeness.

    The values start as squared distances. A loss replaces each by its slope, ∂loss/∂(d²), and calls `set_weights`.
    """

    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        # The caller's may be views of blobs, which dangle once those grow.
        self._rows, self.labels = rows.copy(), labels.copy()
        with np.errstate(invalid="ignore", over="ignore"):  # see `is_finite`
            self._centred = centred = rows - rows.mean(axis=0)  # distances stay, and fewer pairs are close
            self.values = product(centred, centred.T)
        self._close = np.empty(self.values.shape, np.bool_)
        self.pairs, distances = np.zeros(2), np.zeros(2)  # by kind; each pair counts from both its ends
        _measure(rows, labels, self.values.diagonal().copy(), self.values, self._close, self.pairs, distances)
        self.is_finite = bool(np.isfinite(distances).all())
        self.mean_distances = [total / pairs if pairs else np.nan for total, pairs in zip(distances, self.pairs)]
        self._weights = np.zeros(2)

    def join_ends(self) -> None:
        """Call if the slope of (i, j) is not that of (j, i), as where a loss goes through anchors."""
        _average_with_transpose(self.values)

    def set_weights(self, pushing: float, pulling: float) -> None:
        """Factors on the negative slopes and on the positive ones, which are known only once all are counted."""
        self._weights[[DIFFERENT, SAME]] = pushing, pulling

    def write_gradient(self, wanted: slice, scale: float, diff: np.ndarray) -> None:
        """Set `diff` to `scale` times the gradient of the `wanted` rows."""
        # ∂(d²)/∂a is 2 (a - b), and each pair is in the table twice.
        weights = (4 * scale * self._weights).astype(np.float32)
        for start in range(wanted.start, wanted.stop, _BLOCK):
            part = slice(start, min(start + _BLOCK, wanted.stop))
            out = diff[part.start - wanted.start : part.stop - wanted.start]
            laplacian = np.empty_like(self.values[part])
            _weigh(start, self.values[part], self._close[part], weights, laplacian)
            product(laplacian, self._centred, out)
            if self._close[part].any():
                _add_close_pairs(start, self._rows, self.values[part], self._close[part], weights, out)


@kernel
def _measure(
    rows: np.ndarray,
    labels: np.ndarray,
    norms: np.ndarray,
    table: np.ndarray,
    close: np.ndarray,
    pairs: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Turn a `table` of dot products into squared distances, and total the `pairs` and `distances` of each kind."""
    zero = np.float32(0)
    for i in range(len(rows)):
        line, label = table[i], labels[i]
        squares_from_dots(rows, norms, i, 0, CLOSE, line, close[i])
        sames, same_distances, different_distances = 0, zero, zero
        for j in range(len(rows)):
            same, distance = same_identity(label, labels[j]), np.sqrt(line[j])
            sames += same
            same_distances += distance * np.float32(same)  # with an `if`, the loop would not vectorise
            different_distances += distance * np.float32(not same)
        pairs[SAME] += sames - 1  # a row and itself are no pair
        pairs[DIFFERENT] += len(rows) - sames
        distances[SAME] += same_distances
        distances[DIFFERENT] += different_distances


@kernel
def _average_with_transpose(table: np.ndarray) -> None:
    """Through a copy of each tile. Going down a column of the table itself would miss the cache at every step."""
    tile = np.empty((_TILE, _TILE), np.float32)
    for top in range(0, len(table), _TILE):
        for left in range(0, top + 1, _TILE):
            lower, upper = table[top : top + _TILE, left : left + _TILE], table[left : left + _TILE, top : top + _TILE]
            height, width = lower.shape
            for j in range(width):
                for i in range(height):
                    tile[i, j] = upper[j, i]
            for i in range(height):
                for j in range(width):
                    lower[i, j] = tile[i, j] = (lower[i, j] + tile[i, j]) * np.float32(0.5)
            for j in range(width):
                for i in range(height):
                    upper[j, i] = tile[i, j]


@kernel
def _weigh(start: int, slopes: np.ndarray, close: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` so that (out @ x)[i] = Σ weight · slope · (x[i] - x[j]) over the pairs that are not close."""
    different, same, zero = weights[DIFFERENT], weights[SAME], np.float32(0)
    for i in range(len(out)):
        line, is_close, target, total = slopes[i], close[i], out[i], zero
        for j in range(line.size):
            pull = zero if is_close[j] else line[j] * (same if line[j] > 0 else different)
            target[j] = -pull
            total += pull
        target[start + i] = total


@kernel
def _add_close_pairs(
    start: int, rows: np.ndarray, slopes: np.ndarray, close: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        for j in range(len(rows)):
            if close[i, j]:
                pull = slopes[i, j] * weights[SAME if slopes[i, j] > 0 else DIFFERENT]
                for k in range(rows.shape[1]):
                    out[i, k] += pull * (rows[start + i, k] - rows[j, k])
