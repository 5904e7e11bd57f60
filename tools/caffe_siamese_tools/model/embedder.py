"""A trained model: the Python API, and what `embed`, `compare`, `evaluate` and `export` work on."""

from __future__ import annotations

import dataclasses
import os
import time
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence, Union

import numpy as np
from tqdm import tqdm

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.files import from_paths
from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedding import batch_size, embed
from caffe_siamese_tools.nets import graph, weights
from caffe_siamese_tools.nets.prototxt import MAX_BYTES, parse_run_net
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.system.forked import forked_map
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text, use_device

File = Union[str, "os.PathLike[str]"]
_BATCHES = 4  # between two updates of the progress bar, and in one worker's task
_WORTH_SHARING = 1.0  # seconds of work


class Comparison(NamedTuple):
    distance: float
    threshold: float
    same: bool


class Model:
    """`deploy` is the text of a net that has one input."""

    def __init__(self, deploy: str, caffemodel: File, card: ModelCard, gpu: int | None = None) -> None:
        use_device(gpu)
        self.deploy, self.card, self._gpu = deploy, card, gpu
        self.net = load_net_text(deploy, caffe.TEST)
        weights.load_all(weights.read_weights(caffemodel), self.net, caffemodel)

    def embed(self, images: Sequence[File] | Dataset, workers: int = 1) -> np.ndarray:
        """One row per image file, as rows are compared: of unit length if the model normalises.

        Several `workers` are forked processes; they start only if there is work enough.
        """
        if isinstance(images, (str, os.PathLike)):
            raise TypeError("embed takes a list of image files, not one")
        dataset = images if isinstance(images, Dataset) else from_paths([os.fspath(image) for image in images])
        rows = np.empty((len(dataset), self.net.blobs[self.card.feature].data[0].size), np.float32)
        done = 0
        with tqdm(desc="embedding", total=len(rows), unit="", delay=1, leave=False, disable=None) as bar:
            for part in self._chunks(dataset, workers):
                rows[done : done + len(part)] = part
                done += len(part)
                bar.update(len(part))
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            raise InputError(f"{dataset.name(int(finite.argmin()))}: the model gives it a NaN or infinite embedding")
        return rows

    def compare(self, a: File, b: File) -> Comparison:
        """Whether two image files show the same identity."""
        if self.card.threshold is None:
            raise InputError("the model has no threshold; choose one with 'caffe-siamese calibrate'")
        first, second = self.embed([a, b]).astype(float)
        distance, threshold = float(np.linalg.norm(first - second)), self.card.threshold.distance
        return Comparison(distance, threshold, distance <= threshold)

    def _chunks(self, dataset: Dataset, workers: int) -> Iterator[np.ndarray]:
        gpu = self._gpu is not None
        size = _BATCHES * batch_size(self.card, gpu)

        def take(images: np.ndarray) -> np.ndarray:
            return np.stack([self.card.preprocessing.load(dataset, image) for image in images])

        def job(start: int) -> np.ndarray:
            return embed(self.net, self.card, take, np.arange(start, min(start + size, len(dataset))), gpu)

        began, rest = time.perf_counter(), range(size, len(dataset), size)
        yield job(0)
        shared = workers > 1 and not gpu and (time.perf_counter() - began) * len(rest) > _WORTH_SHARING
        yield from forked_map(job, rest, workers) if shared else map(job, rest)


def load_run(run: File, gpu: int | None = None, caffemodel: File | None = None) -> Model:
    """The model in a run folder, perhaps with other weights, such as a snapshot of `caffe train`."""
    folder = Path(run)
    if not (folder / "model.json").is_file():
        raise InputError(f"{folder}: found no model.json, wanted a folder made by 'caffe-siamese train'")
    card = ModelCard.read(folder / "model.json")
    if caffemodel is not None:
        card = dataclasses.replace(card, threshold=None)  # it was chosen for other weights
    elif not (folder / "model.caffemodel").is_file():
        raise InputError(f"{folder}: has no model.caffemodel yet; train it with 'caffe-siamese train'")
    deploy = read_text(folder / "deploy.prototxt", MAX_BYTES)
    _check_deploy(deploy, card, folder / "deploy.prototxt")
    return Model(deploy, caffemodel or folder / "model.caffemodel", card, gpu)


def _check_deploy(text: str, card: ModelCard, path: Path) -> None:
    """Catch the likely slips of an edit, on which Caffe would abort. A trial in another process takes too long."""
    net = parse_run_net(text, path)
    for layer in net.layer:
        if layer.type == "Python":
            raise InputError(f"{path}: layer {layer.name!r} has type {layer.type!r}, wanted one of stock Caffe's")
    inputs = [*net.input, *(top for layer in net.layer if layer.type == "Input" for top in layer.top)]
    for blob in graph.inputs_of(net.layer):
        if blob not in inputs:
            raise InputError(f"{path}: no layer makes the blob {blob!r} before it is read")
    if len(inputs) != 1 or not graph.needed_for(net.layer, card.feature):
        raise InputError(f"{path}: wanted one input, and the blob {card.feature!r} that model.json names")
    if (shape := graph.stated_shape(net, inputs[0])[1:]) != card.preprocessing.shape:
        raise InputError(f"{path}: takes images of shape {shape}, but model.json makes {card.preprocessing.shape}")
