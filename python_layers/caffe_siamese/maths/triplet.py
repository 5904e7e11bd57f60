"""The triplet loss (Schroff, Kalenichenko and Philbin 2015), mined within a batch.

No triplet is ever listed. Each is a sum of two distances, so it is enough to count how many use each pair.
"""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel
from caffe_siamese.maths.labels import same_identity
from caffe_siamese.maths.pair_table import PairTable

MININGS = ("all", "semi-hard", "batch-hard")
_SEMI_HARD, _BATCH_HARD = MININGS.index("semi-hard"), MININGS.index("batch-hard")


def triplet_loss(table: PairTable, margin: float, mining: str) -> float:
    """The mean cost of the mined triplets that cost anything. It leaves its slopes in the `table`.

    An anchor a, a positive p of its identity and a negative n cost max(d(a, p) - d(a, n) + margin, 0).

    all         every triplet
    semi-hard   those whose negative is farther than their positive
    batch-hard  for each anchor, its farthest positive and its nearest negative (Hermans, Beyer and Leibe 2017)
    """
    cost, triplets = _score(table.values, table.labels, np.float32(margin), MININGS.index(mining))
    weight = 1 / max(triplets, 1)
    table.join_ends()
    table.set_weights(weight, weight)
    return cost * weight


@kernel
def _score(table: np.ndarray, labels: np.ndarray, margin: np.float32, mining: int) -> tuple[float, int]:
    """Turn squared distances into slopes. Returns the total cost, and the number of triplets that have one."""
    cost, triplets = 0.0, 0
    positives, negatives = np.empty(len(table), np.int64), np.empty(len(table), np.int64)
    uses = np.empty(len(table), np.float32)  # by triplets of this anchor; counted below 0 for a negative
    for anchor in range(len(table)):
        line = table[anchor]
        for j in range(line.size):
            line[j], uses[j] = np.sqrt(line[j]), 0
        count, rivals = _find_candidates(line, labels, anchor, margin, positives, negatives)
        if rivals and mining == _BATCH_HARD:
            found = _count_hardest(line, positives[:count], negatives[:rivals], uses)
        elif rivals:
            found = _count_all(line, positives[:count], negatives[:rivals], margin, mining == _SEMI_HARD, uses)
        else:
            found = 0
        triplets += found
        cost += found * np.float64(margin)
        for j in range(line.size):
            cost += np.float64(uses[j]) * line[j]
            line[j] = uses[j] / (line[j] + line[j]) if line[j] > 0 else np.float32(0)
    return cost, triplets


@inlined
def _find_candidates(
    distances: np.ndarray,
    labels: np.ndarray,
    anchor: int,
    margin: np.float32,
    positives: np.ndarray,
    negatives: np.ndarray,
) -> tuple[int, int]:
    """List the anchor's `positives`, and the `negatives` that are near enough to cost anything. Returns how many."""
    label, count, rivals, reach = labels[anchor], 0, 0, np.float32(-1)
    for j in range(distances.size):
        if same_identity(label, labels[j]) and j != anchor:
            positives[count], reach = j, max(reach, distances[j] + margin)
            count += 1
    for j in range(distances.size):
        negatives[rivals] = j  # kept only if it is counted; a branch here would be mispredicted half the time
        rivals += (distances[j] < reach) & ~same_identity(label, labels[j])
    return count, rivals


@inlined
def _count_hardest(distances: np.ndarray, positives: np.ndarray, negatives: np.ndarray, uses: np.ndarray) -> int:
    uses[positives[distances[positives].argmax()]] = 1
    uses[negatives[distances[negatives].argmin()]] = -1
    return 1


@inlined
def _count_all(
    distances: np.ndarray,
    positives: np.ndarray,
    negatives: np.ndarray,
    margin: np.float32,
    semi_hard: bool,
    uses: np.ndarray,
) -> int:
    """With the positives in order of distance, those that make a triplet with one negative lie side by side."""
    positives = positives[np.argsort(distances[positives])]
    ordered = distances[positives]
    reaches = ordered + margin
    changes = np.zeros(len(positives) + 1, np.int64)  # in the number of triplets, from each positive to the next
    triplets = 0
    for negative in negatives:
        distance = distances[negative]
        first = _count_below(reaches, distance, True)
        stop = max(_count_below(ordered, distance, False), first) if semi_hard else len(positives)
        changes[first] += 1
        changes[stop] -= 1
        uses[negative] = first - stop
        triplets += stop - first
    uses[positives] = changes[:-1].cumsum()
    return triplets


@inlined
def _count_below(ordered: np.ndarray, value: np.float32, or_equal: bool) -> int:
    """`np.searchsorted`, with no branch that depends on the values."""
    start, length = 0, len(ordered)
    while length > 1:
        half = length // 2
        middle = ordered[start + half - 1]
        start += half * (middle <= value if or_equal else middle < value)
        length -= half
    return start + (ordered[start] <= value if or_equal else ordered[start] < value)
