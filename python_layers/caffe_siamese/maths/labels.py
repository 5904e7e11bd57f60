"""When two identity labels mean "same"."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.maths.jit import inlined, kernel

LABEL_LIMIT = 2**24  # float32 stores 2**24 + 1 as 2**24


@inlined
def same_identity(a: Any, b: Any) -> bool:
    """The rule of the DeepID2 forks, which is equality for whole numbers."""
    return abs(a - b) < 1


@kernel
def _first_unsafe(labels: np.ndarray) -> int:
    for row in range(labels.size):
        if not abs(labels[row]) < LABEL_LIMIT:
            return row
    return -1


@kernel
def _flag_same(a: np.ndarray, b: np.ndarray, sim: np.ndarray) -> None:
    for row in range(sim.size):
        sim[row] = same_identity(a[row], b[row])


def check_labels(labels: np.ndarray) -> None:
    """Refuse flat `labels` that float32 may have merged with their neighbours."""
    row = _first_unsafe(labels)
    if row >= 0:
        raise InputError(
            f"label {labels[row]:.0f} in row {row}, wanted a magnitude below {LABEL_LIMIT}, "
            "beyond which float32 cannot keep identities apart; renumber them from 0"
        )


def flag_same(a: np.ndarray, b: np.ndarray, sim: np.ndarray) -> np.ndarray:
    """Fill `sim` with 1 where the flat labels `a` and `b` are the same identity, else 0."""
    _flag_same(a, b, sim)
    return sim
