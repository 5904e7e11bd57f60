"""The `TripletLoss` layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import reports_errors
from caffe_siamese.layers.batch_loss import BatchLoss
from caffe_siamese.layers.loss import MAGNITUDE, LossOptions
from caffe_siamese.maths.pair_table import PairTable
from caffe_siamese.maths.triplet import MININGS, triplet_loss
from caffe_siamese.options import choice, option


@dataclass(frozen=True)
class TripletOptions(LossOptions):
    margin: float = option(MAGNITUDE, 0.2)
    mining: str = option(choice(*MININGS), "all")

    def __post_init__(self) -> None:
        if self.mining == "semi-hard" and not self.margin:
            raise InputError("found semi-hard mining with margin 0, which no triplet can meet; wanted a margin above 0")


@reports_errors
class TripletLoss(BatchLoss):
    """Each row is to be nearer to its own identity than to others, by a margin; `maths.triplet` has the formula."""

    Options = TripletOptions

    def score(self, table: PairTable) -> Sequence[float]:
        return [triplet_loss(table, self.options.margin, self.options.mining)]
