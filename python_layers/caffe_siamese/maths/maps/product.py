"""The matrix product behind every convolution.

Its left matrix is given by two tables of places, so it can be the windows of a map without a copy of them (im2col).
It also adds the bias and rectifies while the sums are still in registers. BLAS can do neither.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel
from caffe_siamese.maths.maps.memory import aligned_in_kernel
from caffe_siamese.maths.maps.vectors import LANES, load, splat, splat_at, store, where_greater

_ROWS = 6  # sums at a time, which take 12 of the CPU's 16 or 32 vector registers
_BLOCK_ROWS, _BLOCK_TERMS = 16 * _ROWS, 256  # a block of the left matrix, which stays in the cache


@inlined
def rectified(value: Any, slope: Any) -> Any:
    """A ReLU with this `slope` below zero."""
    return where_greater(value, splat(0), value, value * slope)


@kernel
def multiply(
    a: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    c_rows: np.ndarray,
    add: bool,
    bias: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """c[c_rows[i] + k] = Σ a[rows[i] + terms[j]] · b[j, k] over j, where `a` and `c` are flat.

    With `add`, that is added to what is there. Otherwise each column's `bias` is, unless that is empty.
    With `slopes`, the result is then rectified.
    """
    columns, last = b.shape[1], len(rows) - 1
    panels = aligned_in_kernel(min(len(terms), _BLOCK_TERMS) * (columns + LANES))
    for first_term in range(0, len(terms), _BLOCK_TERMS):
        end_term = min(first_term + _BLOCK_TERMS, len(terms))
        adding, rectifying = add or first_term > 0, slopes.size > 0 and end_term == len(terms)
        # Copy these rows of b into panels of LANES columns, each of which is then read in one run.
        block_terms = terms[first_term:end_term]
        depth = len(block_terms)
        for j in range(depth):
            for k in range(0, columns, LANES):
                store(panels, k * depth + j * LANES, LANES, load(b, (first_term + j) * columns + k, columns - k))
        for first_row in range(0, len(rows), _BLOCK_ROWS):
            for k in range(0, columns, LANES):
                count = columns - k
                start = load(bias, k, count) if bias.size and not adding else splat(0)
                for i in range(first_row, min(first_row + _BLOCK_ROWS, len(rows)), _ROWS):
                    # Past the end, the last row is worked out again, and not stored.
                    row0, row1, row2 = rows[i], rows[min(i + 1, last)], rows[min(i + 2, last)]
                    row3, row4, row5 = rows[min(i + 3, last)], rows[min(i + 4, last)], rows[min(i + 5, last)]
                    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = start
                    for j in range(depth):
                        term, factors = block_terms[j], load(panels, k * depth + j * LANES, LANES)
                        sum0 += splat_at(a, row0 + term) * factors
                        sum1 += splat_at(a, row1 + term) * factors
                        sum2 += splat_at(a, row2 + term) * factors
                        sum3 += splat_at(a, row3 + term) * factors
                        sum4 += splat_at(a, row4 + term) * factors
                        sum5 += splat_at(a, row5 + term) * factors
                    sums = sum0, sum1, sum2, sum3, sum4, sum5
                    for n in range(_ROWS):
                        if i + n <= last:
                            place, value = c_rows[np.uintp(i + n)] + k, sums[n]
                            if adding:
                                value += load(c, place, count)
                            if rectifying:
                                value = rectified(value, load(slopes, k, count))
                            store(c, place, count, value)
