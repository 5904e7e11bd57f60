"""Measuring a net in training on the validation data."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.holdout import MOST_HELD_IMAGES, hold_out
from caffe_siamese.data.selection import Selection
from caffe_siamese.workers import WorkerGroup
from caffe_siamese_tools.nets.fast_inference import FastNet
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.nets.weights import weights_of
from caffe_siamese_tools.run.definition import Definition


class Validation:
    """Checks during training use a `sample` of the data, if the `whole` is large."""

    def __init__(self, data: Selection, definition: Definition, workers: WorkerGroup, on_gpu: bool) -> None:
        self.whole = self.sample = data.dataset
        if len(self.whole) > 2 * MOST_HELD_IMAGES:
            self.sample = hold_out(self.whole, 0.5).validation
        self.take, self._card, self._workers = data.cache.take, definition.card, workers
        self._fast_net = None if on_gpu else FastNet(definition.deploy.parsed, self._card.feature)

    def embed(self, net: Any, part: Dataset) -> np.ndarray:
        """What the deploy `net` makes of `whole` or of `sample`. The workers share the work, and each gets all."""
        if self._fast_net:
            self._fast_net.load(weights_of(net))
            net = self._fast_net.net
        card = self._card
        deployed = DeployNet(net, card.preprocessing, card.feature, card.normalize, on_gpu=not self._fast_net)
        rows = deployed.embed(self.take, part.items[self._workers.share(len(part))])
        return self._workers.gather(rows)[0]
