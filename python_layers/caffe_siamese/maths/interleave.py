"""Moving adjacent rows to and from two arrays. Arrays are flat; each kernel takes a range of pairs."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(target.size):  # several times as fast as Numba's slice assignment
        target[k] = source[k]


@kernel
def unzip(start: int, stop: int, width: int, rows: np.ndarray, even: np.ndarray, odd: np.ndarray) -> None:
    for at in range(start * width, stop * width, width):
        _copy(rows[2 * at :], even[at : at + width])
        _copy(rows[2 * at + width :], odd[at : at + width])


@kernel
def rezip(start: int, stop: int, width: int, rows: np.ndarray, even: np.ndarray, odd: np.ndarray) -> None:
    for at in range((stop - 1) * width, (start - 1) * width, -width):
        _copy(even[at:], rows[2 * at : 2 * at + width])
        _copy(odd[at:], rows[2 * at + width : 2 * (at + width)])
