"""Moving adjacent rows to and from two arrays. Arrays are flat; each kernel takes a range of pairs."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import inlined, is_finite, kernel


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> bool:
    """Returns whether all is finite. The loop is several times as fast as Numba's slice assignment."""
    finite = True
    for k in range(target.size):
        target[k] = value = source[k]
        finite &= is_finite(value)
    return finite


@kernel
def unzip(start: int, stop: int, width: int, rows: np.ndarray, even: np.ndarray, odd: np.ndarray) -> int:
    """Returns how many rows hold a NaN or an infinity."""
    faults = 0
    for at in range(start * width, stop * width, width):
        faults += not _copy(rows[2 * at :], even[at : at + width])
        faults += not _copy(rows[2 * at + width :], odd[at : at + width])
    return faults


@kernel
def rezip(start: int, stop: int, width: int, rows: np.ndarray, even: np.ndarray, odd: np.ndarray) -> None:
    for at in range(start * width, stop * width, width):
        _copy(even[at:], rows[2 * at : 2 * at + width])
        _copy(odd[at:], rows[2 * at + width : 2 * (at + width)])
