"""The layers at the two ends of a stretch of stand-ins, which move the channels."""

from __future__ import annotations

from typing import Sequence

from caffe_siamese.layers.base import Blobs, reports_errors
from caffe_siamese.maths.maps.memory import transpose
from caffe_siamese.stand_ins.base import StandIn, maps_shape


class _Transposing(StandIn):
    """Each image is a table of `rows` x `columns`."""

    rows: int
    columns: int

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        transpose(bottom[0].data, self.rows, self.columns, top[0].data)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            transpose(top[0].diff, self.columns, self.rows, bottom[0].diff)


@reports_errors
class ChannelsLast(_Transposing):
    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        images, channels, height, width = maps_shape(bottom[0])
        self.rows, self.columns = channels, height * width
        top[0].reshape(images, height, width, channels)


@reports_errors
class ChannelsFirst(_Transposing):
    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        images, height, width, channels = maps_shape(bottom[0])
        self.rows, self.columns = height * width, channels
        top[0].reshape(images, channels, height, width)
