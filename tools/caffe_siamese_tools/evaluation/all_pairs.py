"""The curve of all pairs of labelled embeddings, without ever holding all their distances.

Pairs are counted into bins whose edges are quantiles of the same pairs' distances. So no bin holds more
than a sliver of those, however the distances are spread, and that sliver bounds the error of every figure.
Each edge also has a bin of its own, for ties. With up to 65,535 same pairs each is an edge: no error at all.
"""

from __future__ import annotations

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY
from caffe_siamese.maths.jit import kernel
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.distances import Blocks, over_blocks, pair_distances

QUANTILES = 2**15
SAMPLE = 16 * QUANTILES  # the chance that a bin then holds over 1e-4 of the same pairs is about 1e-4
_GRID = 2**13  # even steps as well, so that a threshold can be placed where there are no same pairs
_CELLS = 2**18


def all_pairs_curve(rows: np.ndarray, labels: np.ndarray, threshold: float | None = None) -> Curve:
    """The rates at `threshold` come out exact. Two images that both have NO_IDENTITY are no pair."""
    reach = 2.001 * float(np.linalg.norm(rows - rows.mean(axis=0), axis=1).max()) or 1.0
    sample = np.sort(pair_distances(rows, *same_pairs(labels)))
    quantiles = sample[:: max(1, len(sample) // QUANTILES)]
    below = np.nextafter(quantiles, np.float32(0))
    mark = np.float32(max(threshold or 0, 0))
    marks = [mark, np.nextafter(mark, np.float32(0)), np.inf]
    edges = np.unique(np.concatenate([quantiles, below, np.linspace(0, reach, _GRID), marks]).astype(np.float32))
    # A guide from a distance's cell to the few edges that it can lie between.
    scale = np.float32(min(_CELLS / reach, 1e30))
    guide = np.searchsorted(np.minimum(edges * scale, _CELLS), np.arange(_CELLS + 2)).astype(np.int32)

    def count(blocks: Blocks) -> np.ndarray:
        counts = np.zeros((len(edges), 3), np.int64)  # different pairs, same pairs, and those that are neither
        for start, distances in blocks:
            _count(distances, labels[start:], edges, guide, scale, counts)
        return counts

    counts = np.sum(over_blocks(rows, count, onward=True), axis=0)[:, :2]
    used = counts.any(axis=1)
    lowest = np.append(np.float32(0), np.nextafter(edges[:-1], np.float32(np.inf)))
    return Curve(lowest[used], edges[used], counts[used, 1], counts[used, 0])


def same_pairs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All same pairs or, if there are more than SAMPLE, that many at random."""
    order = np.argsort(labels, kind="stable")[np.count_nonzero(labels == NO_IDENTITY) :]
    later = np.bincount(labels[order]).cumsum()[labels[order]] - np.arange(len(order)) - 1  # partners of each image
    ends = later.cumsum()
    total = int(ends[-1])
    picks = np.arange(total) if total <= SAMPLE else np.sort(np.random.default_rng(0).integers(total, size=SAMPLE))
    first = np.searchsorted(ends, picks, "right")
    return order[first], order[first + ends[first] - picks]


@kernel
def _count(
    distances: np.ndarray,
    labels: np.ndarray,
    edges: np.ndarray,
    guide: np.ndarray,
    scale: np.float32,
    counts: np.ndarray,
) -> None:
    """Count each pair right of the diagonal into the bin of the first edge that is not below its distance."""
    for i in range(len(distances)):
        line, label = distances[i], labels[i]
        column_if_alike = 2 if label == NO_IDENTITY else 1
        for j in range(np.uintp(i + 1), np.uintp(line.size)):
            distance = line[j]
            cell = np.uintp(min(distance * scale, np.float32(_CELLS)))
            low, high = np.intp(guide[cell]), np.intp(guide[cell + np.uintp(1)])
            while high - low > 4:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if edges[middle] < distance else (low, middle)
            for _ in range(4):  # a fixed count, because a mispredicted branch costs more than these steps
                low += edges[np.uintp(low)] < distance
            counts[np.uintp(low), np.uintp(column_if_alike if labels[j] == label else 0)] += 1
