"""The supervised contrastive loss (Khosla and others 2020): each row picks out its own identity from the batch."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.labels import same_identity
from caffe_siamese.maths.pair_table import DIFFERENT, PairTable
from caffe_siamese.maths.softmax import NEVER, largest_of, unless_negligible


def supcon_loss(table: PairTable, temperature: float) -> float:
    """The mean cost of the anchors: the rows that have a same pair. It leaves its slopes in the `table`.

    An anchor gives each other row the logit -d² / (2 · temperature). Its cost is the mean of -log softmax over the
    rows of its identity. For rows of unit length that logit is cosine / temperature, less a constant.
    """
    if not table.pairs[DIFFERENT]:  # there is nothing to tell apart
        return 0.0
    sharpness = np.float32(0.5 / temperature)
    positives, positive_logits = np.empty(len(table.values), np.int64), np.empty(len(table.values))
    _to_logits(table.values, table.labels, sharpness, positives, positive_logits)
    np.exp(table.values, out=table.values)
    cost = _to_slopes(table.values, table.labels, positives, positive_logits)
    anchors = max(int(np.count_nonzero(positives)), 1)
    table.join_ends()
    weight = float(sharpness) / anchors
    table.set_weights(weight, weight)
    return cost / anchors


@kernel
def _to_logits(
    table: np.ndarray, labels: np.ndarray, sharpness: np.float32, positives: np.ndarray, positive_logits: np.ndarray
) -> None:
    """Also give each row its number of `positives`, and the sum of their logits."""
    for i in range(len(table)):
        line, label = table[i], labels[i]
        for j in range(line.size):
            line[j] *= -sharpness
        line[i] = NEVER
        largest = line[i] = largest_of(line)  # so the row itself adds nothing to the total
        count, total = 0, np.float32(0)
        for j in range(line.size):
            same, logit = same_identity(label, labels[j]), line[j] - largest
            count += same
            total += logit * np.float32(same)
            line[j] = unless_negligible(logit)
        line[i], positives[i], positive_logits[i] = NEVER, count - 1, total


@kernel
def _to_slopes(table: np.ndarray, labels: np.ndarray, positives: np.ndarray, positive_logits: np.ndarray) -> float:
    """The `table` holds the logits' exponentials. Returns the anchors' total cost."""
    cost = 0.0
    for i in range(len(table)):
        line, label = table[i], labels[i]
        if not positives[i]:
            line[:] = 0
            continue
        total = np.float32(0)
        for j in range(line.size):
            total += line[j]
        cost += np.log(total) - positive_logits[i] / positives[i]
        wanted_share, inverse = np.float32(1 / positives[i]), np.float32(1) / total
        for j in range(line.size):
            line[j] = (wanted_share if same_identity(label, labels[j]) else np.float32(0)) - line[j] * inverse
        line[i] = 0
    return cost
