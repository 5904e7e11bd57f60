"""The model card: what must be known beside the net and its weights to get a verdict."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Sequence

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese.options import FLAG, TEXT, from_mapping, number, option, several
from caffe_siamese_tools.run.records import read_record, record_text


@dataclass(frozen=True)
class Threshold:
    distance: float = option(number())  # a pair at most this far apart is "same"
    far: float | None = option(number(0, 1), None)  # the false-accept rate it was set for; None for equal error
    false_accepts: float | None = option(number(0, 1), None)  # the rate that it gave, on the data that chose it
    impostors: Sequence[float] = option(several(number(0)), ())  # for searches: see `evaluation/impostors.py`
    chosen_on: Sequence[str] = option(several(TEXT), ())  # only in format 1: see `seen.py`


@dataclass(frozen=True)
class ModelCard:
    preprocessing: Preprocessing
    feature: str
    normalize: bool
    threshold: Threshold | None = None

    def text(self) -> str:
        record = asdict(self)
        if self.threshold and not self.threshold.chosen_on:
            del record["threshold"]["chosen_on"]
        return record_text(record)

    def embedding_settings(self) -> dict[str, Any]:
        """All that the weights depend on, by name."""
        return {**asdict(self.preprocessing), "feature": self.feature, "normalize": self.normalize}

    def first_difference(self, other: ModelCard) -> str | None:
        """The name of a setting in which the two would embed an image differently."""
        others = other.embedding_settings()
        return next((name for name, value in self.embedding_settings().items() if value != others[name]), None)

    @classmethod
    def read(cls, path: Path) -> ModelCard:
        return cls.from_record(read_record(path), path)

    @classmethod
    def from_record(cls, record: dict[str, Any], path: Path) -> ModelCard:
        try:
            preprocessing = record["preprocessing"]
            if record["format"] == 1:  # those models were trained on pixels as Caffe decodes them
                preprocessing = {"decode": "caffe", **preprocessing}
            return cls(
                from_mapping(Preprocessing, preprocessing),
                TEXT.read("feature", record["feature"]),
                FLAG.read("normalize", record["normalize"]),
                None if record["threshold"] is None else from_mapping(Threshold, record["threshold"]),
            )
        except InputError as error:
            raise InputError(f"{path}: is damaged: {error}") from None
        except KeyError as error:
            raise InputError(f"{path}: is damaged: it lacks {error}") from None
        except (AttributeError, TypeError):
            raise InputError(f"{path}: is damaged: wanted preprocessing and threshold as JSON objects") from None
