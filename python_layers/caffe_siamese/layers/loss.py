"""What every loss layer shares: scalar tops, and checks that something is learnt from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, Layer
from caffe_siamese.options import FLAG, number, option

MAGNITUDE = number(0, 1e12)  # beyond that a batch's squares overflow float32, and the features would get the blame


@dataclass(frozen=True)
class LossOptions:
    watch_only: bool = option(FLAG, False)


class Loss(Layer):
    """The first top is the loss, and any others are scalars for the log.

    A subclass's `forward` begins by calling this one.
    """

    Options: ClassVar[type] = LossOptions

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._weight_checked = not self.training
        self._has_run = False
        self.learns = self.training and not self.options.watch_only
        for index in range(len(top)):
            top[index].reshape()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if not self._weight_checked:
            self._check_weight(top)

    def _check_weight(self, top: Blobs) -> None:
        """Stop a training run in which nothing would learn from this loss.

        Caffe keeps the weight in the top's diff. If another layer reads the top, the weight arrives only
        with the first backward, so a zero proves nothing until the second forward.
        """
        weight = top[0].diff.item()
        if any(top[index].diff.item() for index in range(1, len(top))):
            raise InputError("found a loss_weight on a top that has no gradient, wanted 0 for all but the loss")
        if weight and self.options.watch_only:
            raise InputError(f"found watch_only with loss_weight {weight:g}, wanted one or the other")
        if weight or self.options.watch_only:
            self._weight_checked = True
        elif self._has_run:
            raise InputError(
                "the loss is never back-propagated: found no loss_weight, which a Python layer does not get by "
                'default; wanted "loss_weight: 1" in the layer, or the option "watch_only": true to only log it'
            )
        self._has_run = True
