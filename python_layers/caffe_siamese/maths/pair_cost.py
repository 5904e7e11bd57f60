"""What one pair costs. Every contrastive loss here is a weighted sum of this."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.maths.jit import inlined

SQUARED, LEGACY, LINEAR = range(3)

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_NATIVE_EPSILON = np.float32(1e-4)


def pack_rule(form: int, margin: float, positive_margin: float) -> np.ndarray:
    """The settings of `pair_cost` as one array, which is the quickest to pass to a kernel."""
    return np.array([form, margin, positive_margin], np.float32)


@inlined
def pair_cost(squared: Any, same: bool, form: Any, margin: Any, positive_margin: Any) -> tuple[Any, Any]:
    """The cost of a pair (a, b) at the `squared` distance d², and its slope: ∂cost/∂a = 2 · slope · (a - b).

    form      same pair                    different pair
    SQUARED   max(d - positive_margin, 0)² max(margin - d, 0)²   Hadsell, Chopra and LeCun 2006
    LEGACY    as SQUARED                   max(margin - d², 0)
    LINEAR    max(d - positive_margin, 0)  max(margin - d, 0)

    As in Caffe's own layer, SQUARED adds 1e-4 to the divisor in a different pair's slope.
    """
    distance = np.sqrt(squared)
    if form == LEGACY and not same:
        return (_ZERO, _ZERO) if squared >= margin else (margin - squared, -_ONE)
    excess = distance - positive_margin if same else margin - distance
    if excess <= 0:
        return _ZERO, _ZERO
    if form == LINEAR:
        slope = _HALF / distance if distance > 0 else _ZERO
        return excess, slope if same else -slope
    return excess * excess, excess / distance if same else -excess / (distance + _NATIVE_EPSILON)
