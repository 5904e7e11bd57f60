"""Which images make up batch n. A sampler keeps no position: `draw` depends on its arguments alone."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from caffe_siamese.errors import InputError

MOST_LONERS = 0.25  # the share of a batch that one-image identities may take, as they give no same pair


class Batch(NamedTuple):
    images: np.ndarray  # in pair samplers, rows 2k and 2k + 1 are a pair
    labels: np.ndarray


class Sampler(Protocol):
    def draw(self, number: int, rng: np.random.Generator) -> Batch:
        """Batch `number`, given a generator seeded for it."""


class _Identities:
    """The images of each identity, laid end to end."""

    def __init__(self, labels: np.ndarray) -> None:
        self.sizes = np.bincount(labels)
        self.pairable, self.loners = np.flatnonzero(self.sizes > 1), np.flatnonzero(self.sizes == 1)
        self._starts = self.sizes.cumsum() - self.sizes
        self._images = np.argsort(labels, kind="stable")

    def batch(self, labels: np.ndarray, places: np.ndarray) -> Batch:
        return Batch(self._images[self._starts[labels] + places % self.sizes[labels]], labels)


def _below(limits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random whole number below each limit."""
    return (rng.random(len(limits)) * limits).astype(np.int64)


def _same_before(number: int, pairs: int, ratio: float) -> int:
    """How many same pairs the batches before this one hold. Rounding the total keeps the ratio exact."""
    return math.floor(number * pairs * ratio + 0.5)


class Groups:
    """P identities with K different images each. K grows when there are too few identities to fill a batch."""

    def __init__(self, labels: np.ndarray, rows: int, per_identity: int) -> None:
        if not 3 <= rows <= len(labels):
            raise InputError(f"found batch_size {rows}, wanted 3 to {len(labels)}: a group batch repeats no image")
        self._identities = identities = _Identities(labels)
        loners = len(identities.loners)
        self._loners = max(
            int(rows * min(loners / len(labels), MOST_LONERS)),
            rows - (len(labels) - loners),
            len(identities.pairable) == 1,
        )
        self._rows = rows - self._loners
        self._per_identity = min(per_identity, max(rows // 2, 2))

    def draw(self, number: int, rng: np.random.Generator) -> Batch:
        pool = self._identities
        chosen = rng.choice(pool.pairable, min(len(pool.pairable), (self._rows + 1) // 2), replace=False)
        sizes = pool.sizes[chosen]
        counts = np.minimum(sizes, self._per_identity)
        while (short := self._rows - int(counts.sum())) > 0:
            spare = np.flatnonzero(counts < sizes)[:short]
            counts[spare] += np.minimum(sizes[spare] - counts[spare], short // len(spare))
        owner = np.repeat(np.arange(len(chosen)), counts)[: self._rows]
        # Cut an identity's images into as many runs as it gives, from a random start, and take one of each.
        run = np.arange(self._rows) - (counts.cumsum() - counts)[owner]
        size, count = sizes[owner], counts[owner]
        first, end = run * size // count, (run + 1) * size // count
        labels, places = chosen[owner], _below(sizes, rng)[owner] + first + _below(end - first, rng)
        if self._loners:
            loners = rng.choice(pool.loners, self._loners, replace=False)
            labels, places = np.append(labels, loners), np.append(places, np.zeros_like(loners))
        return pool.batch(labels, places)


class RandomPairs:
    """Pairs drawn from identities, each identity as likely as any other."""

    def __init__(self, labels: np.ndarray, rows: int, same_ratio: float) -> None:
        self._identities, self._pairs, self._ratio = _Identities(labels), rows // 2, same_ratio

    def draw(self, number: int, rng: np.random.Generator) -> Batch:
        pool, pairs, total = self._identities, self._pairs, len(self._identities.sizes)
        count = _same_before(number + 1, pairs, self._ratio) - _same_before(number, pairs, self._ratio)
        same = rng.permutation(pairs) < count
        a = np.where(same, rng.choice(pool.pairable, pairs), rng.integers(total, size=pairs))
        b = np.where(same, a, (a + rng.integers(1, total, size=pairs)) % total)
        first = _below(pool.sizes[a], rng)
        second = same * (first + 1) + _below(pool.sizes[b] - same, rng)
        return pool.batch(np.column_stack([a, b]).ravel(), np.column_stack([first, second]).ravel())


class _Passes:
    """Rows of a table, endlessly, each once per pass. With a seed, each pass is in an order of its own."""

    def __init__(self, table: np.ndarray, seed: tuple[int, ...] | None) -> None:
        self._table, self._seed = table, seed
        self._order = lru_cache(maxsize=2)(self._shuffle)

    def _shuffle(self, sweep: int) -> np.ndarray:
        if self._seed is None:
            return np.arange(len(self._table))
        return np.random.default_rng([*self._seed, sweep, 1]).permutation(len(self._table))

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

    def draw(self, number: int, rng: np.random.Generator) -> Batch:
        start, stop = (_same_before(n, self._pairs, self._ratio) for n in (number, number + 1))
        different = self._different.take(number * self._pairs - start, (number + 1) * self._pairs - stop)
        pairs = np.concatenate([self._same.take(start, stop), different])[rng.permutation(self._pairs)]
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

    def draw(self, number: int, rng: np.random.Generator) -> Batch:
        return Batch(*self._passes.take(number * self._blocks, (number + 1) * self._blocks).reshape(-1, 2).T)
