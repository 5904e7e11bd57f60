"""Moving adjacent rows to and from two arrays. Arrays are flat; each kernel takes a range of pairs."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> Any:
    """Returns 0, or NaN if a value is not finite. The loop is several times as fast as Numba's slice assignment."""
    fault = np.float32(0)
    for k in range(target.size):
        target[k] = value = source[k]
        fault += value - value
    return fault


@kernel
def unzip(start: int, stop: int, width: int, rows: np.ndarray, even: np.ndarray, odd: np.ndarray) -> float:
    """Returns 0, or NaN if a value is not finite."""
    fault = 0.0
    for at in range(start * width, stop * width, width):
        fault += _copy(rows[2 * at :], even[at : at + width]) + _copy(rows[2 * at + width :], odd[at : at + width])
    return fault


@kernel
def rezip(start: int, stop: int, width: int, rows: np.ndarray, even: np.ndarray, odd: np.ndarray) -> None:
    for at in range(start * width, stop * width, width):
        _copy(even[at:], rows[2 * at : 2 * at + width])
        _copy(odd[at:], rows[2 * at + width : 2 * (at + width)])
