"""A softmax over the cosines between rows and class centres, with a margin on each row's own class.

ArcFace (Deng, Guo, Xue and Zafeiriou 2019) adds it to the angle. CosFace (Wang and others 2018) and AM-Softmax
(Wang, Cheng, Liu and Liu 2018) subtract it from the cosine.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.normalize import inverse_norms
from caffe_siamese.maths.product import product
from caffe_siamese.maths.softmax import largest_of, unless_negligible

_LEAST_SINE = 1e-3  # the angle's slope has the sine as its divisor, and float32 cannot resolve a smaller one


class Margins(NamedTuple):
    scale: float
    angular: float
    cosine: float


def with_margins(cosines: np.ndarray, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
    """cos(θ + angular) - cosine, and its slope by cos θ.

    Past θ + angular = π that would rise again, so there it goes on as cos θ - angular · sin(angular) - cosine.
    """
    cosines = np.clip(cosines.astype(np.float64), -1, 1)
    sines, cos_m, sin_m = np.sqrt(1 - cosines**2), math.cos(margins.angular), math.sin(margins.angular)
    within = cosines >= -cos_m
    values = np.where(within, cosines * cos_m - sines * sin_m, cosines - margins.angular * sin_m)
    slopes = np.where(within, cos_m + sin_m * cosines / np.maximum(sines, _LEAST_SINE), 1)
    return values - margins.cosine, slopes


class MarginSoftmax:
    """One batch's loss and gradients. It holds one float32 for each row and centre."""

    def __init__(
        self, rows: np.ndarray, classes: np.ndarray, centres: np.ndarray, margins: Margins, is_centre: np.ndarray
    ) -> None:
        """`classes` has the number of each row's own centre, and `is_centre` marks the rows of which that is a copy.

        Neither rows nor centres need be of unit length.
        """
        self._inverse, self._centre_inverse = inverse_norms(rows), inverse_norms(centres)
        self._units, own = rows * self._inverse, (np.arange(len(rows)), classes)
        with np.errstate(invalid="ignore", over="ignore"):  # the caller reports a loss that is not finite
            self._slopes = table = product(self._units, centres.T)  # dot products, for now
            # The angle would magnify the rounding error in a cosine of 1.
            own_cosines = np.where(is_centre, 1, table[own] * self._centre_inverse[classes, 0])
            own_cosines, own_slopes = with_margins(own_cosines, margins)
            own_slopes[is_centre] = 0
            factors = np.float32(margins.scale) * self._centre_inverse.ravel()
            own_logits = (margins.scale * own_cosines).astype(np.float32)
            _to_logits(table, factors, classes, own_logits)
            np.exp(table, out=table)
            cost = _to_slopes(table, factors, classes, own_logits, own_slopes)
        self.loss = cost / len(rows) if np.isfinite(factors.sum() + self._inverse.sum()) else np.nan

    def add_row_gradient(self, centres: np.ndarray, weight: float, diff: np.ndarray) -> None:
        """Add `weight` times the gradient of the rows to `diff`. `centres` are those of the forward pass."""
        inverse = self._inverse.ravel()
        factors = np.float32(weight / len(inverse)) * inverse
        _add_across(product(self._slopes, centres), self._units, np.ones_like(inverse), factors, diff)

    def add_centre_gradient(self, centres: np.ndarray, weight: float, diff: np.ndarray) -> None:
        inverse = self._centre_inverse.ravel()
        factors = np.full_like(inverse, weight / len(self._units))  # the slopes already have 1 / |centre|
        _add_across(product(self._slopes.T, self._units), centres, inverse, factors, diff)


@kernel
def _to_logits(table: np.ndarray, factors: np.ndarray, classes: np.ndarray, own_logits: np.ndarray) -> None:
    """Turn dot products into logits. Those and the `own_logits` are left relative to the largest of their row."""
    for i in range(len(table)):
        line = table[i]
        for j in range(line.size):
            line[j] *= factors[j]
        line[classes[i]] = own_logits[i]
        largest = largest_of(line)
        for j in range(line.size):
            line[j] = unless_negligible(line[j] - largest)
        own_logits[i] -= largest


@kernel
def _to_slopes(
    table: np.ndarray, factors: np.ndarray, classes: np.ndarray, own_logits: np.ndarray, own_slopes: np.ndarray
) -> float:
    """Turn the logits' exponentials into slopes by the dot products. Returns the rows' total cost."""
    cost = 0.0
    for i in range(len(table)):
        line, own = table[i], classes[i]
        own_exponential, others = line[own], np.float32(0)
        line[own] = 0
        for j in range(line.size):
            others += line[j]
        total = np.float64(others) + own_exponential
        cost += np.log(total) - own_logits[i]
        inverse = np.float32(1 / total)
        for j in range(line.size):
            line[j] *= inverse * factors[j]
        line[own] = -others * inverse * factors[own] * own_slopes[i]
    return cost


@kernel
def _add_across(
    gradient: np.ndarray, vectors: np.ndarray, inverse: np.ndarray, factors: np.ndarray, diff: np.ndarray
) -> None:
    """Add the part of each row of `gradient` that lies across its vector, whose length is 1 / `inverse`."""
    for i in range(len(vectors)):
        along = np.float32(0)
        for k in range(vectors.shape[1]):
            along += gradient[i, k] * vectors[i, k]
        along = along * inverse[i] * inverse[i]
        for k in range(vectors.shape[1]):
            diff[i, k] += factors[i] * (gradient[i, k] - along * vectors[i, k])
