"""A net with its weights and its card, which turns images into embeddings."""

from __future__ import annotations

import time
from typing import Iterator, NamedTuple

import numpy as np

from caffe_siamese.data.dataset import ImageSet
from caffe_siamese.data.fingerprints import FINGERPRINT, fingerprint
from caffe_siamese.errors import InputError
from caffe_siamese.system import progress_bar
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.nets.parts import Net, to_text
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.system.devices import on_device
from caffe_siamese_tools.system.forked import forked_map
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text

_BATCHES = 4  # between two updates of the progress bar, and in one worker's task
_WORTH_SHARING = 1.0  # seconds of work


class Embedded(NamedTuple):
    rows: np.ndarray  # as they are compared: of unit length if the model normalises
    fingerprints: np.ndarray


class Embedder:
    """`definition` is a net with one input. It gets all its `weights`, which came from the file `source`."""

    def __init__(
        self, definition: Net, weights_by_layer: weights.Weights, source: object, card: ModelCard, gpu: int | None
    ) -> None:
        def build() -> DeployNet:
            net = load_net_text(to_text(definition), caffe.TEST)
            weights.load_all(weights_by_layer, net, source)
            return DeployNet(net, card.preprocessing, card.feature, card.normalize, gpu is not None)

        self.definition, self.card, self.gpu = definition, card, gpu
        self.deployed = on_device(gpu, build)

    def embed(self, images: ImageSet, workers: int = 1) -> Embedded:
        """Several `workers` are forked processes; they start only if there is work enough."""
        rows = np.empty((len(images), self.deployed.width), np.float32)
        fingerprints, done = np.empty(len(images), FINGERPRINT), 0
        with progress_bar("embedding", len(images)) as bar:
            for part in self._parts(images, workers):
                span = slice(done, done + len(part.rows))
                rows[span], fingerprints[span], done = part.rows, part.fingerprints, span.stop
                bar.update(len(part.rows))
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            raise InputError(f"{images.name(int(finite.argmin()))}: the model gives it a NaN or infinite embedding")
        return Embedded(rows, fingerprints)

    def _parts(self, images: ImageSet, workers: int) -> Iterator[Embedded]:
        size = _BATCHES * self.deployed.batch_size

        def embed_from(start: int) -> Embedded:
            pictures = [
                self.card.preprocessing.load_picture(images.store, item) for item in images.items[start : start + size]
            ]
            pixels = np.stack([picture.pixels for picture in pictures])
            rows = on_device(self.gpu, lambda: self.deployed.embed(pixels.__getitem__, np.arange(len(pixels))))
            return Embedded(rows, np.array([fingerprint(*picture) for picture in pictures], FINGERPRINT))

        if not len(images):
            return
        began, rest = time.perf_counter(), range(size, len(images), size)
        yield embed_from(0)
        seconds_left = (time.perf_counter() - began) * len(rest)
        if workers > 1 and self.gpu is None and seconds_left > _WORTH_SHARING:
            yield from forked_map(embed_from, rest, workers)
        else:
            yield from map(embed_from, rest)
