"""The stand-in for Scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

from caffe_siamese.layers.base import Blobs, reports_errors
from caffe_siamese.options import integer, option
from caffe_siamese.stand_ins.base import StandIn, StandInOptions


@dataclass(frozen=True)
class ScaleOptions(StandInOptions):
    channels: int = option(integer(1), 1)


@reports_errors
class Scale(StandIn):
    """Holds a factor and a bias for each channel, and puts them out as two rows. `Activation` applies them."""

    Options = ScaleOptions
    bottoms = ("",)
    tops = ("factors",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self.add_native_parameters(self.options.channels)
        top[0].reshape(2, self.options.channels)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for row, parameter in zip(top[0].data, self.parameters):  # without a bias, the second row stays zero
            row[...] = parameter.data

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for index, row in enumerate(top[0].diff):
            if (diff := self.diff_of(index)) is not None:
                diff += row
