"""A trained model: the Python API, and what `embed`, `compare`, `evaluate` and `export` work on."""

from __future__ import annotations

import dataclasses
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence, Union

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.files import from_paths
from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError
from caffe_siamese_tools.embedding import embed
from caffe_siamese_tools.model_card import ModelCard
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.prototxt import MAX_BYTES, parse
from caffe_siamese_tools.runtime import caffe, load_net_text, pb, use_device

File = Union[str, "os.PathLike[str]"]
_CHUNK = 64  # images between two updates of the progress bar, and in one worker's task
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
        if card.feature not in self.net.blobs or len(self.net.inputs) != 1:
            raise InputError(f"the deploy net must have one input and the blob {card.feature!r}")
        weights.load_all(weights.read_weights(caffemodel), self.net, caffemodel)

    def embed(self, images: Sequence[File] | Dataset, workers: int = 1) -> np.ndarray:
        """One row per image file, as rows are compared: of unit length if the model normalises.

        Several `workers` are forked processes; they start only if there is work enough.
        """
        if isinstance(images, (str, os.PathLike)):
            raise TypeError("embed takes a list of image files, not one")
        dataset = images if isinstance(images, Dataset) else from_paths(list(map(os.fspath, images)))
        rows = np.empty((len(dataset), self.net.blobs[self.card.feature].data[0].size), np.float32)
        with tqdm(desc="embedding", total=len(rows), unit="", delay=1, leave=False, disable=None) as bar:
            for start, part in zip(range(0, len(rows), _CHUNK), self._chunks(dataset, workers)):
                rows[start : start + _CHUNK] = part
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
        job, starts = partial(self._embed_chunk, dataset), range(0, len(dataset), _CHUNK)
        began = time.perf_counter()
        yield job(0)
        if workers == 1 or self._gpu is not None or (time.perf_counter() - began) * len(starts) < _WORTH_SHARING:
            yield from map(job, starts[1:])
            return
        # A fork shares the net and the open data; neither could be pickled.
        pool = ProcessPoolExecutor(workers, get_context("fork"), _jobs.append, (job,))
        with threadpool_limits(1), pool:
            yield from pool.map(_run_job, starts[1:])

    def _embed_chunk(self, dataset: Dataset, start: int) -> np.ndarray:
        def take(images: np.ndarray) -> np.ndarray:
            return np.stack([self.card.preprocessing.load(dataset, image) for image in images])

        images = np.arange(start, min(start + _CHUNK, len(dataset)))
        return embed(self.net, self.card, take, images, self._gpu is not None)


_jobs: list[partial[np.ndarray]] = []  # filled only in a worker


def _run_job(start: int) -> np.ndarray:
    return _jobs[0](start)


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
    parse(deploy, pb.NetParameter(), folder / "deploy.prototxt")  # Caffe would abort on a slip in it
    return Model(deploy, caffemodel or folder / "model.caffemodel", card, gpu)
