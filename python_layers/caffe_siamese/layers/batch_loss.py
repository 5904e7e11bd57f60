"""What the losses over all pairs of a labelled batch share."""

from __future__ import annotations

from typing import ClassVar, Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, as_rows, check_one_per_row, count_rows, shape_of
from caffe_siamese.layers.loss import Loss
from caffe_siamese.layers.same_pairs import PairCheck
from caffe_siamese.maths.labels import check_labels
from caffe_siamese.maths.pair_table import DIFFERENT, SAME, PairTable

MAX_ROWS = 32_768  # 5 GB of pairs


class BatchLoss(Loss):
    """A subclass fills in `score`. In data-parallel training the pairs span the rows of all workers."""

    bottoms = ("features, labels",)
    tops: ClassVar[Sequence[str]] = ("loss",)
    # A loss that weighs same pairs against different ones learns nothing from a batch without both.
    needs_both_kinds: ClassVar[bool] = True

    def score(self, table: PairTable) -> Sequence[float]:
        """Leave the slopes in the `table`, and return the values of the tops."""
        raise NotImplementedError

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._checks = {SAME: PairCheck(self.learns)}
        if self.needs_both_kinds:
            self._checks[DIFFERENT] = PairCheck(self.learns, "different")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        rows = count_rows("features", shape_of(bottom[0]))
        check_one_per_row("labels", shape_of(bottom[1]), rows)
        fewest = 3 if self.needs_both_kinds else 2
        if not fewest <= rows * self.workers.size <= MAX_ROWS:
            raise InputError(f"found a batch of {rows * self.workers.size}, wanted {fewest} to {MAX_ROWS} rows")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        rows, self._own = self.workers.gather(as_rows(bottom[0].data))
        labels, _ = self.workers.gather(bottom[1].data.ravel())
        check_labels(labels)
        self._table: PairTable | None = None  # frees the last batch's before the next is made
        self._table = table = PairTable(rows, labels)
        self.mean_distances = table.mean_distances  # by kind of pair, for whoever watches the training
        values = self.score(table) if table.is_finite else [np.nan] * len(top)
        if not np.isfinite(values[0]):
            self.refuse_in_training(rows)
        for kind, check in self._checks.items():
            if check.watching:
                check.see(len(rows) * (len(rows) - 1) // 2, table.pairs[kind] > 0)
        for index in range(len(top)):
            top[index].data[()] = values[index]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        weight = top[0].diff.item()
        if propagate_down[0] and self._table:
            diff = as_rows(bottom[0].diff)
            # Workers' gradients are averaged by their share of the batch, but these are parts of one sum.
            self._table.write_gradient(self._own, weight * len(self._table.values) / len(diff), diff)
        if propagate_down[1]:
            bottom[1].diff.fill(0)
