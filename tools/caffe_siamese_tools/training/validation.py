"""Measuring a net in training on the validation data."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.holdout import MOST_HELD_IMAGES, hold_out
from caffe_siamese.data.selection import Selection
from caffe_siamese.workers import WorkerGroup
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.run.card import ModelCard


class Validation:
    """Checks during training use a `sample` of the data, if the `whole` is large."""

    def __init__(self, data: Selection, card: ModelCard, workers: WorkerGroup, on_gpu: bool) -> None:
        self.whole = self.sample = data.dataset
        if len(self.whole) > 2 * MOST_HELD_IMAGES:
            self.sample = hold_out(self.whole, 0.5).validation
        self._cache, self._card, self._workers, self._on_gpu = data.cache, card, workers, on_gpu

    def embed(self, net: Any, part: Dataset) -> np.ndarray:
        """The embeddings of `whole` or of `sample`. The workers share the work, and each gets all."""
        deployed = DeployNet(net, self._card.preprocessing, self._card.feature, self._card.normalize, self._on_gpu)
        rows = deployed.embed(self._cache.take, part.items[self._workers.share(len(part))])
        return self._workers.gather(rows)[0]
