"""Which images make up batch n. A sampler keeps no position: `draw` depends on its arguments alone."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from caffe_siamese.data.bins import Bins
from caffe_siamese.data.dataset import NO_IDENTITY
from caffe_siamese.data.folder_sampling import Companions
from caffe_siamese.errors import InputError
from caffe_siamese.maths.jit import kernel

DRAWS_PER_ROW = 3
MOST_LONERS = 0.25  # the share of a batch that one-image identities may take, as they give no same pair


class Batch(NamedTuple):
    images: np.ndarray  # in pair samplers, rows 2k and 2k + 1 are a pair
    labels: np.ndarray


class Sampler(Protocol):
    def draw(self, number: int, draws: np.ndarray) -> Batch:
        """Batch `number`, given DRAWS_PER_ROW random numbers from [0, 1) for each of its rows."""


def random_table(seed: tuple[int, int], number: int, rows: int, columns: int, use: int = 0) -> np.ndarray:
    """Batch `number`'s random numbers, uniform on [0, 1). Philox gives them without going through earlier batches.

    Each `use` has numbers of its own. A stopped run draws its batches again, so the shape of a table never changes.
    """
    return np.random.Generator(np.random.Philox(counter=[0, number, use, 0], key=seed)).random((rows, columns))


class _Identities(NamedTuple):
    """The images without an identity count as one more, the last. It never gives two images to a pair or a group."""

    images: np.ndarray  # in the order of their identities
    starts: np.ndarray  # where each identity begins among them
    sizes: np.ndarray
    pairable: np.ndarray  # the identities that can give a same pair
    loners: np.ndarray  # the others

    @classmethod
    def of(cls, labels: np.ndarray) -> _Identities:
        count = labels.max() + 1
        bins = Bins.of(np.arange(len(labels)), np.where(labels == NO_IDENTITY, count, labels))
        is_pairable = (bins.sizes > 1) & (np.arange(len(bins.sizes)) < count)
        return cls(*bins, np.flatnonzero(is_pairable), np.flatnonzero(~is_pairable))


def largest_group_batch(labels: np.ndarray) -> int:
    """A group batch repeats no image, and holds at most one that has no identity."""
    without = int((labels == NO_IDENTITY).sum())
    return len(labels) - without + min(without, 1)


@kernel
def _pick(pool: np.ndarray, draws: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with different members of `pool`: the start of a Fisher-Yates shuffle, which is then undone."""
    for i in range(len(out)):
        other = i + int(draws[i] * (len(pool) - i))
        out[i], pool[other] = pool[other], pool[i]
    for i in range(len(out) - 1, -1, -1):
        pool[i + int(draws[i] * (len(pool) - i))] = out[i]


def _same_before(number: int, pairs: int, ratio: float) -> int:
    """How many same pairs the batches before this one hold. Rounding the total keeps the ratio exact."""
    return math.floor(number * pairs * ratio + 0.5)


class Groups:
    """P identities with K different images each. K grows when there are too few identities to fill a batch.

    Given the `folders` of the identities, it draws several from one at a time.
    """

    def __init__(self, labels: np.ndarray, rows: int, per_identity: int, folders: np.ndarray | None = None) -> None:
        largest = largest_group_batch(labels)
        if not 3 <= rows <= largest:
            raise InputError(f"found batch_size {rows}, wanted 3 to {largest}: a group batch repeats no image")
        self._identities = identities = _Identities.of(labels)
        pairable_images = int(identities.sizes[identities.pairable].sum())
        loner_share = min(1 - pairable_images / len(labels), MOST_LONERS)
        loner_rows = max(min(int(rows * loner_share), len(identities.loners)), rows - pairable_images)
        if len(identities.pairable) == 1 and len(identities.loners):  # a batch needs a different pair
            loner_rows = max(loner_rows, 1)
        self._grouped_rows = rows - loner_rows
        self._per_identity = min(per_identity, max(rows // 2, 2))
        self._companions = None if folders is None else Companions(folders, identities.pairable)

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        images, starts, sizes, pairable, loners = self._identities
        chosen = np.empty(min(len(pairable), (self._grouped_rows + 1) // 2), np.int64)  # enough if each gives two
        _pick(pairable, draws[:, 0], chosen)
        if self._companions:
            chosen = self._companions.around(chosen, draws[0, 2])
        return Batch(
            *_draw_groups(images, starts, sizes, chosen, loners, self._grouped_rows, self._per_identity, draws)
        )


@kernel
def _draw_groups(
    images: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    chosen: np.ndarray,
    loners: np.ndarray,
    grouped: int,
    per_identity: int,
    draws: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill the first `grouped` rows from the `chosen` identities in turn, and the rest with loners."""
    drawn, labels = np.empty(len(draws), np.int64), np.empty(len(draws), np.int64)
    counts = np.empty_like(chosen)
    short = grouped  # the rows still to give out
    for i in range(len(chosen)):
        counts[i] = min(sizes[chosen[i]], per_identity, short)
        short -= counts[i]
    while short:  # too few identities, so each gives more
        for i in range(len(chosen)):
            if short and counts[i] < sizes[chosen[i]]:
                counts[i] += 1
                short -= 1
    row = 0
    for i in range(len(chosen)):
        start, end = starts[chosen[i]], row + counts[i]
        _pick(images[start : start + sizes[chosen[i]]], draws[row:, 1], drawn[row:end])
        labels[row:end] = chosen[i]
        row = end
    _pick(loners, draws[grouped:, 1], labels[grouped:])
    for row in range(grouped, len(labels)):
        drawn[row] = images[starts[labels[row]] + int(draws[row, 2] * sizes[labels[row]])]
    return drawn, labels


class RandomPairs:
    """Pairs drawn from identities, each identity as likely as any other."""

    def __init__(self, labels: np.ndarray, rows: int, same_ratio: float) -> None:
        self._identities, self._pairs, self._ratio = _Identities.of(labels), rows // 2, same_ratio

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        same = _same_before(number + 1, self._pairs, self._ratio) - _same_before(number, self._pairs, self._ratio)
        images, starts, sizes, pairable, _ = self._identities
        return Batch(*_draw_pairs(images, starts, sizes, pairable, same, draws))


@kernel
def _draw_pairs(
    images: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    pairable: np.ndarray,
    same: int,
    draws: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Exactly `same` of the pairs are same, at random places."""
    drawn, labels = np.empty(len(draws), np.int64), np.empty(len(draws), np.int64)
    for row in range(0, len(draws), 2):
        first, second = draws[row], draws[row + 1]
        if first[2] * ((len(draws) - row) // 2) < same:
            same -= 1
            a = b = pairable[int(first[0] * len(pairable))]
        else:
            a = int(first[0] * len(sizes))
            b = (a + 1 + int(second[0] * (len(sizes) - 1))) % len(sizes)
        i = int(first[1] * sizes[a])
        choices = sizes[b] - 1 if a == b else sizes[b]  # never the first image again
        j = (i + 1 + int(second[1] * choices)) % sizes[b]
        drawn[row], drawn[row + 1] = images[starts[a] + i], images[starts[b] + j]
        labels[row], labels[row + 1] = a, b
    return drawn, labels


class _Passes:
    """Rows of a table, endlessly, each once per pass. With a seed, each pass is in an order of its own."""

    def __init__(self, table: np.ndarray, seed: tuple[int, ...] | None) -> None:
        self._table, self._seed = table, seed
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, sweep: int) -> np.ndarray:
        if self._seed is None:
            return np.arange(len(self._table))
        return np.random.RandomState([*self._seed, sweep]).permutation(len(self._table))

    def take(self, start: int, stop: int) -> np.ndarray:
        count, parts = len(self._table), [self._table[:0]]
        for sweep in range(start // count, -(-stop // count)):
            parts.append(self._table[self._order(sweep)[max(start - sweep * count, 0) : stop - sweep * count]])
        return np.concatenate(parts)


class GivenPairs:
    """Just the listed pairs, each kind gone through in full before any repeats. Labels are made up to match."""

    def __init__(self, pairs: np.ndarray, rows: int, same_ratio: float, seed: tuple[int, ...]) -> None:
        self._different, self._same = (_Passes(pairs[pairs[:, 2] == kind], (*seed, kind)) for kind in (0, 1))
        self._pairs, self._ratio = rows // 2, same_ratio

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        start, stop = (_same_before(n, self._pairs, self._ratio) for n in (number, number + 1))
        different = self._different.take(number * self._pairs - start, (number + 1) * self._pairs - stop)
        pairs = np.concatenate([self._same.take(start, stop), different])[draws[::2, 0].argsort()]
        labels = np.arange(2 * self._pairs)
        labels[1::2] -= pairs[:, 2]
        return Batch(pairs[:, :2].ravel(), labels)


class Listed:
    """A list's own lines and labels, in blocks that stay together when shuffled. A last short block is dropped."""

    def __init__(self, lines: Batch, rows: int, block: int, seed: tuple[int, ...] | None) -> None:
        blocks = len(lines.images) // block
        if rows % block or not blocks:
            raise InputError(f"found batch_size {rows} and {len(lines.images)} lines, wanted whole blocks of {block}")
        self._passes = _Passes(np.column_stack(lines)[: blocks * block].reshape(blocks, block, 2), seed)
        self._blocks = rows // block

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        return Batch(*self._passes.take(number * self._blocks, (number + 1) * self._blocks).reshape(-1, 2).T)
