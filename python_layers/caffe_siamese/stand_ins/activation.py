"""The stand-in for PReLU, and for whatever of BatchNorm, Scale and ReLU comes in a row."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, reports_errors, shape_of
from caffe_siamese.maths.maps.channelwise import Channels, activate, gradient_sums, write_gradient
from caffe_siamese.stand_ins.base import StandIn, maps_shape


@reports_errors
class Activation(StandIn):
    """Applies, in one pass, the statistics of a `BatchNorm`, the factors of a `Scale`, and its own rectifier.

    Each may be absent. The gradient of the maps includes what reaches them through the statistics.
    """

    bottoms = ("maps", "maps, statistics or factors", "maps, statistics, factors")
    works_in_place = True  # but only a plain ReLU, whose result still tells the sign of its input

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._count = count = maps_shape(bottom[0])[3]
        tables = {shape_of(bottom[index]): bottom[index] for index in range(1, len(bottom))}
        self._statistics, self._factors = tables.pop((3, count), None), tables.pop((2, count), None)
        if tables:
            raise InputError(f"found a bottom of shape {next(iter(tables))}, wanted statistics or factors")
        self._fixed_slope = self.native.relu_param.negative_slope if self.native.type == "ReLU" else 1
        if self.native.type == "PReLU":
            self.add_native_parameters(count)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*maps_shape(bottom[0], self._count))

    def _channels(self) -> Channels:
        channels = Channels(*np.empty((4, self._count), np.float32))
        mean, inverse_spread = (0, 1) if self._statistics is None else self._statistics.data[:2]
        factor, bias = (1, 0) if self._factors is None else self._factors.data
        channels.mean[...], channels.gain[...], channels.shift[...] = mean, inverse_spread * factor, bias
        channels.slope[...] = self.parameters[0].data if self.parameters else self._fixed_slope
        return channels

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        activate(bottom[0].data.reshape(-1, self._count), *self._channels(), top[0].data.ravel())

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        x, y_diff, channels = bottom[0].data.reshape(-1, self._count), top[0].diff.ravel(), self._channels()
        is_plain_relu = len(bottom) == 1 and not self.parameters
        shift_diff, gain_diff, slope_diff = (
            np.zeros((3, self._count)) if is_plain_relu else gradient_sums(x, *channels, y_diff)
        )
        _, inverse_spread, of_batch = (0, 1, 0) if self._statistics is None else self._statistics.data
        if self._factors is not None:
            self._factors.diff[...] = gain_diff * inverse_spread, shift_diff
        if (diff := self.diff_of(0)) is not None:
            diff += slope_diff if diff.size > 1 else slope_diff.sum()  # the channels may share one slope
        if propagate_down[0]:
            share = of_batch * channels.gain / len(x)
            through_mean = (share * shift_diff).astype(np.float32)
            through_variance = (share * gain_diff * inverse_spread**2).astype(np.float32)
            write_gradient(x, *channels, y_diff, through_mean, through_variance, bottom[0].diff.ravel())
