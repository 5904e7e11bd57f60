"""The `AllPairsContrastiveLoss` layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, as_rows, check_one_per_row, count_rows, reports_errors, shape_of
from caffe_siamese.layers.loss import MAGNITUDE, LossOptions, PairLoss
from caffe_siamese.maths.all_pairs import DIFFERENT, SAME, AllPairs
from caffe_siamese.maths.labels import check_labels
from caffe_siamese.options import option

MAX_ROWS = 32_768  # 5 GB of pairs


@dataclass(frozen=True)
class AllPairsOptions(LossOptions):
    negative_weight: float = option(MAGNITUDE, 1.0)


@reports_errors
class AllPairsContrastiveLoss(PairLoss):
    """`ContrastiveLoss`'s pair cost over every pair of N labelled rows; `maths.all_pairs` has the formula.

    Further tops, for the log: the mean same distance, the mean different distance and the active share.
    In data-parallel training the pairs span the rows of all workers.
    """

    Options = AllPairsOptions
    bottoms = ("features, labels",)
    tops = (
        "loss",
        "loss, same distance",
        "loss, same distance, different distance",
        "loss, same distance, different distance, active share",
    )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        rows = count_rows("features", shape_of(bottom[0]))
        check_one_per_row("labels", shape_of(bottom[1]), rows)
        if not 2 <= rows * self.workers.size <= MAX_ROWS:
            raise InputError(f"found a batch of {rows * self.workers.size}, wanted 2 to {MAX_ROWS} rows")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        rows, self._own = self.workers.gather(as_rows(bottom[0].data))
        labels, _ = self.workers.gather(bottom[1].data.ravel())
        check_labels(labels)
        self._pairs: AllPairs | None = None  # frees the last batch's tables before the next are made
        self._pairs = pairs = AllPairs(rows, labels, self.rule, self.options.negative_weight)
        self._batch = len(rows)
        if np.isnan(pairs.loss):
            self.refuse_in_training(rows)
        if self.same_pairs.watching:
            self.same_pairs.see(len(rows) * (len(rows) - 1) // 2, pairs.has_same_pair)
        values = pairs.loss, pairs.mean_distances[SAME], pairs.mean_distances[DIFFERENT], pairs.active_share
        for index in range(len(top)):
            top[index].data[()] = values[index]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        weight = top[0].diff.item()
        if propagate_down[0] and self._pairs:
            diff = as_rows(bottom[0].diff)
            # Workers' gradients are averaged by their share of the batch, but these are parts of one sum.
            self._pairs.write_gradient(self._own, weight * self._batch / len(diff), diff)
        if propagate_down[1]:
            bottom[1].diff.fill(0)
