"""Squared Euclidean distances between rows, for the losses and for evaluation."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel


@inlined
def squared_distance(a: np.ndarray, i: int, b: np.ndarray, j: int, precision: Any) -> Any:
    """Between row i of `a` and row j of `b`, worked out in the float type `precision`."""
    total = precision(0)
    for k in range(a.shape[1]):
        difference = precision(a[i, k]) - precision(b[j, k])
        total += difference * difference
    return total


@kernel
def squares_from_dots(
    rows: np.ndarray, norms: np.ndarray, row: int, first: int, close_share: float, line: np.ndarray, close: np.ndarray
) -> None:
    """Turn `line`, the dot products of one `row` with the rows from `first` on, into their squared distances.

    `norms` holds each row's squared length. |a|² + |b|² - 2ab loses a digit for each tenth that it is below
    |a|² + |b|². So pairs below `close_share` of that are marked in `close`, and worked out from their difference.
    """
    precision = line.dtype.type
    own_norm, other_norms, share = norms[row], norms[first:], precision(close_share)
    close_pairs = 0
    for j in range(line.size):
        line[j] = own_norm + other_norms[j] - precision(2) * line[j]
        close[j] = line[j] < share * (own_norm + other_norms[j])
        close_pairs += close[j]
    itself = row - first
    close_pairs -= close[itself]
    line[itself], close[itself] = 0, False
    if close_pairs:
        for j in range(line.size):
            if close[j]:
                line[j] = squared_distance(rows, row, rows, first + j, precision)
