"""Setting data aside for validation. The split depends on the data alone, so every reader gets the same.

A stopped run works its split out again when it resumes. So these rules, and the order in which they draw
random numbers, are part of the run folder's format.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, Dataset, LabelledSet, PairSet, has_both_kinds, require_both_kinds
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
    require_both_kinds(dataset)
    rng = np.random.RandomState(0)  # unlike Generator's, its stream is the same in every NumPy
    if isinstance(dataset, PairSet):
        splits = [_split_pairs(dataset, share, rng)]
    else:
        splits = _labelled_splits(dataset, share, rng)
    for split in splits:
        if has_both_kinds(split.train) and has_both_kinds(split.validation):
            return split
    problem = (
        f"{dataset.source}: {dataset.describe()} are too few to hold some out and leave same and different "
        "pairs on both sides; add images, or name separate validation data"
    )
    raise InputError("; ".join([problem, *dataset.notes]))


def _labelled_splits(dataset: LabelledSet, share: float, rng: np.random.RandomState) -> list[Split]:
    """The two ways of splitting, the better one first."""
    is_known = dataset.labels != NO_IDENTITY
    labels = dataset.labels[is_known]
    has_many = (dataset.sizes() > 1).sum() >= ENOUGH_IDENTITIES
    fewest = FEWEST_HELD_IDENTITIES if has_many else 2
    whole_identities = _choose_identities(labels, share, rng, fewest)
    some_images = _choose_images(labels, share, rng)
    is_forgery = dataset.is_forgery()
    strangers = rng.permutation(np.flatnonzero(~is_known & ~is_forgery))
    held_strangers = min(int(np.ceil(share * len(strangers))), len(strangers) // 2, MOST_HELD_IMAGES // 10)

    of_held_writers = some_forgeries = np.zeros(0, bool)
    if dataset.imitated is not None:
        writers = dataset.imitated[is_forgery]
        whole_identities = _with_share_of_forged(whole_identities, labels, np.unique(writers), rng, fewest)
        of_held_writers = np.isin(writers, labels[whole_identities])
        some_forgeries = _evenly(writers, some_images.mean(), rng) & np.isin(writers, labels[some_images])

    def split(held_known: np.ndarray, held_forgeries: np.ndarray, kind: str) -> Split:
        held = np.zeros(len(dataset), bool)
        held[is_known], held[is_forgery] = held_known, held_forgeries
        held[strangers[:held_strangers]] = True
        return Split(dataset.with_images(~held), dataset.with_images(held), kind)

    by_identities = split(whole_identities, of_held_writers, "whole identities, never seen in training")
    by_images = split(some_images, some_forgeries, "other images of the training identities")
    return [by_identities, by_images] if has_many else [by_images, by_identities]


def _choose_identities(labels: np.ndarray, share: float, rng: np.random.RandomState, fewest: int) -> np.ndarray:
    """Mark all images of some identities, of which at least `fewest` can give a same pair."""
    sizes = np.bincount(labels)
    order = rng.permutation(len(sizes))
    # A very large identity would be most of the validation data, and a great loss to training. Those go last.
    half_the_held = min(share * len(labels), MOST_HELD_IMAGES) / 2
    is_very_large = sizes[order] > max(half_the_held, 2 * np.median(sizes[sizes > 1]))
    order = np.concatenate([order[~is_very_large], order[is_very_large]])

    that_fit = np.searchsorted(sizes[order].cumsum(), MOST_HELD_IMAGES, "right")
    chosen = order[: min(round(share * len(sizes)), that_fit)]
    with_same_pairs = order[sizes[order] > 1][:fewest]
    return np.isin(labels, chosen) | np.isin(labels, with_same_pairs)


def _with_share_of_forged(
    held: np.ndarray, labels: np.ndarray, forged: np.ndarray, rng: np.random.RandomState, fewest: int
) -> np.ndarray:
    """The mask `held`, changed to have as large a share of the `forged` writers as of all. Both sides need some."""
    share = len(np.unique(labels[held])) / (labels.max() + 1)
    count = min(max(round(share * len(forged)), fewest), len(forged) // 2)
    return np.where(np.isin(labels, forged), np.isin(labels, rng.permutation(forged)[:count]), held)


def _evenly(labels: np.ndarray, share: float, rng: np.random.RandomState) -> np.ndarray:
    """Mark a `share` of the images, spread over the labels, however few images each has."""
    held = np.zeros(len(labels), bool)
    held[np.lexsort((rng.permutation(len(labels)), labels))] = np.diff(np.floor(share * np.arange(len(labels) + 1))) > 0
    return held


def _choose_images(labels: np.ndarray, share: float, rng: np.random.RandomState) -> np.ndarray:
    """Mark some images of each identity."""
    sizes = np.bincount(labels)
    quotas = _quotas(sizes, min(share, MOST_HELD_IMAGES / len(labels)))
    # Shuffle the images within each identity, and take the first of each up to its quota.
    by_identity = np.lexsort((rng.permutation(len(labels)), labels))
    identity_starts = sizes.cumsum() - sizes
    places = np.empty(len(labels), int)
    places[by_identity] = np.arange(len(labels)) - np.repeat(identity_starts, sizes)
    return places < quotas[labels]


def _quotas(sizes: np.ndarray, share: float) -> np.ndarray:
    """How many images of each identity to hold out."""
    quotas = np.zeros(len(sizes), int)
    quotas[sizes == 3] = 1  # training keeps a same pair
    large = sizes >= 4  # both sides get one
    quotas[large] = np.clip(np.round(sizes[large] * share), 2, sizes[large] - 2)
    if quotas.max() < 2:  # validation would have no same pair
        quotas[sizes.argmax()] = 2
    elif np.count_nonzero(quotas) == 1 and len(sizes) > 1:  # it would have no different pair
        largest_other = np.where(quotas == 0, sizes, 0).argmax()
        quotas[largest_other] = 1
    return quotas


def _split_pairs(dataset: PairSet, share: float, rng: np.random.RandomState) -> Split:
    """Hold out images, and with them every pair that has one; so no pair is lost and none is wholly seen."""
    a, b, same = dataset.pairs.T
    groups = linked_groups(dataset)
    if (np.bincount(groups) > 1).sum() < ENOUGH_IDENTITIES:
        groups = np.arange(len(dataset))  # too few to spare whole ones, so each image goes by itself

    # Put the groups in a random order. A pair is held out as soon as the earlier of its two groups is.
    image_ranks = rng.permutation(groups.max() + 1)[groups]
    pair_ranks = np.minimum(image_ranks[a], image_ranks[b])
    wanted = min(int(share * len(pair_ranks)), MOST_HELD_IMAGES)
    rank_for_enough = np.sort(pair_ranks)[wanted]
    rank_for_both_kinds = max(pair_ranks[same == 1].min(), pair_ranks[same == 0].min())
    held = pair_ranks <= max(rank_for_enough, rank_for_both_kinds)
    return Split(dataset.with_pairs(~held), dataset.with_pairs(held), "each pair with an image never seen in training")


def linked_groups(dataset: PairSet) -> np.ndarray:
    """A number for each image, shared by those that a chain of same pairs shows to be one identity."""
    from scipy.sparse import coo_matrix, csgraph

    a, b, _ = dataset.pairs[dataset.pairs[:, 2] == 1].T
    links = coo_matrix((np.ones(len(a)), (a, b)), shape=(len(dataset), len(dataset)))
    return csgraph.connected_components(links, directed=False)[1]
