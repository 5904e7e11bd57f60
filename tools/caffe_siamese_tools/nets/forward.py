"""Running images through a deploy net."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.maths.normalize import unit_rows

BATCH_VALUES = 2**15  # of the input; a batch this small keeps the maps in the CPU's cache
GPU_BATCH = 32


class DeployNet:
    """A `caffe.Net` with one input, and what it takes to get embeddings from it."""

    def __init__(self, net: Any, preprocessing: Preprocessing, feature: str, normalize: bool, on_gpu: bool) -> None:
        self.net, self._preprocessing, self._feature, self._normalize = net, preprocessing, feature, normalize
        self.batch_size = GPU_BATCH if on_gpu else max(1, BATCH_VALUES // int(np.prod(preprocessing.shape)))
        self._on_gpu = on_gpu
        self.width = net.blobs[feature].data[0].size

    def embed(self, take: Callable[[np.ndarray], np.ndarray], items: np.ndarray) -> np.ndarray:
        """The embeddings, as they are compared, of the `items` whose loaded pixels `take` gives."""
        blobs = self.net.blobs
        source, feature = blobs[self.net.inputs[0]], blobs[self._feature]
        embeddings = np.empty((len(items), self.width), np.float32)
        for start in range(0, len(items), self.batch_size):
            part = items[start : start + self.batch_size]
            pixels = take(part)
            # For a single row, stock Caffe's InnerProduct ignores `transpose` on a GPU. So a lone image goes in twice.
            if self._on_gpu and len(part) == 1:
                pixels = np.concatenate([pixels, pixels])
            source.reshape(len(pixels), *self._preprocessing.shape)
            self._preprocessing.fill(source.data, pixels)
            self.net.forward()
            rows = feature.data.reshape(len(pixels), -1)[: len(part)]
            embeddings[start : start + len(part)] = unit_rows(rows) if self._normalize else rows
        return embeddings
