"""The `ArcFaceLoss` layer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blobs, as_rows, check_one_per_row, count_rows, reports_errors, shape_of
from caffe_siamese.layers.loss import Loss, LossOptions
from caffe_siamese.maths.arcface import Margins, MarginSoftmax
from caffe_siamese.maths.labels import LABEL_LIMIT, check_labels
from caffe_siamese.maths.normalize import unit_rows
from caffe_siamese.options import FLAG, integer, number, option

MAX_VALUES = 2**31 - 1  # Caffe's limit for a blob, and ours for the table of rows by centres
FRESH_SPREAD = 0.01  # short centres turn quickly in the first steps


@dataclass(frozen=True)
class ArcFaceOptions(LossOptions):
    identities: int | None = option(integer(1, LABEL_LIMIT), None)
    scale: float = option(number(0.001, 10_000), 64.0)
    angular_margin: float = option(number(0, round(math.pi / 2, 2)), 0.5)
    cosine_margin: float = option(number(0, 2), 0.0)
    strangers: bool = option(FLAG, False)
    imprint: bool = option(FLAG, False)
    seed: int = option(integer(0), 0)


@reports_errors
class ArcFaceLoss(Loss):
    """A softmax with margins over one learnt centre for each identity; `maths.arcface` has the formula.

    With `strangers`, a label from `identities` up marks a row that has no centre, such as a forgery. For this one
    batch the row is an identity, and its own centre: it is pushed away from all centres, and all rows from it.

    With `imprint`, centres start at zero, which has no direction and no gradient, until their first rows arrive.
    """

    Options = ArcFaceOptions
    bottoms = ("features, labels",)
    tops = ("loss",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        options = self.options
        if options.identities is None or options.identities + options.strangers < 2:
            raise InputError(f"option 'identities' is {options.identities or 'missing'}, wanted 2 or more")
        self._margins = Margins(options.scale, options.angular_margin, options.cosine_margin)
        shape = options.identities, bottom[0].count // count_rows("features", shape_of(bottom[0]))
        _check_size(*shape, "values")
        if not len(self.blobs):  # the prototxt may hold them
            self.blobs.add_blob(*shape)
            if not options.imprint:
                np.random.default_rng(options.seed).standard_normal(dtype=np.float32, out=self.blobs[0].data)
                self.blobs[0].data[...] *= FRESH_SPREAD

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        rows = count_rows("features", shape_of(bottom[0]))
        check_one_per_row("labels", shape_of(bottom[1]), rows)
        _check_size(self.options.identities, rows, "rows")
        found, wanted = shape_of(self.blobs[0]), (self.options.identities, bottom[0].count // rows)
        if found != wanted:
            raise InputError(f"found centres of shape {found}, but these identities and features want {wanted}")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        rows, classes = as_rows(bottom[0].data), self._classes(bottom[1].data.ravel())
        self._is_stranger = classes >= self.options.identities
        if self.options.imprint and self.training:
            self._imprint(rows[~self._is_stranger], classes[~self._is_stranger])
        self._strangers, self._batch = rows[:0].copy(), len(rows)
        if self.options.strangers:  # every worker's, so that the loss does not depend on their number
            self._strangers, self._own_strangers = self.workers.gather(rows[self._is_stranger])
            self._batch = int(self.workers.gather(np.array([len(rows)]))[0].sum())
            classes[self._is_stranger] = self.options.identities + np.arange(len(self._strangers))[self._own_strangers]
        self._softmax: MarginSoftmax | None = None  # frees the last batch's table before the next is made
        self._softmax = MarginSoftmax(rows, classes, self._centres(), self._margins, self._is_stranger)
        if np.isnan(self._softmax.loss):
            self.refuse_in_training(rows, self._centres())
        top[0].data[()] = self._softmax.loss

    def _classes(self, labels: np.ndarray) -> np.ndarray:
        check_labels(labels)
        classes, identities = labels.astype(np.int64), self.options.identities
        is_wrong = (classes != labels) | (classes < 0) | (classes >= (np.inf if self.options.strangers else identities))
        if is_wrong.any():
            row = is_wrong.argmax()
            raise InputError(
                f"label {labels[row]:.9g} in row {row}, wanted a whole number from 0 to {identities - 1}; number the "
                "identities from 0 and give their count as 'identities', or set 'strangers' for rows that have none"
            )
        return classes

    def _imprint(self, rows: np.ndarray, classes: np.ndarray) -> None:
        """Give each identity that is seen for the first time the mean direction of its rows, over all workers."""
        centres = self.blobs[0].data
        is_new = ~centres[classes].any(axis=1)
        rows, classes = (self.workers.gather(array[is_new])[0] for array in (rows, classes))
        np.add.at(centres, classes, unit_rows(rows))
        centres[classes] = unit_rows(centres[classes])

    def _centres(self) -> np.ndarray:
        learnt = self.blobs[0].data
        return np.concatenate([learnt, self._strangers]) if len(self._strangers) else learnt

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[1]:
            bottom[1].diff.fill(0)
        if self._softmax is None:
            return
        weight, centres, learnt_diff = top[0].diff.item(), self._centres(), self.blobs[0].diff
        # A parameter's diff is added to, as Caffe sums it over `iter_size` and over the layers that share it.
        centre_diff = np.zeros_like(centres) if len(self._strangers) else learnt_diff
        self._softmax.add_centre_gradient(centres, weight, centre_diff)
        if len(self._strangers):
            learnt_diff += centre_diff[: len(learnt_diff)]
        if propagate_down[0]:
            diff = as_rows(bottom[0].diff)
            diff.fill(0)
            if len(self._strangers):
                diff[self._is_stranger] = self._as_centres(centre_diff[len(learnt_diff) :], len(diff) / self._batch)
            self._softmax.add_row_gradient(centres, weight, diff)

    def _as_centres(self, diffs: np.ndarray, share: float) -> np.ndarray:
        """What this worker's strangers get from the rows of all workers. Its gradients will count by its `share`."""
        self.workers.average([diffs], share)
        return diffs[self._own_strangers] / np.float32(share)


def _check_size(identities: int, count: int, what: str) -> None:
    if identities * count > MAX_VALUES:
        raise InputError(f"found {identities:,} identities by {count:,} {what}, wanted at most {MAX_VALUES:,} in all")
