"""The stand-in for Pooling."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from caffe_siamese.layers.base import Blobs, as_rows, reports_errors
from caffe_siamese.maths.maps.pooling import max_pool, write_gradient
from caffe_siamese.maths.maps.windows import OUTSIDE, windows_of
from caffe_siamese.stand_ins.base import StandIn, maps_shape, output_size


@reports_errors
class MaxPooling(StandIn):
    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        settings = self.native.pooling_param
        self._windows = windows_of(settings)
        self._round_up = not getattr(settings, "round_mode", 0)  # the 1.0 release has no such field, and always does
        self._shape: tuple[int, ...] = ()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = maps_shape(bottom[0])
        if shape != self._shape:
            size = output_size(self._windows, shape, self._round_up)
            top[0].reshape(shape[0], *size, shape[3])
            self._shape, self._places = shape, self._windows.places((1, *shape[1:]), size)
            inside = self._places[self._places != OUTSIDE]
            self._covers_once = len(inside) == len(np.unique(inside)) == shape[1] * shape[2]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        max_pool(as_rows(bottom[0].data), self._places, self._shape[3], as_rows(top[0].data))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            x, x_diff = as_rows(bottom[0].data), as_rows(bottom[0].diff)
            write_gradient(x, self._places, self._shape[3], self._covers_once, as_rows(top[0].diff), x_diff)
