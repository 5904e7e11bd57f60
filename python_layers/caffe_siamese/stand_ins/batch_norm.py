"""The stand-in for BatchNorm."""

from __future__ import annotations

import numpy as np

from caffe_siamese.layers.base import Blobs, reports_errors
from caffe_siamese.maths.maps.channelwise import moments
from caffe_siamese.stand_ins.base import StandIn, maps_shape


@reports_errors
class BatchNorm(StandIn):
    """Keeps the running statistics, and puts out those to normalise with. `Activation` applies them.

    They have three rows: the mean, one over the spread, and 1 if both are this batch's own, else 0.
    The maps may pass through in place, untouched, which spares the Split that a second reader would bring.
    """

    tops = ("statistics", "maps, statistics")
    works_in_place = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._settings = settings = self.native.batch_norm_param
        self._of_batch = not settings.use_global_stats if settings.HasField("use_global_stats") else self.training
        self._channels = maps_shape(bottom[0])[3]
        self.add_native_parameters(self._channels)
        self._statistics = top[len(top) - 1]
        self._statistics.reshape(3, self._channels)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        # Caffe stores decaying sums, and beside them the same sum of ones.
        means, variances, count = (blob.data for blob in self.parameters)
        if self._of_batch:
            pixels = bottom[0].data.reshape(-1, self._channels)
            mean, variance = moments(pixels)
            unbiased = variance * (len(pixels) / max(len(pixels) - 1, 1))
            for total, new in (means, mean), (variances, unbiased), (count, 1):
                total[...] = self._settings.moving_average_fraction * total + new
        else:
            share = 1 / count[0] if count[0] else 0
            mean, variance = share * means, share * variances
        statistics = self._statistics.data
        statistics[0], statistics[1], statistics[2] = mean, 1 / np.sqrt(variance + self._settings.eps), self._of_batch
