"""The `SupConLoss` layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from caffe_siamese.layers.base import reports_errors
from caffe_siamese.layers.batch_loss import BatchLoss
from caffe_siamese.layers.loss import LossOptions
from caffe_siamese.maths.pair_table import PairTable
from caffe_siamese.maths.supcon import supcon_loss
from caffe_siamese.options import number, option


@dataclass(frozen=True)
class SupConOptions(LossOptions):
    temperature: float = option(number(1e-4, 1e12), 0.1)


@reports_errors
class SupConLoss(BatchLoss):
    """A softmax over each row's pairs; `maths.supcon` has the formula."""

    Options = SupConOptions

    def score(self, table: PairTable) -> Sequence[float]:
        return [supcon_loss(table, self.options.temperature)]
