"""`model.json`: what must be known beside the net and its weights to get a verdict."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese.options import FLAG, TEXT, from_mapping, number, option, several
from caffe_siamese_tools.system import files


@dataclass(frozen=True)
class Threshold:
    distance: float = option(number())  # a pair at most this far apart is "same"
    far: float | None = option(number(0, 1), None)  # the false-accept rate it was set for; None for equal error
    chosen_on: Sequence[str] = option(several(TEXT), ())  # digests that tell the data it was chosen on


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
            return cls(
                from_mapping(Preprocessing, record["preprocessing"]),
                TEXT.read("feature", record["feature"]),
                FLAG.read("normalize", record["normalize"]),
                None if record["threshold"] is None else from_mapping(Threshold, record["threshold"]),
            )
        except InputError as error:
            raise InputError(f"{path}: is damaged: {error}") from None
        except AttributeError:
            raise InputError(f"{path}: is damaged: wanted preprocessing and threshold as JSON objects") from None
