"""What the contrastive losses share: their options, a scalar top and a check on its weight."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, Layer
from caffe_siamese.maths.pair_cost import LEGACY, LINEAR, SQUARED, pack_rule
from caffe_siamese.options import FLAG, number, option

MAGNITUDE = number(0, 1e12)  # beyond that a batch's squares overflow float32, and the features would get the blame


@dataclass(frozen=True)
class LossOptions:
    margin: float = option(MAGNITUDE, 1.0)
    positive_margin: float = option(MAGNITUDE, 0.0)
    legacy_version: bool = option(FLAG, False)
    linear: bool = option(FLAG, False)
    watch_only: bool = option(FLAG, False)

    def __post_init__(self) -> None:
        if self.linear and self.legacy_version:
            raise InputError("found both linear and legacy_version, wanted at most one")


class PairLoss(Layer):
    """Subclasses call `check_weight` in a forward while `weight_unproven`, and clear that in a weighted backward."""

    Options: ClassVar[type] = LossOptions

    def start(self, bottom: Blobs, top: Blobs) -> None:
        options = self.options
        form = LINEAR if options.linear else LEGACY if options.legacy_version else SQUARED
        self.rule = pack_rule(form, options.margin, options.positive_margin)
        self.weight_unproven = self.training
        self._has_run = False
        for index in range(len(top)):
            top[index].reshape()

    def check_weight(self, top: Blobs) -> None:
        """Stop a training run in which nothing would learn from this loss.

        Caffe keeps the weight in the top's diff. If another layer reads the top, the weight arrives only
        with the first backward, so a zero proves nothing until the second forward.
        """
        weight = top[0].diff.item()
        if weight and self.options.watch_only:
            raise InputError(f"found watch_only with loss_weight {weight:g}, wanted one or the other")
        if weight or self.options.watch_only:
            self.weight_unproven = False
        elif self._has_run:
            raise InputError(
                "the loss is never back-propagated: found no loss_weight, which a Python layer does not get by "
                'default; wanted "loss_weight: 1" in the layer, or the option "watch_only": true to only log it'
            )
        self._has_run = True
