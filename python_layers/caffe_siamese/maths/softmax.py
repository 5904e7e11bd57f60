"""What the losses with a softmax share. They call NumPy's `exp` between two kernels, as Numba's does not vectorise."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel

NEVER = np.float32(-np.inf)  # a logit whose share is 0
_NEGLIGIBLE = np.float32(-40)  # a smaller share could lead to subnormal gradients, which are slow


@kernel
def largest_of(logits: np.ndarray) -> Any:
    """It compares their bits as whole numbers. That loop vectorises, and one over floats would not."""
    bits, most = logits.view(np.int32), np.int32(-(2**31))
    for j in range(bits.size):
        most = max(most, _in_order(bits[j]))
    return _in_order(most).view(np.float32)


@inlined
def _in_order(bits: Any) -> Any:
    """Negative floats run the other way, so flip all but their sign. Doing it twice gives the bits back."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inlined
def unless_negligible(logit: Any) -> Any:
    """For a logit less the largest of its row, whose exponential therefore cannot overflow."""
    return NEVER if logit < _NEGLIGIBLE else logit
