"""The contrastive loss of every pair in a batch."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import kernel
from caffe_siamese.maths.labels import same_identity
from caffe_siamese.maths.pair_cost import pair_cost
from caffe_siamese.maths.pair_table import DIFFERENT, SAME, PairTable


def all_pairs_loss(table: PairTable, rule: np.ndarray, negative_weight: float) -> tuple[float, float]:
    """The loss, and the share of the pairs that are active. It leaves its slopes in the `table`.

    loss = (mean cost of the active same pairs + negative_weight · mean cost of the active different pairs) / 2

    A different pair is active inside the margin, and a same pair from positive_margin on: at 0, every one is.
    The counts carry no gradient.
    """
    active, costs = np.zeros(2), np.zeros(2)
    _score(table.values, table.labels, rule, active, costs)
    weights = np.array([negative_weight, 1]) / np.maximum(active, 1) / 2
    table.set_weights(*weights)
    return float(weights @ costs), active.sum() / max(table.pairs.sum(), 1)


@kernel
def _score(table: np.ndarray, labels: np.ndarray, rule: np.ndarray, active: np.ndarray, costs: np.ndarray) -> None:
    """Turn squared distances into slopes, and total the `active` pairs and the `costs` of each kind."""
    form, margin, positive_margin, zero = rule[0], rule[1], rule[2], np.float32(0)
    for i in range(len(table)):
        line, label = table[i], labels[i]
        active_different = active_same = 0
        different_costs = same_costs = zero
        for j in range(len(table)):
            same, distance = same_identity(label, labels[j]), np.sqrt(line[j])
            cost, line[j] = pair_cost(line[j], same, form, margin, positive_margin)
            active_different += (cost > 0) & ~same
            active_same += (distance >= positive_margin) & same
            different_costs += cost * np.float32(not same)
            same_costs += cost * np.float32(same)
        active[DIFFERENT] += active_different
        active[SAME] += active_same - (positive_margin == 0)  # the row and itself were counted
        costs[DIFFERENT] += different_costs
        costs[SAME] += same_costs
