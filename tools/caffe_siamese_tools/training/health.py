"""Watching a training run: what each step did, and when there is no point in going on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.batch_loss import BatchLoss
from caffe_siamese.maths.pair_table import DIFFERENT, SAME, PairTable
from caffe_siamese.workers import WorkerGroup
from caffe_siamese_tools.nets.anatomy import loss_layer
from caffe_siamese_tools.nets.parts import Net

PATIENCE = 50  # steps in a row
COLLAPSED = 1e-4  # a mean distance between different identities


class Reading(NamedTuple):
    """A distance is NaN if there was no such pair."""

    loss: float
    same: float
    different: float


class Gauge:
    """Reads the last step's loss and mean distances off a net, over all workers."""

    def __init__(self, net: Any, definition: Net, workers: WorkerGroup) -> None:
        self._workers = workers
        self._losses = [(net.blobs[name], weight) for name, weight in net.blob_loss_weights.items() if weight]
        layer, loss = loss_layer(definition, "the train net")
        self.needs_pairs = not loss.has_centres
        self._layer, self._bottoms = net.layer_dict[layer.name], [net.blobs[name] for name in layer.bottom]
        self._takes_labels = loss.feature_bottoms == 1
        if not self._takes_labels and len(layer.bottom) != 3:
            raise InputError(
                f"the loss {layer.name!r} shows no distances to watch; train such a net with 'caffe train'"
            )

    def _mean_distances(self) -> list[float]:
        """By kind of pair, over the labelled rows of all workers."""
        if isinstance(self._layer, BatchLoss):  # it has measured them already
            return self._layer.mean_distances
        rows, labels = (self._workers.gather(blob.data)[0] for blob in self._bottoms)
        return PairTable(rows.reshape(len(rows), -1), labels.ravel()).mean_distances

    def read(self) -> Reading:
        loss = sum(weight * float(blob.data.sum()) for blob, weight in self._losses)
        if self._takes_labels:
            means = self._mean_distances()
            sums, counts = [means[SAME], means[DIFFERENT]], [1, 1]
        else:
            a, b, sim = (blob.data.reshape(len(blob.data), -1) for blob in self._bottoms)
            kinds = 1 - sim.ravel().astype(int)
            with np.errstate(all="ignore"):
                sums = np.bincount(kinds, np.linalg.norm(a - b, axis=1), 2).tolist()
            counts = np.bincount(kinds, minlength=2).tolist()
        own = np.array([[[loss, *sums], [1, *counts]]])
        totals, total_counts = self._workers.gather(own)[0].sum(axis=0).tolist()
        return Reading(*(total / count if count else np.nan for total, count in zip(totals, total_counts)))


class Health:
    def __init__(self, last_step: int, needs_pairs: bool) -> None:
        self._needs_pairs = needs_pairs
        self._patience = min(PATIENCE, last_step)
        self._collapsed = self._without_same = 0

    def check(self, reading: Reading, step: int) -> None:
        if not np.isfinite(reading.loss):
            raise InputError(f"training diverged at step {step}: the loss is {reading.loss}; lower --learning-rate")
        self._collapsed = self._collapsed + 1 if reading.different < COLLAPSED else 0
        self._without_same = self._without_same + 1 if np.isnan(reading.same) else 0
        if self._collapsed >= PATIENCE:
            raise collapse(step)
        if self._needs_pairs and self._without_same >= self._patience:
            raise InputError(f"the last {self._patience} batches held no same pair; raise --same-ratio or --batch-size")


def collapse(step: int) -> InputError:
    return InputError(
        f"the embeddings collapsed by step {step}: different identities lie at one point; "
        "lower --learning-rate, choose another --loss or a larger margin, or check that the images differ"
    )
