"""The contrastive loss of every pair in a batch: one matrix product forward, one backward."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.distances import squares_from_dots
from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.labels import same_identity
from caffe_siamese.maths.pair_cost import pair_cost
from caffe_siamese.maths.product import product

CLOSE = 2**-8  # see `squares_from_dots`
_BLOCK = 512  # rows of the gradient at a time, which spares a third N x N array

# The rows and the columns of the table of totals.
DIFFERENT, SAME = range(2)
_PAIRS, _ACTIVE, _DISTANCE, _COST = range(4)


class AllPairs:
    """One batch's loss and gradient. It holds two N x N arrays: float32 slopes and a byte for closeness.

    loss = (mean cost of the active same pairs + negative_weight · mean cost of the active different pairs) / 2

    A different pair is active inside the margin, and a same pair from positive_margin on: at 0, every one is.
    The counts carry no gradient.
    """

    def __init__(self, rows: np.ndarray, labels: np.ndarray, rule: np.ndarray, negative_weight: float) -> None:
        self._rows = rows.copy()  # the caller's may be a view of a blob, which dangles once that grows
        with np.errstate(invalid="ignore", over="ignore"):  # the caller reports a loss that is not finite
            self._centred = centred = rows - rows.mean(axis=0)  # distances stay, and fewer pairs are close
            self._slopes = product(centred, centred.T)
        self._close = np.empty(self._slopes.shape, np.bool_)
        sums = np.zeros((2, 4))
        _score(rows, labels, rule, self._slopes.diagonal().copy(), self._slopes, self._close, sums)
        self._weights = np.array([negative_weight, 1]) / np.maximum(sums[:, _ACTIVE], 1)
        self.loss = float(self._weights @ sums[:, _COST]) / 2 if np.isfinite(sums).all() else np.nan
        self.mean_distances = [total / pairs if pairs else np.nan for total, pairs in sums[:, [_DISTANCE, _PAIRS]]]
        self.has_same_pair = sums[SAME, _PAIRS] > 0
        self.active_share = sums[:, _ACTIVE].sum() / max(sums[:, _PAIRS].sum(), 1)

    def write_gradient(self, wanted: slice, scale: float, diff: np.ndarray) -> None:
        """Set `diff` to `scale` times the gradient of the `wanted` rows."""
        # Each pair was counted from both its ends, hence the 2.
        weights = (2 * scale * self._weights).astype(np.float32)
        for start in range(wanted.start, wanted.stop, _BLOCK):
            part = slice(start, min(start + _BLOCK, wanted.stop))
            out = diff[part.start - wanted.start : part.stop - wanted.start]
            laplacian = np.empty_like(self._slopes[part])
            _weigh(start, self._slopes[part], self._close[part], weights, laplacian)
            product(laplacian, self._centred, out)
            _add_close_pairs(start, self._rows, self._slopes[part], self._close[part], weights, out)


@kernel
def _score(
    rows: np.ndarray,
    labels: np.ndarray,
    rule: np.ndarray,
    norms: np.ndarray,
    table: np.ndarray,
    close: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Turn a `table` of dot products into slopes, and total each kind of ordered pair into `sums`."""
    form, margin, positive_margin, zero = rule[0], rule[1], rule[2], np.float32(0)
    for i in range(len(rows)):
        line, label = table[i], labels[i]
        squares_from_dots(rows, norms, i, 0, CLOSE, line, close[i])
        sames = active = active_sames = 0
        distances = same_distances = costs = same_costs = zero
        for j in range(len(rows)):
            same, distance = same_identity(label, labels[j]), np.sqrt(line[j])
            cost, line[j] = pair_cost(line[j], same, form, margin, positive_margin)
            sames += same
            active += (cost > 0) & ~same
            active_sames += (distance >= positive_margin) & same
            distances += zero if same else distance
            same_distances += distance if same else zero
            costs += zero if same else cost
            same_costs += cost if same else zero
        _tally(sums[DIFFERENT], len(rows) - sames, active, distances, costs)
        # The row and itself were counted as a same pair, which costs nothing.
        _tally(sums[SAME], sames - 1, active_sames - (positive_margin == 0), same_distances, same_costs)


@kernel
def _tally(sums: np.ndarray, pairs: int, active: int, distance: np.float32, cost: np.float32) -> None:
    sums[_PAIRS] += pairs
    sums[_ACTIVE] += active
    sums[_DISTANCE] += distance
    sums[_COST] += cost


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
