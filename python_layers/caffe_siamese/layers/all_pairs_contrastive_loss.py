"""The `AllPairsContrastiveLoss` layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from caffe_siamese.layers.base import reports_errors
from caffe_siamese.layers.batch_loss import BatchLoss
from caffe_siamese.layers.contrastive_options import ContrastiveOptions
from caffe_siamese.layers.loss import MAGNITUDE
from caffe_siamese.maths.all_pairs import all_pairs_loss
from caffe_siamese.maths.pair_table import DIFFERENT, SAME, PairTable
from caffe_siamese.options import option


@dataclass(frozen=True)
class AllPairsOptions(ContrastiveOptions):
    negative_weight: float = option(MAGNITUDE, 1.0)


@reports_errors
class AllPairsContrastiveLoss(BatchLoss):
    """`ContrastiveLoss`'s pair cost over every pair of N labelled rows; `maths.all_pairs` has the formula.

    Further tops, for the log: the mean same distance, the mean different distance and the active share.
    """

    Options = AllPairsOptions
    tops = (
        "loss",
        "loss, same distance",
        "loss, same distance, different distance",
        "loss, same distance, different distance, active share",
    )
    needs_both_kinds = False

    def score(self, table: PairTable) -> Sequence[float]:
        loss, active_share = all_pairs_loss(table, self.options.rule, self.options.negative_weight)
        return loss, table.mean_distances[SAME], table.mean_distances[DIFFERENT], active_share
