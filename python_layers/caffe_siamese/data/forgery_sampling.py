"""Batches in which forgeries meet the genuine images that they imitate.

Each forgery gets a label that no other row has, above those of the identities. So any loss that reads labels takes
it for different from its writer, and no two forgeries for the same.
"""

from __future__ import annotations

import numpy as np

from caffe_siamese.data.bins import Bins
from caffe_siamese.data.dataset import NO_IDENTITY
from caffe_siamese.data.sampling import Batch, Groups, RandomPairs

_FEWEST_GENUINE_ROWS = 3


class _Forgeries:
    """`imitated` has each image's writer if it is a forgery, else NO_IDENTITY."""

    def __init__(self, labels: np.ndarray, imitated: np.ndarray) -> None:
        self._others, forged = np.flatnonzero(imitated == NO_IDENTITY), np.flatnonzero(imitated != NO_IDENTITY)
        self._free_label = labels.max() + 2  # the one between is for images without an identity
        self._by_writer = Bins.of(forged, imitated[forged], self._free_label)


class GroupsWithForgeries(_Forgeries):
    """Forgeries take their share of the data, up to half of the batch."""

    def __init__(
        self, labels: np.ndarray, imitated: np.ndarray, rows: int, per_identity: int, folders: np.ndarray | None = None
    ) -> None:
        super().__init__(labels, imitated)
        count = len(self._by_writer.items)
        share = min(count / len(labels), 0.5)
        self._forged_rows = min(int(np.ceil(rows * share)), count, max(rows - _FEWEST_GENUINE_ROWS, 0))
        self._groups = Groups(labels[self._others], rows - self._forged_rows, per_identity, folders)

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        genuine = self._groups.draw(number, draws[self._forged_rows :])
        rng = np.random.RandomState(int(draws[0, 2] * 2**32))
        # Take one from each writer of the batch in turn. If those run out, other writers' fill it.
        own = [rng.permutation(self._by_writer.all_in(writer)) for writer in rng.permutation(np.unique(genuine.labels))]
        turns = np.concatenate([np.arange(len(images)) for images in own])
        forged = np.concatenate(own)[np.argsort(turns, kind="stable")]
        if len(forged) < self._forged_rows:
            forged = np.append(forged, rng.permutation(np.setdiff1d(self._by_writer.items, forged)))
        forged = forged[: self._forged_rows]
        labels = np.append(genuine.labels, self._free_label + np.arange(len(forged)))
        return Batch(np.append(self._others[genuine.images], forged), labels)


class PairsWithForgeries(_Forgeries):
    """Half of the different pairs are of a genuine image and a forgery of it, where there is one."""

    def __init__(self, labels: np.ndarray, imitated: np.ndarray, rows: int, same_ratio: float) -> None:
        super().__init__(labels, imitated)
        self._pairs = RandomPairs(labels[self._others], rows, same_ratio)
        self._same_ratio, self._has_one_writer = same_ratio, np.ptp(labels[self._others]) == 0

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        drawn, labels = self._pairs.draw(number, draws)
        images, writers = self._others[drawn], labels[::2]
        chosen = (writers != labels[1::2]) & (self._by_writer.sizes[writers] > 0) & (draws[1::2, 2] < 0.5)
        if self._has_one_writer:  # then all that were drawn are same pairs
            chosen = draws[1::2, 2] >= self._same_ratio
        rows, writers = 2 * np.flatnonzero(chosen) + 1, writers[chosen]
        images[rows] = self._by_writer.pick(writers, draws[rows, 1])
        labels[rows] = self._free_label + rows
        return Batch(images, labels)
