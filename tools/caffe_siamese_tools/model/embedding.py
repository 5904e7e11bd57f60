"""Running images through a deploy net."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from caffe_siamese.maths.normalize import unit_rows
from caffe_siamese_tools.run.card import ModelCard

BATCH_VALUES = 2**15  # of the input; a batch this small keeps the maps in the CPU's cache
GPU_BATCH = 32


def batch_size(card: ModelCard, gpu: bool) -> int:
    return GPU_BATCH if gpu else max(1, BATCH_VALUES // int(np.prod(card.preprocessing.shape)))


def embed(
    net: Any, card: ModelCard, take: Callable[[np.ndarray], np.ndarray], images: np.ndarray, gpu: bool = False
) -> np.ndarray:
    """The embeddings, as they are compared, of the numbered `images`, whose pixels `take` loads."""
    shape, blob = card.preprocessing.shape, net.blobs[net.inputs[0]]
    batch = batch_size(card, gpu)
    embeddings = np.empty((len(images), net.blobs[card.feature].data[0].size), np.float32)
    for start in range(0, len(images), batch):
        part = images[start : start + batch]
        blob.reshape(len(part), *shape)
        card.preprocessing.fill(blob.data, take(part))
        net.forward()
        rows = net.blobs[card.feature].data.reshape(len(part), -1)
        embeddings[start : start + batch] = unit_rows(rows) if card.normalize else rows
    return embeddings
