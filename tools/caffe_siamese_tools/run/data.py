"""The training and the validation data of a run, as its two nets read them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from caffe_siamese.data.dataset import Dataset, PairSet, has_both_kinds
from caffe_siamese.data.fingerprints import found_in
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.data.selection import Selection, select
from caffe_siamese.errors import InputError
from caffe_siamese_tools.run.definition import Definition, NetText


class RunData(NamedTuple):
    training: Selection
    validation: Selection

    def digests(self) -> list[str]:
        """They change when an image is added, removed, renamed, relabelled or moved across the split."""
        training: Dataset = self.training.dataset
        if isinstance(training, PairSet):  # as PairData draws from it
            training = training.with_pairs(training.pairs[:, 0] != training.pairs[:, 1])
        return [training.digest(), self.validation.dataset.digest()]

    def names_without_subject(self) -> list[str]:
        """The images in which the alignment found nothing."""
        sources = {dataset.source: (dataset.store, cache.decoded.subjects) for dataset, cache in self}
        return [store.where(item) for store, found in sources.values() for item in np.flatnonzero(found == 0).tolist()]

    def count_leaked(self) -> int:
        """The validation images that training sees too; of listed pairs, those of which it sees both images."""
        validation = self.validation.dataset
        is_seen = found_in(self.validation.fingerprints, self.training.fingerprints)
        return len(validation.with_images(is_seen))


def read_by(net: NetText, resizing: Resizing, training: bool) -> Selection:
    options = net.feed_options()
    return select(options.open(training), options, resizing, training)


def open_run_data(definition: Definition) -> RunData:
    resizing = definition.card.preprocessing
    return RunData(read_by(definition.train, resizing, True), read_by(definition.test, resizing, False))


def unseen_by_start(validation: Selection, pretrained_on: np.ndarray) -> Selection:
    """The validation data without the images that the starting weights were trained on, in an earlier run."""
    is_seen = found_in(validation.fingerprints, pretrained_on)
    if not is_seen.any():
        return validation
    dataset = validation.dataset.with_images(~is_seen)
    if not has_both_kinds(dataset):
        raise InputError(f"{dataset.source}: the starting weights were trained on the validation data; give --test")
    return Selection(dataset, validation.cache)
