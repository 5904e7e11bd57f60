"""Figures that need identities: precision@1, MAP@R and one-shot accuracy."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from caffe_siamese.data.bins import Bins
from caffe_siamese.data.dataset import with_own_labels
from caffe_siamese.maths.jit import kernel
from caffe_siamese_tools.evaluation.distances import Blocks, over_blocks, pair_distances

TRIALS = 20_000  # a standard error of at most 0.35 points
_LAST = np.uint32(2**32 - 2)


def ranking(rows: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Precision@1 and MAP@R (Musgrave, Belongie and Lim 2020), each image querying all the others.

    R is the number of other images of the query's identity. Where it is 0 the image is only a distractor.
    Of neighbours equally far, wrong ones come first, so that ties earn nothing.
    """
    labels = with_own_labels(labels)
    relevant = np.bincount(labels)[labels] - 1

    def score(blocks: Blocks) -> np.ndarray:
        totals = np.zeros(2)
        for start, distances in blocks:
            keys, depths = distances.view(np.uint32), relevant[start : start + len(distances)]
            if depth := int(depths.max()):
                _mark_hits(keys, labels, start)
                keys.partition(depth - 1, axis=1)
                _add_scores(np.sort(keys[:, :depth], axis=1), depths, totals)
        return totals

    first, average = np.sum(over_blocks(rows, score), axis=0) / np.count_nonzero(relevant)
    return float(first), float(average)


@kernel
def _mark_hits(keys: np.ndarray, labels: np.ndarray, start: int) -> None:
    """A distance's bits sort as it does, and its sign bit is free: shift it out and put "is a hit" last."""
    for i in range(len(keys)):
        line, label = keys[i], labels[start + i]
        for j in range(line.size):
            line[j] = (line[j] << 1) | (labels[j] == label)
        line[start + i] = _LAST


@kernel
def _add_scores(ranked: np.ndarray, depths: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(ranked)):
        hits, precisions = 0, 0.0
        for rank in range(depths[i]):
            hit = int(ranked[i, rank] & 1)
            hits += hit
            precisions += hit * hits / (rank + 1)
        if depths[i]:
            totals[0] += ranked[i, 0] & 1
            totals[1] += precisions / depths[i]


def one_shot(rows: np.ndarray, labels: np.ndarray, ways: int, groups: Sequence[str]) -> tuple[float, int] | None:
    """How often a query is nearest to the right one of `ways` images, each of another identity, in seeded trials.

    A trial stays within the identities of one group. Returns the accuracy and the ways, which are fewer if no
    group has that many identities; None if no trial is possible. A tie earns its share.
    """
    order, starts, sizes = Bins.of(np.arange(len(labels)), labels)
    group_of = np.unique(groups, return_inverse=True)[1]
    members, group_starts, group_sizes = Bins.of(np.arange(len(group_of)), group_of)  # identities, group after group
    ways = min(ways, int(group_sizes[group_of][sizes > 1].max()))
    if ways < 2:
        return None
    rng = np.random.default_rng(0)
    asked = rng.choice(np.flatnonzero((sizes > 1) & (group_sizes[group_of] >= ways)), TRIALS)
    first = group_starts[group_of[asked]]
    count, own = group_sizes[group_of[asked]], np.argsort(members)[asked] - first
    others = rng.integers(count[:, None] - np.arange(ways - 1)[::-1] - 1)
    _make_distinct(others, count - 1, np.full(len(sizes), -1))
    shown = np.column_stack([asked, members[first[:, None] + (own[:, None] + 1 + others) % count[:, None]]])
    places = rng.integers(sizes[shown])
    queries = order[starts[asked] + (places[:, 0] + rng.integers(1, sizes[asked])) % sizes[asked]]
    distances = pair_distances(rows, queries.repeat(ways), order[starts[shown] + places].ravel()).reshape(-1, ways)
    nearest = distances == distances.min(axis=1, keepdims=True)
    return float((nearest[:, 0] / nearest.sum(axis=1)).mean()), ways


@kernel
def _make_distinct(draws: np.ndarray, counts: np.ndarray, taken_by: np.ndarray) -> None:
    """Floyd's sampling: turn each row, drawn below limits that rise to its count, into a uniform subset."""
    for row in range(len(draws)):
        for k in range(draws.shape[1]):
            if taken_by[draws[row, k]] == row:
                draws[row, k] = counts[row] - draws.shape[1] + k
            taken_by[draws[row, k]] = row
