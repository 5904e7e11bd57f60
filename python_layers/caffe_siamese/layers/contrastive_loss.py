"""The `ContrastiveLoss` layer."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, as_rows, check_one_per_row, count_rows, reports_errors, shape_of
from caffe_siamese.layers.contrastive_options import ContrastiveOptions
from caffe_siamese.layers.loss import Loss
from caffe_siamese.layers.same_pairs import PairCheck
from caffe_siamese.maths.contrastive import total_cost, write_gradients
from caffe_siamese.maths.jit import over_rows
from caffe_siamese.maths.labels import check_labels, flag_same


@reports_errors
class ContrastiveLoss(Loss):
    """Stands in for Caffe's layer of this name (Hadsell, Chopra and LeCun 2006).

    With d = |a - b| over N pairs, and y = 1 for "same":

        loss = 1/(2N) · Σ y · d² + (1 - y) · max(margin - d, 0)²

    a and b have N rows of any shape; sim, or each of two identity labels, has N values.
    """

    Options = ContrastiveOptions
    bottoms = ("a, b, sim", "a, b, label_a, label_b")
    tops = ("loss",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self._same_pairs = PairCheck(self.learns)
        self._has_labels = len(bottom) == 4
        # A net keeps its blobs for life, and looking them up again would cost a fifth of a small batch.
        self._a, self._b, self._sim, self._loss = bottom[0], bottom[1], bottom[2], top[0]
        self._adopt(tuple(shape_of(bottom[index]) for index in range(len(bottom))))

    def _adopt(self, shapes: tuple[tuple[int, ...], ...]) -> None:
        """Check new bottom shapes."""
        a, b, *flags = shapes
        pairs = count_rows("a", a)
        if count_rows("b", b) != pairs or math.prod(a) != math.prod(b):
            raise InputError(f"a has shape {a} and b has {b}, wanted as many rows and as many values in each")
        for name, shape in zip(("label_a", "label_b") if self._has_labels else ("sim",), flags):
            check_one_per_row(name, shape, pairs)
        self._shapes = shapes
        self._needs_flattening = (len(a), len(b), len(flags[0])) != (2, 2, 1)
        self._slopes = np.zeros(pairs, np.float32)
        self._total_cost = over_rows(total_cost, pairs, math.prod(a))
        self._write_gradients = over_rows(write_gradients, pairs, math.prod(a))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """The top never changes, and `forward` sees new bottoms: an array tells its shape sooner than a blob."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        a, b, sim = self._a.data, self._b.data, self._sim.data
        shapes: tuple[tuple[int, ...], ...] = (a.shape, b.shape, sim.shape)
        if self._has_labels:
            label_b = bottom[3].data
            shapes += (label_b.shape,)
        if shapes != self._shapes:
            self._adopt(shapes)
        if self._needs_flattening:
            a, b, sim = as_rows(a), as_rows(b), sim.ravel()
        if self._has_labels:
            check_labels(sim)
            check_labels(label_b.ravel())
            sim = flag_same(sim, label_b.ravel(), np.empty_like(sim))
        total = self._total_cost(a, b, sim, self.options.rule, self._slopes)
        if math.isnan(total):
            _check_flags(sim)
            self.refuse_in_training(a, b)
        if self._same_pairs.watching:
            self._same_pairs.see(len(sim), bool(sim.any()))
        self._loss.data[()] = total / (2 * len(sim))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        weight = self._loss.diff.item()
        a, b, slopes = self._a.data, self._b.data, self._slopes
        a_diff = self._a.diff if propagate_down[0] else np.empty_like(a)
        b_diff = self._b.diff if propagate_down[1] else np.empty_like(b)
        if self._needs_flattening:
            a, b, a_diff, b_diff = map(as_rows, (a, b, a_diff, b_diff))
        self._write_gradients(a, b, slopes, weight / len(slopes), a_diff, b_diff)
        if propagate_down[2]:
            self._sim.diff.fill(0.0)
        if self._has_labels and propagate_down[3]:
            bottom[3].diff.fill(0)


def _check_flags(sim: np.ndarray) -> None:
    wrong = np.flatnonzero((sim != 0) & (sim != 1))
    if wrong.size:
        raise InputError(
            f"sim is {sim[wrong[0]]:g} in row {wrong[0]}, wanted 0 (different) or 1 (same); "
            "give identity labels as two bottoms, or put Identity2Verify in front"
        )
