"""When `PairData` has its batches prepared by helpers, and by how many."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import numpy as np

from caffe_siamese import gpu
from caffe_siamese.data.helpers import Fill, HelperLost, Helpers

Blob = Any  # Caffe's

TRIAL_BATCHES = 8
LEAST_SECONDS = 5e-4  # a quicker batch is not worth handing over
LEAST_SHARE = 0.05  # of the time that this thread computes in the rest of a step
MOST_HELPERS = 16
MOST_BYTES = 2**30  # in all their slots
PATIENCE_SECONDS = 10.0  # for a helper, besides many times what its batch should take
_STEADY_BATCHES = 100


class Trial:
    """Times some batches that are filled in place, and the steps between. It keeps the least, as first ones warm up."""

    def __init__(self, batches: int) -> None:
        self.batches = self.batches_left = batches
        self.fill_seconds = self._rest_seconds = self._rest_busy_seconds = math.inf
        self._ended = self._busy_at_end = -math.inf

    def run(self, fill: Fill, number: int, blob: Blob) -> np.ndarray:
        images, began = blob.data, time.perf_counter()
        self._rest_seconds = min(self._rest_seconds, began - self._ended)
        self._rest_busy_seconds = min(self._rest_busy_seconds, time.thread_time() - self._busy_at_end)
        labels = fill(number, images)
        self._ended, self._busy_at_end = time.perf_counter(), time.thread_time()
        self.fill_seconds = min(self.fill_seconds, self._ended - began)
        self.batches_left -= 1
        return labels

    def helpers_wanted(self) -> int:
        """Twice as many as could just keep up, since they slow each other down."""
        if self.fill_seconds < max(LEAST_SECONDS, LEAST_SHARE * self._rest_busy_seconds):
            return 0
        return 1 + math.ceil(2 * self.fill_seconds / max(self._rest_seconds, 1e-6))


class Prefetcher:
    """Gives exactly the batches of `fill`. After a trial, it has them prepared ahead if that pays.

    If a helper is lost, or the numbers jump as on a restore, all helpers go and another trial begins.
    """

    def __init__(self, fill: Fill, cores: int) -> None:
        """`cores` are this process's own. With just one, a helper would only add a copy."""
        self._fill, self._cores = fill, cores
        self._trial = Trial(TRIAL_BATCHES if cores > 1 else 0)
        self.helpers: Helpers | None = None
        self._held = ExitStack()

    def fill(self, number: int, blob: Blob) -> np.ndarray:
        """Write the images of batch `number` into a Caffe blob, and return their labels."""
        if self.helpers:
            if number == self.helpers.next_number:
                with suppress(HelperLost):
                    patience = PATIENCE_SECONDS + 50 * self._trial.fill_seconds
                    return self.helpers.take(partial(self._write, blob), patience)
            # Helpers that keep failing are tried ever less often.
            was_steady = self.helpers.next_number - self.helpers.first_number >= _STEADY_BATCHES
            self.close()
            self._trial = Trial(TRIAL_BATCHES if was_steady else 2 * self._trial.batches)
        if not self._trial.batches_left:
            return self._fill(number, blob.data)
        labels = self._trial.run(self._fill, number, blob)
        if not self._trial.batches_left:
            with suppress(HelperLost):
                self._start_helpers(number + 1, blob)
        return labels

    def _start_helpers(self, first: int, blob: Blob) -> None:
        count = min(self._trial.helpers_wanted(), self._cores, MOST_HELPERS, MOST_BYTES // (4 * blob.count))
        if count:
            self.helpers = self._held.enter_context(closing(Helpers(self._fill, tuple(blob.shape), count, first)))
            self._on_gpu = gpu.is_on_gpu(blob)
            if self._on_gpu:
                self._held.enter_context(gpu.pinned(self.helpers.slots))

    def _write(self, blob: Blob, images: np.ndarray) -> None:
        if self._on_gpu:
            gpu.upload(images, blob)
        else:
            blob.data[...] = images

    def close(self) -> None:
        """End the helpers now, and free their memory. Later batches are filled in place."""
        self._held.close()
        self.helpers = None
