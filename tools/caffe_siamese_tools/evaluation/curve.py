"""Verification figures from the counts of same and different pairs at each distance."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Curve:
    """Bins of distance in rising order. A pair is accepted as "same" at a distance up to the threshold."""

    lowest: np.ndarray  # no pair of a bin is nearer than this
    highest: np.ndarray  # nor farther than this
    same: np.ndarray
    different: np.ndarray

    @classmethod
    def of_pairs(cls, distances: np.ndarray, same: np.ndarray) -> Curve:
        """The exact curve of listed pairs."""
        values, bins = np.unique(distances, return_inverse=True)
        counts = np.bincount(2 * bins + same.astype(bool), minlength=2 * len(values))
        return cls(values, values, counts[1::2], counts[::2])

    @cached_property
    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """The false-accept and true-accept rates when the first 0, 1, 2... bins are accepted."""
        false, true = (np.append(0, counts.cumsum()) for counts in (self.different, self.same))
        return false / false[-1], true / true[-1]

    @property
    def error_bound(self) -> float:
        """The most that binning can have moved a figure: the order of pairs inside a bin is lost."""
        mixed = (self.lowest < self.highest) & (self.different > 0)
        return float(self.same[mixed].max(initial=0) / self.same.sum())

    def auc(self) -> float:
        """The chance that a same pair is nearer than a different one, a tie counting half."""
        far, tar = self.roc
        return float(np.diff(far) @ (tar[1:] + tar[:-1]) / 2)

    def equal_error_rate(self) -> float:
        """Where the ROC, drawn with straight lines, has as many false accepts as false rejects."""
        far, tar = self.roc
        return float(np.interp(1, far + tar, far))

    def best_accuracy(self) -> float:
        return float((self._gains().max() + self.different.sum()) / (self.same.sum() + self.different.sum()))

    def can_measure(self, far: float) -> bool:
        """Whether a single false accept would stay within this rate."""
        return bool(far * self.different.sum() >= 1 - 1e-9)

    def true_accept_rate(self, far: float) -> float | None:
        """The best with at most `far` false accepts; None if there are too few pairs to tell."""
        return float(self.roc[1][self._within(far)]) if self.can_measure(far) else None

    def threshold(self, far: float | None = None) -> float:
        """The threshold for at most `far` false accepts or, without one, for equal error."""
        return self._after(int(np.abs(sum(self.roc) - 1).argmin()) if far is None else self._within(far))

    def most_accurate_threshold(self) -> float:
        return self._after(int(self._gains().argmax()))

    def rates_at(self, threshold: float) -> tuple[float, float]:
        """The false-accept and false-reject rates."""
        bins = np.searchsorted(self.highest.astype(float), threshold, "right")
        return float(self.roc[0][bins]), float(1 - self.roc[1][bins])

    def _gains(self) -> np.ndarray:
        return np.append(0, (self.same - self.different).cumsum())

    def _within(self, far: float) -> int:
        return int(np.searchsorted(self.roc[0], far * (1 + 1e-12), "right")) - 1

    def _after(self, bins: int) -> float:
        """A threshold that accepts just the first `bins`, midway to the next."""
        if bins == 0:
            return float(self.lowest[0]) / 2 if self.lowest[0] else -1.0
        if bins == len(self.highest):
            return float(self.highest[-1])
        return (float(self.highest[bins - 1]) + float(self.lowest[bins])) / 2
