"""From the data that the user names to the training and the validation data of a new run."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from caffe_siamese.data.dataset import Dataset, LabelledSet, PairSet, has_both_kinds, lacking, require_both_kinds
from caffe_siamese.data.folders import split_parts
from caffe_siamese.data.forgeries import refuse_false_identities, skilled_pairs
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.holdout import ENOUGH_IDENTITIES, hold_out
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.data.selection import Selection, SourceOptions, decoded, each_once, without
from caffe_siamese.data.separation import refuse_reversed_flags
from caffe_siamese.errors import InputError
from caffe_siamese.options import part_of
from caffe_siamese_tools.run.data import RunData, unseen_by_start
from caffe_siamese_tools.run.options import TrainOptions

_USUAL_SHARE, _LARGEST_SHARE = 0.1, 0.27
_HELD_IDENTITIES, _HELD_IMAGES = 8, 100  # what a larger share aims at


class Sources(NamedTuple):
    training: Dataset
    validation: Dataset | None  # None if it is to be held out of the training data


def open_sources(options: TrainOptions) -> Sources:
    def checked(source: str, use: str) -> Dataset:
        dataset = require_both_kinds(open_dataset(source, options, use))
        if isinstance(dataset, LabelledSet):
            refuse_false_identities(dataset, options)
        return dataset

    test = options.test or split_parts(options.data).get("validation")
    training = checked(options.data, "train")
    if options.forgery_suffix and not (isinstance(training, LabelledSet) and training.is_forgery().any()):
        raise InputError(f"{options.data}: found no identity that is another's name and {options.forgery_suffix!r}")
    return Sources(training, checked(test, "validation") if test else None)


def split(
    sources: Sources, options: TrainOptions, resizing: Resizing, notes: list[str]
) -> tuple[RunData, tuple[SourceOptions, SourceOptions]]:
    """Decode the data and part it. Also returns the options with which the TRAIN and the TEST layer do the same."""

    def checked(dataset: Dataset) -> Selection:
        selection = decoded(dataset, resizing, options.cache_mb)
        if isinstance(selection.dataset, PairSet):
            refuse_reversed_flags(selection.dataset, selection.cache.take)
        return selection

    training = checked(sources.training)
    reading = SourceOptions(
        **asdict(part_of(ReadOptions, options)), source=training.dataset.source, cache_mb=options.cache_mb
    )
    if sources.validation is None and options.iterations == 0 and options.holdout is None:
        whole = each_once(training)
        notes += [*whole.dataset.notes, f"choosing a threshold on {whole.dataset.describe()}"]
        return RunData(whole, whole), (reading, reading)
    if sources.validation is None:
        dataset = each_once(training).dataset
        share = options.holdout or _share_to_hold_out(dataset)
        training_part, validation_part, kind = hold_out(dataset, share)
        data = RunData(Selection(training_part, training.cache), Selection(validation_part, training.cache))
        train_reading = test_reading = replace(reading, holdout=share)
        validation_notes = [f"held out {validation_part.describe()}: {kind}"]
    else:
        validation = checked(sources.validation)
        rest = without(training, validation)
        if not has_both_kinds(rest.dataset):
            raise InputError("--test names the training data, or a copy; leave it out to have some of that held out")
        data = RunData(each_once(rest), each_once(validation))
        train_reading = reading if rest is training else replace(reading, exclude=validation.dataset.source)
        test_reading = replace(reading, source=validation.dataset.source)
        validating = data.validation.dataset
        validation_notes = [*validating.notes, f"validating on {validating.describe()}: {validating.source}"]
    notes += [*data.training.dataset.notes, f"training on {data.training.dataset.describe()}", *validation_notes]

    return data, (train_reading, test_reading)


def _share_to_hold_out(dataset: Dataset) -> float:
    """A tenth; but more of small data, or its threshold would not carry over to other identities."""
    held, available = _HELD_IMAGES, len(dataset)
    if isinstance(dataset, LabelledSet) and (identities := int((dataset.sizes() > 1).sum())) >= ENOUGH_IDENTITIES:
        held, available = _HELD_IDENTITIES, identities
    return round(min(max(held / available, _USUAL_SHARE), _LARGEST_SHARE), 3)


def check_validation(data: RunData, pretrained_on: np.ndarray, far: float | None, notes: list[str]) -> None:
    unseen = unseen_by_start(data.validation, pretrained_on).dataset
    if len(unseen) < len(data.validation.dataset):
        notes.append(f"of those, only {unseen.describe()} count: the starting weights were trained on the others")
    skilled, training = isinstance(unseen, LabelledSet) and skilled_pairs(unseen), data.training.dataset
    if not skilled and isinstance(training, LabelledSet) and training.is_forgery().any():
        notes.append("the validation data has no forgeries, so the model and its threshold are not chosen against any")
    same, different = (skilled or unseen).count_pairs()
    if problem := lacking(same, different):
        notes.append(f"too little is left to validate on: {problem}")
    if far and far * different < 1:
        raise InputError(f"--far {far:g} is too small to measure on {different:,} different validation pairs")
