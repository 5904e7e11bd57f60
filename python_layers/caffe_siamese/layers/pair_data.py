"""The `PairData` layer."""

from __future__ import annotations

import caffe
import numpy as np

from caffe_siamese import gpu
from caffe_siamese.data.feed import Feed
from caffe_siamese.data.feed_options import FeedOptions
from caffe_siamese.data.prefetching import Prefetcher
from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blob, Blobs, Layer, reports_errors
from caffe_siamese.system import count_cores

_PLACE_VALUES = 2 ** np.arange(48)  # of the bits of the batch number


@reports_errors
class PairData(Layer):
    """Feeds images with their identities, or pairs with their sim.

    A snapshot keeps only parameters, so the number of the next TRAIN batch is kept in one. It is written
    as signs, a bit each, which weight decay does not change if the net lacks `param { lr_mult: 0 }`.
    """

    Options = FeedOptions
    bottoms = ("",)
    tops = ("data, label or sim", "data, sim, label")

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self.feed = feed = Feed(self.options, self.training, caffe.solver_rank(), self.workers)
        self._gives_sim = feed.batches == "halves"
        if len(top) == 3 and not (self._gives_sim and feed.has_identities):
            raise InputError("found 3 tops, wanted 2: only halves of labelled images give both sim and label")
        top[0].reshape(feed.count, *feed.options.shape)
        top[len(top) - 1].reshape(feed.count)
        if self._gives_sim:
            top[1].reshape(feed.count // 2)
        # A TEST layer has the parameter too, as Caffe shares those of layers named alike. It leaves it alone.
        if self.options.resumable:
            self.blobs.add_blob(len(_PLACE_VALUES))
        self._batches_given = 0
        self.prefetcher = Prefetcher(feed.fill, self._cores_for_batches(top[0]))

    def _cores_for_batches(self, images: Blob) -> int:
        """Workers on a CPU share the cores. Those on GPUs leave them idle, and may each be bound to their own."""
        if not self.training:
            return 1
        return count_cores() if gpu.is_on_gpu(images) else count_cores() // self.workers.size

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        labels = self.prefetcher.fill(self._next_number(), top[0])
        if self._gives_sim:
            top[1].data[...] = np.equal(*labels.reshape(2, -1))
        if len(top) == 3 or not self._gives_sim:
            top[len(top) - 1].data[...] = labels

    def _next_number(self) -> int:
        if not (self.training and self.options.resumable):
            self._batches_given += 1
            return self._batches_given - 1
        signs = self.blobs[0].data
        number = int(_PLACE_VALUES[signs > 0].sum())
        signs[...] = np.where((number + 1) & _PLACE_VALUES, 1, -1)
        return number
