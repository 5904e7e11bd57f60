"""Setting data aside for validation. The split depends on the data alone, so every reader gets the same."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.errors import InputError

ENOUGH_IDENTITIES = 20  # with two or more images; below this, training cannot spare whole ones
FEWEST_HELD_IDENTITIES = 4
MOST_HELD_IMAGES = 2000  # more would slow validation and tell little


class Split(NamedTuple):
    train: Dataset
    validation: Dataset
    kind: str  # what was held out, in words


def hold_out(dataset: Dataset, share: float) -> Split:
    """Hold out about `share` of the data, so that both parts have same and different pairs."""
    dataset.require_both_kinds()
    rng = np.random.RandomState(0)  # unlike Generator's, its stream is the same in every NumPy
    if dataset.labels is None:
        splits = [_by_pairs(dataset, share, rng)]
    else:
        many = (np.bincount(dataset.labels) > 1).sum() >= ENOUGH_IDENTITIES
        splits = [_by_identities(dataset, dataset.labels, share, rng, FEWEST_HELD_IDENTITIES if many else 2)]
        splits.insert(int(many), _by_images(dataset, dataset.labels, share, rng))
    for split in splits:
        if all(split.train.count_pairs() + split.validation.count_pairs()):
            return split
    raise InputError(
        f"{dataset.source}: {dataset.describe()} are too few to hold some out and leave same and different "
        "pairs on both sides; add images, or name separate validation data"
    )


def _split(dataset: Dataset, held: np.ndarray, kind: str) -> Split:
    select = dataset.with_pairs if dataset.labels is None else dataset.with_images
    return Split(select(~held), select(held), kind)


def _by_identities(
    dataset: Dataset, labels: np.ndarray, share: float, rng: np.random.RandomState, fewest: int
) -> Split:
    sizes = np.bincount(labels)
    order = rng.permutation(len(sizes))
    # An outsize identity would be most of the validation data, and a large loss to training.
    outsize = sizes[order] > max(min(share * len(labels), MOST_HELD_IMAGES) / 2, 2 * np.median(sizes[sizes > 1]))
    order = order[np.argsort(outsize, kind="stable")]
    affordable = np.searchsorted(sizes[order].cumsum(), MOST_HELD_IMAGES, "right")
    chosen = np.union1d(order[: min(round(share * len(sizes)), affordable)], order[sizes[order] > 1][:fewest])
    return _split(dataset, np.isin(labels, chosen), "whole identities, never seen in training")


def _by_images(dataset: Dataset, labels: np.ndarray, share: float, rng: np.random.RandomState) -> Split:
    sizes = np.bincount(labels)
    quota = np.round(sizes * min(share, MOST_HELD_IMAGES / len(labels))).astype(int)
    quota = np.where(sizes >= 4, np.clip(quota, 2, sizes - 2), sizes == 3)
    if quota.max() < 2:
        quota[sizes.argmax()] = 2
    elif np.count_nonzero(quota) == 1:  # one large identity: an image of another makes the different pairs
        quota[np.where(quota, 0, sizes).argmax()] = 1
    order = np.lexsort((rng.permutation(len(labels)), labels))
    place = np.empty(len(labels), int)  # of each image within its identity, shuffled
    place[order] = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return _split(dataset, place < quota[labels], "other images of the training identities")


def _by_pairs(dataset: Dataset, share: float, rng: np.random.RandomState) -> Split:
    """Hold out images, and with them every pair that has one; so no pair is lost and none is wholly seen."""
    from scipy.sparse import coo_matrix, csgraph

    assert dataset.pairs is not None
    a, b, same = dataset.pairs.T
    links = coo_matrix((np.ones(same.sum()), (a[same == 1], b[same == 1])), shape=(len(dataset),) * 2)
    groups = csgraph.connected_components(links, directed=False)[1]  # images known to show one identity
    if (np.bincount(groups) > 1).sum() < ENOUGH_IDENTITIES:
        groups = np.arange(len(dataset))
    turns = rng.permutation(groups.max() + 1)[groups]
    turn = np.minimum(turns[a], turns[b])  # when each pair would be taken, holding out group after group
    wanted = min(int(share * len(turn)), MOST_HELD_IMAGES)
    last = max(np.sort(turn)[wanted], turn[same == 1].min(), turn[same == 0].min())
    return _split(dataset, turn <= last, "each pair with an image never seen in training")
