"""The pairs that a model gets most wrong."""

from __future__ import annotations

from typing import List, Tuple

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, Dataset, PairSet
from caffe_siamese_tools.evaluation.distances import Blocks, over_blocks, pair_distances

Pairs = List[Tuple[int, int, float]]  # two images and their distance


def hardest_pairs(dataset: Dataset, rows: np.ndarray, count: int) -> tuple[Pairs, Pairs]:
    """The nearest different pairs and the farthest same pairs, worst first.

    No image is in two pairs of a kind, or one odd image would fill the list.
    """
    pairs = dataset.pairs if isinstance(dataset, PairSet) else _hardest_partners(rows, dataset.labels)
    distances = pair_distances(rows, pairs[:, 0], pairs[:, 1])
    found = []
    for same, badness in enumerate((distances, -distances)):
        of_kind = np.flatnonzero(pairs[:, 2] == same)
        worst: Pairs = []
        shown: set[int] = set()
        for at in of_kind[np.argsort(badness[of_kind], kind="stable")]:
            a, b, _ = pairs[at].tolist()
            if shown.isdisjoint((a, b)):
                shown.update((a, b))
                worst.append((a, b, float(distances[at])))
            if len(worst) == count:
                break
        found.append(worst)
    return found[0], found[1]


def _hardest_partners(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    def search(blocks: Blocks) -> list[np.ndarray]:
        partners = []
        for start, distances in blocks:
            own = np.arange(start, start + len(distances))
            same = labels[own, None] == labels
            partners.append(np.column_stack([own, np.where(same, np.inf, distances).argmin(axis=1)]))
            partners.append(np.column_stack([own, np.where(same, distances, -1).argmax(axis=1)]))
        return partners

    ends = np.concatenate([part for parts in over_blocks(rows, search) for part in parts])
    a, b = np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]], axis=1), axis=0).T
    is_pair = (labels[a] != NO_IDENTITY) | (labels[b] != NO_IDENTITY)
    return np.column_stack([a, b, labels[a] == labels[b]])[is_pair]
