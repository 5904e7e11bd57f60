"""The contrastive loss of N given pairs, on flat float32 arrays. Each kernel takes a range of pairs."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.pair_cost import pair_cost, squared_distance


@kernel
def total_cost(
    start: int, stop: int, a: np.ndarray, b: np.ndarray, sim: np.ndarray, rule: np.ndarray, slopes: np.ndarray
) -> float:
    """Sum the pairs' costs and fill in their `slopes`. NaN if a distance is not finite or a sim not 0 or 1."""
    width = a.size // sim.size
    for pair in range(start, stop):
        row = slice(pair * width, (pair + 1) * width)
        slopes[pair] = squared_distance(a[row], b[row])
    form, margin, positive_margin = rule[0], rule[1], rule[2]
    slopes, sim = slopes[start:stop], sim[start:stop]
    total, faults = np.float32(0), np.float32(0)
    for pair in range(sim.size):
        squared = slopes[pair]
        faults += squared * np.float32(0) + abs(sim[pair] * (sim[pair] - np.float32(1)))  # 0 if all is well
        cost, slopes[pair] = pair_cost(squared, sim[pair] != 0, form, margin, positive_margin)
        total += cost
    return float(total) if faults == 0 else np.nan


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
    width = a.size // slopes.size
    for pair in range(stop - 1, start - 1, -1):  # backwards, since the last rows are still in the cache
        row = slice(pair * width, (pair + 1) * width)
        x, y, x_diff, y_diff = a[row], b[row], a_diff[row], b_diff[row]
        factor = np.float32(scale * slopes[pair])
        if factor == 0:  # beyond its margin: no need to read it
            for k in range(width):
                x_diff[k] = y_diff[k] = 0
        else:
            for k in range(width):
                step = factor * (x[k] - y[k])
                x_diff[k], y_diff[k] = step, -step
