"""Watching a training run: what each step did, and when there is no point in going on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import is_ours
from caffe_siamese_tools.training.crew import Crew

PATIENCE = 50  # steps in a row
COLLAPSED = 1e-4  # a mean distance between different identities


class Reading(NamedTuple):
    """A distance is NaN if there was no such pair."""

    loss: float
    same: float
    different: float


class Gauge:
    """Reads the last step's loss and mean distances off a net, over all workers."""

    def __init__(self, net: Any, definition: Any, crew: Crew) -> None:
        self._crew = crew
        self._losses = [(net.blobs[name], weight) for name, weight in net.blob_loss_weights.items() if weight]
        self._means, self._pairs = [], []
        for layer in definition.layer:
            if is_ours(layer, "AllPairsContrastiveLoss") and len(layer.top) > 2:
                self._means = [net.blobs[name] for name in layer.top[1:3]]
            elif (layer.type == "ContrastiveLoss" or is_ours(layer, "ContrastiveLoss")) and len(layer.bottom) == 3:
                self._pairs = [net.blobs[name] for name in layer.bottom]
        if not self._means and not self._pairs:
            raise InputError("train.prototxt has no pair loss to watch; train such a net with 'caffe train'")

    def read(self) -> Reading:
        loss = sum(weight * float(blob.data.sum()) for blob, weight in self._losses)
        if self._means:
            sums, counts = [blob.data.item() for blob in self._means], [1, 1]
        else:
            a, b, sim = (blob.data.reshape(len(blob.data), -1) for blob in self._pairs)
            kinds = 1 - sim.ravel().astype(int)
            with np.errstate(all="ignore"):
                sums = np.bincount(kinds, np.linalg.norm(a - b, axis=1), 2).tolist()
            counts = np.bincount(kinds, minlength=2).tolist()
        total = self._crew.gather(np.array([[loss, *sums, 1, *counts]]))[0].sum(axis=0).tolist()
        return Reading(*(value / count if count else np.nan for value, count in zip(total[:3], total[3:])))


class Health:
    def __init__(self, last_step: int) -> None:
        self._patience = min(PATIENCE, last_step)
        self._collapsed = self._without_same = 0

    def check(self, reading: Reading, step: int) -> None:
        if not np.isfinite(reading.loss):
            raise InputError(f"training diverged at step {step}: the loss is {reading.loss}; lower --learning-rate")
        self._collapsed = self._collapsed + 1 if reading.different < COLLAPSED else 0
        self._without_same = self._without_same + 1 if np.isnan(reading.same) else 0
        if self._collapsed >= PATIENCE:
            raise collapse(step)
        if self._without_same >= self._patience:
            raise InputError(f"the last {self._patience} batches held no same pair; raise --same-ratio or --batch-size")


def collapse(step: int) -> InputError:
    return InputError(
        f"the embeddings collapsed by step {step}: different identities lie at one point; "
        "lower --learning-rate, raise --margin, or check that the images differ"
    )
