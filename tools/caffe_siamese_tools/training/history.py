"""The course of a run: its losses, distances and validation errors."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from caffe_siamese_tools.training.health import Reading


@dataclass
class History:
    training: list[dict[str, Any]] = field(default_factory=list)
    validation: list[dict[str, Any]] = field(default_factory=list)
    kept_from: int = 0  # the weights of validations before this step have been lost
    tolerance: float = 0.0  # errors that differ by no more than this are equally good, and more training breaks the tie

    def add_readings(self, step: int, readings: list[Reading]) -> None:
        """One point for the mean of several steps."""
        point: dict[str, Any] = {"step": step}
        for name, column in zip(Reading._fields, np.array(readings).T):
            known = column[~np.isnan(column)]
            point[name] = float(known.mean()) if known.size else None
        self.training.append(point)

    def add_validation(self, step: int, equal_error_rate: float) -> None:
        self.validation = [point for point in self.validation if point["step"] != step]
        self.validation.append({"step": step, "eer": equal_error_rate})

    def best_step(self) -> int:
        """The latest that is within `tolerance` of the least error, and no worse than the starting weights."""
        points = [point for point in self.validation if point["step"] >= self.kept_from]
        limit = min(point["eer"] + (self.tolerance if point["step"] else 0) for point in points)
        return max(point["step"] for point in points if point["eer"] <= limit)

    def steps_without_gain(self) -> int:
        """Up to the last validation."""
        if not self.validation:
            return 0
        return self.validation[-1]["step"] - min(self.validation, key=lambda point: point["eer"])["step"]

    def describe(self, with_error: bool) -> str:
        """The latest figures."""
        parts = []
        if self.training:
            for name, digits in ("loss", 3), ("same", 2), ("different", 2):
                if (value := self.training[-1][name]) is not None:
                    parts.append(f"{name} {value:.{digits}f}")
        if self.validation and with_error:
            parts.append(f"validation error {self.validation[-1]['eer']:.2%}")
        return ", ".join(parts)
