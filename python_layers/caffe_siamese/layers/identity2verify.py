"""The `Identity2Verify` layer."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, Layer, check_one_per_row, count_rows, shape_of
from caffe_siamese.maths.interleave import rezip, unzip
from caffe_siamese.maths.jit import over_rows
from caffe_siamese.maths.labels import check_labels, flag_same


class Identity2Verify(Layer):
    """Turns 2N labelled rows into N pairs of adjacent rows, as the DeepID2 forks' layer does.

    The tops are rows 0, 2, 4...; rows 1, 3, 5...; and sim, which is 1 where a pair's labels are the same.
    """

    bottoms = ("features, labels",)
    tops = ("even rows, odd rows, sim",)

    _shapes: object = None

    def shape(self, bottom: Blobs, top: Blobs) -> None:
        features, labels = shape_of(bottom[0]), shape_of(bottom[1])
        if (features, labels) == self._shapes:
            return
        rows = count_rows("features", features)
        if rows % 2:
            raise InputError(f"found an odd batch of {rows} rows, wanted an even one: adjacent rows form pairs")
        check_one_per_row("labels", labels, rows)
        top[0].reshape(rows // 2, *features[1:])
        top[1].reshape(rows // 2, *features[1:])
        top[2].reshape(rows // 2, *labels[1:])
        self._shapes = features, labels

    def compute(self, bottom: Blobs, top: Blobs) -> None:
        labels = bottom[1].data.ravel()
        check_labels(labels)
        flag_same(labels[::2], labels[1::2], top[2].data.ravel())
        _move(unzip, bottom[0].data, top[0].data, top[1].data)

    def propagate(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            _move(rezip, bottom[0].diff, top[0].diff, top[1].diff)
        if propagate_down[1]:
            bottom[1].diff.fill(0)


def _move(direction: Callable[..., None], rows: np.ndarray, even: np.ndarray, odd: np.ndarray) -> None:
    pairs = len(even)
    over_rows(direction, pairs, rows.size)(even.size // pairs, rows.ravel(), even.ravel(), odd.ravel())
