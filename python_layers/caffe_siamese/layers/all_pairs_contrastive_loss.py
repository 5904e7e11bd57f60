"""The `AllPairsContrastiveLoss` layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, as_rows, check_one_per_row, count_rows, shape_of
from caffe_siamese.layers.loss import MAGNITUDE, LossOptions, PairLoss
from caffe_siamese.maths.all_pairs import DIFFERENT, SAME, AllPairs
from caffe_siamese.maths.labels import check_labels
from caffe_siamese.options import option

MAX_ROWS = 32_768  # 5 GB of pairs


@dataclass(frozen=True)
class AllPairsOptions(LossOptions):
    negative_weight: float = option(MAGNITUDE, 1.0)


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

    def shape(self, bottom: Blobs, top: Blobs) -> None:
        rows = count_rows("features", shape_of(bottom[0]))
        check_one_per_row("labels", shape_of(bottom[1]), rows)
        if not 2 <= rows * self.team.size <= MAX_ROWS:
            raise InputError(f"found a batch of {rows * self.team.size}, wanted 2 to {MAX_ROWS} rows")

    def compute(self, bottom: Blobs, top: Blobs) -> None:
        if self.weight_unproven:
            self.check_weight(top)
            if any(top[index].diff.item() for index in range(1, len(top))):
                raise InputError("found a loss_weight on a top that has no gradient, wanted 0 for all but the loss")
        rows, self._own = self.team.gather(as_rows(bottom[0].data))
        labels, _ = self.team.gather(bottom[1].data.ravel())
        check_labels(labels)
        self._pairs: AllPairs | None = None  # frees the last batch's tables before the next are made
        self._pairs = pairs = AllPairs(rows, labels, self.rule, self.options.negative_weight)
        self._batch = len(rows)
        if np.isnan(pairs.loss):
            self.refuse_in_training(rows)
        values = pairs.loss, pairs.mean_distances[SAME], pairs.mean_distances[DIFFERENT], pairs.active_share
        for index in range(len(top)):
            top[index].data[()] = values[index]

    def propagate(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        weight = top[0].diff.item()
        if weight:
            self.weight_unproven = False
        if propagate_down[0] and self._pairs:
            diff = as_rows(bottom[0].diff)
            # Workers' gradients are averaged by their share of the batch, but these are parts of one sum.
            self._pairs.write_gradient(self._own, weight * self._batch / len(diff), diff)
        if propagate_down[1]:
            bottom[1].diff.fill(0)
