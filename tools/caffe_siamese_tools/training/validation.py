"""Measuring a net in training on the held-out data."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.data.cache import ImageCache
from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.holdout import MOST_HELD_IMAGES, hold_out
from caffe_siamese_tools.model.embedding import embed
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.recipe import feed_options
from caffe_siamese_tools.training.crew import Crew


class Validation:
    """The data that the test net reads. Checks during training use a `sample` of it, if it is large."""

    def __init__(self, test_net: str, card: ModelCard, crew: Crew, gpu: bool) -> None:
        self.options = feed_options(test_net, "test.prototxt")
        self.whole = self.options.select(training=False)
        self.sample = hold_out(self.whole, 0.5).validation if len(self.whole) > 2 * MOST_HELD_IMAGES else self.whole
        self._cache = ImageCache(self.whole, card.preprocessing, self.options.cache_mb)
        self._card, self._crew, self._gpu = card, crew, gpu

    def embed(self, net: Any, part: Dataset) -> np.ndarray:
        """The embeddings of `whole` or of `sample`. The workers share the work, and each gets all."""
        images = np.searchsorted(self.whole.items, part.items)[self._crew.share(len(part))]
        return self._crew.gather(embed(net, self._card, self._cache.take, images, self._gpu))[0]
