"""The `Identity2Verify` layer."""

from __future__ import annotations

import math
from typing import Sequence

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, Layer, check_one_per_row, count_rows, reports_errors, shape_of
from caffe_siamese.layers.same_pairs import PairCheck
from caffe_siamese.maths.interleave import rezip, unzip
from caffe_siamese.maths.jit import over_rows
from caffe_siamese.maths.labels import check_labels, flag_same


@reports_errors
class Identity2Verify(Layer):
    """Turns 2N labelled rows into N pairs of adjacent rows, as the DeepID2 forks' layer does.

    The tops are rows 0, 2, 4...; rows 1, 3, 5...; and sim, which is 1 where a pair's labels are the same.
    """

    bottoms = ("features, labels",)
    tops = ("even rows, odd rows, sim",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._features, self._labels = bottom[0], bottom[1]
        self._even, self._odd, self._sim = top[0], top[1], top[2]
        self._shapes: object = None
        self._same_pairs = PairCheck(self.training)  # for the sake of Caffe's own loss, which would not tell

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        features, labels = shapes = shape_of(self._features), shape_of(self._labels)
        if shapes == self._shapes:
            return
        pairs, spare = divmod(count_rows("features", features), 2)
        if spare:
            raise InputError(f"found an odd batch of {features[0]} rows, wanted an even one: adjacent rows form pairs")
        check_one_per_row("labels", labels, features[0])
        self._even.reshape(pairs, *features[1:])
        self._odd.reshape(pairs, *features[1:])
        self._sim.reshape(pairs, *labels[1:])
        self._shapes, self._width = shapes, math.prod(features[1:])
        self._unzip = over_rows(unzip, pairs, pairs * self._width)
        self._rezip = over_rows(rezip, pairs, pairs * self._width)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        labels, rows = self._labels.data.ravel(), self._features.data.ravel()
        check_labels(labels)
        sim = flag_same(labels[::2], labels[1::2], self._sim.data.ravel())
        if self._same_pairs.watching:
            self._same_pairs.see(len(sim), bool(sim.any()))
        if self._unzip(self._width, rows, self._even.data.ravel(), self._odd.data.ravel()):
            self.refuse_in_training(rows)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self._rezip(self._width, self._features.diff.ravel(), self._even.diff.ravel(), self._odd.diff.ravel())
        if propagate_down[1]:
            self._labels.diff.fill(0.0)
