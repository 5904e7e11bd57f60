"""A net with its weights and its card, which turns images into embeddings."""

from __future__ import annotations

import hashlib
import json
import time
from dataclasses import asdict, replace
from functools import cached_property
from typing import Iterator, NamedTuple

import numpy as np

from caffe_siamese.data.alignments import subject_notes
from caffe_siamese.data.dataset import ImageSet
from caffe_siamese.data.fingerprints import FINGERPRINT, fingerprint
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese.system import progress_bar
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.fast_inference import FastNet
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.nets.parts import Net, to_text
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.system.devices import on_device
from caffe_siamese_tools.system.forked import forked_map
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text

_BATCHES = 4  # between two updates of the progress bar, and in one worker's task
_WORTH_SHARING = 1.0  # seconds of work
_WORTH_STAND_INS = 1.0  # seconds in the native net; to load their kernels takes about half of that


class Embedded(NamedTuple):
    rows: np.ndarray  # as they are compared: of unit length if the model normalises
    fingerprints: np.ndarray
    subjects: np.ndarray  # how many the alignment found in each image. With none, the row means nothing.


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
        self.deployed = self._quickest = on_device(gpu, build)
        self._fast_net: FastNet | None = None
        self._seconds_in_net = 0.0

    @cached_property
    def digest(self) -> str:
        """Stands for all that decides an embedding. Files of embeddings store it, so it must stay as it is."""
        usual = asdict(replace(Preprocessing(1, 1, 1), resize=""))
        settings = {name: value for name, value in self.card.embedding_settings().items() if value != usual.get(name)}
        for name in "bit_depth", "decode":  # they say how to read a kind of file, and may be given for each command
            settings.pop(name, None)
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for arrays in on_device(self.gpu, lambda: weights.weights_of(self.deployed.net)).values():
            for array in arrays:
                digest.update(array.data)
        return digest.hexdigest()

    def embed(self, images: ImageSet, workers: int = 1) -> Embedded:
        """Several `workers` are forked processes; they start only if there is work enough."""
        rows = np.empty((len(images), self.deployed.width), np.float32)
        fingerprints, subjects, done = np.empty(len(images), FINGERPRINT), np.empty(len(images), np.int16), 0
        with progress_bar("embedding", len(images)) as bar:
            for part in self._parts(images, workers):
                span = slice(done, done + len(part.rows))
                rows[span], fingerprints[span], subjects[span] = part
                done = span.stop
                bar.update(len(part.rows))
        if not (finite := np.isfinite(rows).all(axis=1) | (subjects == 0)).all():
            raise InputError(f"{images.name(int(finite.argmin()))}: the model gives it a NaN or infinite embedding")
        return Embedded(rows, fingerprints, subjects)

    def embed_all(self, images: ImageSet, workers: int = 1) -> np.ndarray:
        """The rows, for a caller who needs one for every image."""
        embedded, preprocessing = self.embed(images, workers), self.card.preprocessing
        if not embedded.subjects.all():
            raise preprocessing.no_subject(images.name(int(embedded.subjects.argmin())))
        say(*subject_notes(images, embedded.subjects, preprocessing.align))
        return embedded.rows

    def _parts(self, images: ImageSet, workers: int) -> Iterator[Embedded]:
        """The first parts are timed, to see whether the rest is worth the stand-ins, and then more processes."""
        size = _BATCHES * self.deployed.batch_size

        def embed_from(start: int) -> Embedded:
            return self._embed_part(images, images.items[start : start + size])

        starts = range(0, len(images), size)
        if starts and self.gpu is None and not self._fast_net:
            before = self._seconds_in_net
            yield embed_from(starts[0])
            starts = starts[1:]
            if self._seconds_in_net + (self._seconds_in_net - before) * len(starts) > _WORTH_STAND_INS:
                on_device(None, self._swap_in_stand_ins)
        if starts and self.gpu is None and workers > 1:
            began = time.perf_counter()
            yield embed_from(starts[0])
            starts = starts[1:]
            if (time.perf_counter() - began) * len(starts) > _WORTH_SHARING:
                yield from forked_map(embed_from, starts, workers)
                return
        yield from map(embed_from, starts)

    def _embed_part(self, images: ImageSet, items: np.ndarray) -> Embedded:
        pictures = [self.card.preprocessing.load_picture(images.store, item) for item in items]
        pixels = np.stack([picture.pixels for picture in pictures])

        def run_net() -> np.ndarray:
            began = time.perf_counter()
            rows = self._quickest.embed(pixels.__getitem__, np.arange(len(pixels)))
            self._seconds_in_net += time.perf_counter() - began
            return rows

        fingerprints = np.array([fingerprint(each.pixels, each.was_reduced) for each in pictures], FINGERPRINT)
        return Embedded(on_device(self.gpu, run_net), fingerprints, np.array([each.subjects for each in pictures]))

    def _swap_in_stand_ins(self) -> None:
        if self._fast_net:  # another thread was sooner
            return
        card, self._fast_net = self.card, FastNet(self.definition, self.card.feature)
        self._fast_net.load(weights.weights_of(self.deployed.net))
        self._quickest = DeployNet(self._fast_net.net, card.preprocessing, card.feature, card.normalize, on_gpu=False)
        self._quickest.embed(
            lambda items: np.zeros((len(items), *card.preprocessing.loaded_shape)), np.arange(self._quickest.batch_size)
        )  # loads the kernels
