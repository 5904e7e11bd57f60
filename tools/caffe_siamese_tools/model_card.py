"""`model.json`: what must be known beside the net and its weights to get a verdict."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese.options import from_mapping
from caffe_siamese_tools import files


@dataclass(frozen=True)
class Threshold:
    distance: float  # a pair at most this far apart is "same"
    far: float | None  # the false-accept rate it was set for; None for equal error
    chosen_on: list[str]  # digests that tell the data it was chosen on, without naming it


@dataclass(frozen=True)
class ModelCard:
    preprocessing: Preprocessing
    feature: str
    normalize: bool
    threshold: Threshold | None = None

    def text(self) -> str:
        return files.record_text(dataclasses.asdict(self))

    @classmethod
    def read(cls, path: Path) -> ModelCard:
        record = files.read_record(path, "preprocessing", "feature", "normalize", "threshold")
        try:
            threshold = record["threshold"] and Threshold(**record["threshold"])
            preprocessing = from_mapping(Preprocessing, record["preprocessing"])
        except (InputError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: is damaged: {error}") from None
        return cls(preprocessing, record["feature"], record["normalize"], threshold)
