"""The `L2Normalize` layer."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from caffe_siamese.layers.base import Blobs, Layer, as_rows, count_rows, reports_errors, shape_of
from caffe_siamese.maths.normalize import inverse_norms, write_gradient


@reports_errors
class L2Normalize(Layer):
    """Scales each row, of any shape, to unit length: y = x / |x|. A zero row stays zero."""

    bottoms = ("features",)
    tops = ("unit-length features",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = shape_of(bottom[0])
        count_rows("features", shape)
        top[0].reshape(*shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        rows = as_rows(bottom[0].data)
        self._inverse = inverse_norms(rows)
        if np.isnan(self._inverse.sum()):
            self.refuse_in_training(rows)
        np.multiply(rows, self._inverse, out=as_rows(top[0].data))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            features = bottom[0]
            write_gradient(as_rows(features.data), self._inverse, as_rows(top[0].diff), as_rows(features.diff))
