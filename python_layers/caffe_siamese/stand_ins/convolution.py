"""The stand-in for Convolution."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from caffe_siamese.layers.base import Blobs, reports_errors
from caffe_siamese.maths.maps.channelwise import moments
from caffe_siamese.maths.maps.convolution import method_for
from caffe_siamese.maths.maps.memory import NOTHING, aligned, scratch
from caffe_siamese.maths.maps.windows import windows_of
from caffe_siamese.stand_ins.base import StandIn, maps_shape, output_size


@reports_errors
class Convolution(StandIn):
    """In two dimensions and without dilation; with one group, or with a group and one output for each channel."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        settings = self.native.convolution_param
        self._windows, self._outputs, self._depthwise = windows_of(settings), settings.num_output, settings.group > 1
        self._channels = maps_shape(bottom[0], self._outputs if self._depthwise else None)[3]
        self.add_native_parameters(self._channels, self._windows.kernel)
        self._shape: tuple[int, ...] = ()
        self._fixed, self._slopes = False, NOTHING
        self._arranged: np.ndarray | None = None

    def fix_for_inference(self, slopes: np.ndarray | None) -> None:
        """Keep the weights, as they are now, in the order that the kernels want; and rectify with these `slopes`."""
        self._fixed, self._arranged = True, None
        self._slopes = NOTHING if slopes is None else np.broadcast_to(slopes, self._outputs).astype(np.float32)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = maps_shape(bottom[0], self._channels)
        if shape != self._shape:
            top[0].reshape(shape[0], *output_size(self._windows, shape), self._outputs)
            self._shape, self._method = shape, method_for(shape, self._outputs, self._windows, self._depthwise)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        bias = self.parameters[1].data if len(self.parameters) > 1 else NOTHING
        self._method.forward(bottom[0].data, self._arranged_weights(), bias, self._slopes, top[0].data)

    def _arranged_weights(self) -> np.ndarray:
        shape = self._method.weights_shape
        if self._arranged is not None and self._arranged.shape == shape:
            return self._arranged
        arranged = aligned(*shape) if self._fixed else scratch("weights", *shape)
        self._method.arrange(self.parameters[0].data, arranged)
        if self._fixed:
            self._arranged = arranged
        return arranged

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        y_diff, x_diff = top[0].diff, bottom[0].diff if propagate_down[0] else None
        weights_diff, bias_diff = self.diff_of(0), self.diff_of(1)
        if bias_diff is not None:
            pixels = y_diff.reshape(-1, self._outputs)
            bias_diff += moments(pixels)[0] * len(pixels)
        if x_diff is not None or weights_diff is not None:
            self._method.backward(bottom[0].data, self.parameters[0].data, y_diff, x_diff, weights_diff)
