"""A sample of a data set's pairs, with whose they are. It is all of them if they are few."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from caffe_siamese.data.dataset import Dataset, LabelledSet, PairSet, with_own_labels
from caffe_siamese.data.forgeries import skilled_pairs
from caffe_siamese.data.holdout import linked_groups
from caffe_siamese_tools.evaluation.all_pairs import same_pairs
from caffe_siamese_tools.evaluation.distances import pair_distances

MOST_SAME, MOST_DIFFERENT = 20_000, 60_000


class SampledPairs(NamedTuple):
    images: np.ndarray  # two for each pair
    same: np.ndarray
    distances: np.ndarray
    owners: np.ndarray  # for each image of the data set: its identity, or the one it imitates, or a number of its own


def sampled_pairs(dataset: Dataset, rows: np.ndarray) -> SampledPairs:
    """Of the pairs that `scores.curve_of` counts."""
    rng = np.random.default_rng(0)
    if isinstance(dataset, PairSet):
        listed: PairSet | None = dataset
        owners = linked_groups(dataset)
    else:
        listed = skilled_pairs(dataset)
        owners = with_own_labels(dataset.writers())
    if listed:
        same, different = (listed.pairs[listed.pairs[:, 2] == kind, :2] for kind in (1, 0))
    elif isinstance(dataset, LabelledSet):
        same, different = np.column_stack(same_pairs(dataset.labels)), _different_pairs(dataset.labels, rng)
    same, different = _at_most(MOST_SAME, same, rng), _at_most(MOST_DIFFERENT, different, rng)
    images = np.concatenate([same, different])
    return SampledPairs(images, np.arange(len(images)) < len(same), pair_distances(rows, *images.T), owners)


def _at_most(count: int, pairs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return pairs if len(pairs) <= count else pairs[rng.choice(len(pairs), count, replace=False)]


def _different_pairs(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each image is paired with those of higher labels, which come after it once they are sorted."""
    order = np.argsort(labels, kind="stable")
    first_partner = np.searchsorted(labels[order], labels[order], "right")
    ends = (len(labels) - first_partner).cumsum()
    total = int(ends[-1])
    picks = np.arange(total) if total <= MOST_DIFFERENT else rng.integers(total, size=MOST_DIFFERENT)
    first = np.searchsorted(ends, picks, "right")
    return np.column_stack([order[first], order[len(labels) - (ends[first] - picks)]])
