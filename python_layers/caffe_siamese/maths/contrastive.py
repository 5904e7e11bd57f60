"""The contrastive loss of N given pairs, on N x D float32 arrays. Each kernel takes a range of pairs."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.distances import squared_distance
from caffe_siamese.maths.jit import is_finite, kernel
from caffe_siamese.maths.pair_cost import pair_cost


@kernel
def total_cost(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, sim: np.ndarray, rule: np.ndarray, slopes: np.ndarray
) -> float:
    """Sum the pairs' costs and fill in their `slopes`. NaN if a distance is not finite or a sim not 0 or 1."""
    for pair in range(start, stop):
        slopes[pair] = squared_distance(a, pair, b, pair, np.float32)
    form, margin, positive_margin = rule[0], rule[1], rule[2]
    slopes, sim = slopes[start:stop], sim[start:stop]
    total, sound = np.float32(0), True
    for pair in range(sim.size):
        squared = slopes[pair]
        sound &= is_finite(squared) & ((sim[pair] == 0) | (sim[pair] == 1))
        cost, slopes[pair] = pair_cost(squared, sim[pair] != 0, form, margin, positive_margin)
        total += cost
    return float(total) if sound else np.nan


@kernel
def write_gradients(
    start: int,
    stop: int,
    a: np.ndarray,
    b: np.ndarray,
    slopes: np.ndarray,
    scale: float,
    a_diff: np.ndarray,
    b_diff: np.ndarray,
) -> None:
    """Set a_diff = scale · slope · (a - b) and b_diff = -a_diff."""
    width = a.shape[1]
    for pair in range(stop - 1, start - 1, -1):  # backwards, since the last rows are still in the cache
        factor = np.float32(scale * slopes[pair])
        if factor == 0:  # beyond its margin: no need to read it
            for k in range(width):
                a_diff[pair, k] = b_diff[pair, k] = 0
        else:
            for k in range(width):
                step = factor * (a[pair, k] - b[pair, k])
                a_diff[pair, k], b_diff[pair, k] = step, -step
