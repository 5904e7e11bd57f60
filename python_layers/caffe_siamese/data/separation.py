"""A quick measure of whether same pairs lie nearer than different ones, for checks that come before training."""

from __future__ import annotations

import posixpath
from typing import Callable

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, Dataset, LabelledSet, PairSet
from caffe_siamese.errors import InputError

Vectors = Callable[[np.ndarray], np.ndarray]  # gives a row of any shape for each of these items of the store
_PAIRS_TO_CHECK = 200  # of each kind


def sample_pairs(dataset: Dataset, count: int) -> PairSet:
    """Up to `count` same pairs and about as many different ones."""
    rng = np.random.RandomState(0)
    if isinstance(dataset, LabelledSet):
        order = np.lexsort((rng.permutation(len(dataset)), dataset.labels))
        labels = dataset.labels[order]
        firsts = rng.permutation(np.flatnonzero((labels[:-1] == labels[1:]) & (labels[1:] != NO_IDENTITY)))[:count]
        a, b = np.tile(order[firsts], 2), order[np.append(firsts, np.roll(firsts, 1)) + 1]
        pairs = np.column_stack([a, b, dataset.labels[a] == dataset.labels[b]])
        dataset = PairSet(dataset.source, dataset.store, dataset.items, (), pairs[a != b])
    kinds = [rng.permutation(np.flatnonzero(dataset.pairs[:, 2] == same))[:count] for same in (0, 1)]
    return dataset.with_pairs(np.concatenate(kinds))


def separation(sample: PairSet, vectors: Vectors) -> float:
    """How much farther apart different pairs are than same ones, in standard deviations. NaN if that cannot be told."""
    rows = vectors(sample.items)
    with np.errstate(all="ignore"):
        distances = np.array([np.linalg.norm(rows[a].astype(float) - rows[b]) for a, b, _ in sample.pairs])
    return separation_of(distances, sample.pairs[:, 2] == 1)


def separation_of(distances: np.ndarray, same: np.ndarray) -> float:
    if same.all() or not same.any():
        return np.nan
    with np.errstate(all="ignore"):
        spread = np.sqrt((distances[same].var() + distances[~same].var()) / 2)
        return float((distances[~same].mean() - distances[same].mean()) / spread)


def refuse_reversed_flags(dataset: PairSet, vectors: Vectors) -> None:
    """Stop if the pairs that were guessed to be same are plainly the different ones."""
    guess = dataset.guessed_same_flag
    if guess is None:
        return
    sample = sample_pairs(dataset, _PAIRS_TO_CHECK)
    fewest = min(sample.count_pairs())
    if fewest < 3:
        return
    folders = np.array([posixpath.dirname(sample.name(image)) for image in range(len(sample))])
    a, b, same = sample.pairs.T
    together = folders[a] == folders[b]
    standard_error = (2 / fewest) ** 0.5
    if together[same == 0].mean() > 0.8 and together[same == 1].mean() < 0.2:
        sign = "share a folder, and the others do not"
    elif separation(sample, vectors) < -max(3.5 * standard_error, 0.3):
        sign = "look more alike than the others"
    else:
        return
    raise InputError(
        f"{dataset.source}: its flags seem reversed: the pairs flagged {1 - guess} {sign}; "
        "give --same-flag 0 if 0 means same, or --same-flag 1 if 1 does"
    )
