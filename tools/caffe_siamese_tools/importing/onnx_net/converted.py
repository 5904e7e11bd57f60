"""What a conversion leaves behind."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Converted:
    prototxt: Path
    weights: Path
    feature: str  # the blob to embed with
    normalizes: bool  # whether the file ended in an L2 normalisation, which was left out
    notes: list[str]  # for the user

    @classmethod
    def in_folder(cls, folder: Path, feature: str, normalizes: bool, notes: list[str]) -> Converted:
        return cls(folder / "backbone.prototxt", folder / "backbone.caffemodel", feature, normalizes, notes)
