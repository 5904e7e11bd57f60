"""Which images make up batch n. A sampler keeps no position: `draw` depends on its arguments alone."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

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


def _identities(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images in the order of their identities, where each identity starts among them, and its size."""
    sizes = np.bincount(labels)
    return np.argsort(labels, kind="stable"), sizes.cumsum() - sizes, sizes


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
    """P identities with K different images each. K grows when there are too few identities to fill a batch."""

    def __init__(self, labels: np.ndarray, rows: int, per_identity: int) -> None:
        if not 3 <= rows <= len(labels):
            raise InputError(f"found batch_size {rows}, wanted 3 to {len(labels)}: a group batch repeats no image")
        self._identities = _identities(labels)
        sizes = self._identities[2]
        pairable, loners = self._pools = np.flatnonzero(sizes > 1), np.flatnonzero(sizes == 1)
        grouped = rows - max(
            int(rows * min(len(loners) / len(labels), MOST_LONERS)),
            rows - (len(labels) - len(loners)),
            len(pairable) == 1,
        )
        self._limits = grouped, min(per_identity, max(rows // 2, 2))

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        table = np.empty((4, len(draws)), np.int64)
        _draw_groups(*self._identities, *self._pools, *self._limits, draws, table)
        return Batch(table[0], table[1])


@kernel
def _draw_groups(
    images: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    pairable: np.ndarray,
    loners: np.ndarray,
    grouped: int,
    per_identity: int,
    draws: np.ndarray,
    table: np.ndarray,
) -> None:
    """Fill the first `grouped` rows from identities that can give a same pair, and the rest with loners."""
    drawn, labels, counts = table[0], table[1], table[2]
    chosen = table[3][: min(len(pairable), (grouped + 1) // 2)]
    _pick(pairable, draws[:, 0], chosen)
    short = grouped
    for i in range(len(chosen)):
        counts[i] = min(sizes[chosen[i]], per_identity, short)
        short -= counts[i]
    while short:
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
        drawn[row] = images[starts[labels[row]]]


class RandomPairs:
    """Pairs drawn from identities, each identity as likely as any other."""

    def __init__(self, labels: np.ndarray, rows: int, same_ratio: float) -> None:
        self._identities, self._pairs, self._ratio = _identities(labels), rows // 2, same_ratio
        self._pairable = np.flatnonzero(self._identities[2] > 1)

    def draw(self, number: int, draws: np.ndarray) -> Batch:
        same = _same_before(number + 1, self._pairs, self._ratio) - _same_before(number, self._pairs, self._ratio)
        table = np.empty((2, len(draws)), np.int64)
        _draw_pairs(*self._identities, self._pairable, same, draws, table)
        return Batch(table[0], table[1])


@kernel
def _draw_pairs(
    images: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    pairable: np.ndarray,
    same: int,
    draws: np.ndarray,
    table: np.ndarray,
) -> None:
    """Exactly `same` of the pairs are same, at random places."""
    for row in range(0, len(draws), 2):
        first, second = draws[row], draws[row + 1]
        if first[2] * ((len(draws) - row) // 2) < same:
            same -= 1
            a = b = pairable[int(first[0] * len(pairable))]
        else:
            a = int(first[0] * len(sizes))
            b = (a + 1 + int(second[0] * (len(sizes) - 1))) % len(sizes)
        i = int(first[1] * sizes[a])
        j = (i + 1 + int(second[1] * (sizes[b] - (a == b)))) % sizes[b]
        table[0, row], table[0, row + 1] = images[starts[a] + i], images[starts[b] + j]
        table[1, row], table[1, row + 1] = a, b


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
