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
        """Of equally good ones, the latest."""
        points = [point for point in self.validation if point["step"] >= self.kept_from]
        return min(reversed(points), key=lambda point: point["eer"])["step"]

    def describe(self) -> str:
        """The latest figures."""
        parts = []
        if self.training:
            for name, digits in ("loss", 3), ("same", 2), ("different", 2):
                if (value := self.training[-1][name]) is not None:
                    parts.append(f"{name} {value:.{digits}f}")
        if self.validation:
            parts.append(f"validation error {self.validation[-1]['eer']:.2%}")
        return ", ".join(parts)
