"""Embedded images with their names, and the .npz file in which `embed` keeps them."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple, Sequence

import numpy as np

from caffe_siamese.data.alignments import names_without_subject, subject_notes
from caffe_siamese.data.dataset import ImageSet, LabelledSet
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say


class Embeddings(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray  # text; empty for an image with no identity
    paths: np.ndarray
    left_out: Sequence[str] = ()  # the images in which the alignment found nothing

    def write(self, path: Path, embedder: Embedder) -> None:
        arrays: dict[str, Any] = {"embeddings": self.rows, "labels": self.labels, "paths": self.paths}
        if self.left_out:
            arrays["left_out"] = self.left_out
        with files.replacing(path) as file:
            np.savez(file, **arrays, model=embedder.digest)


def embeddings_of(images: ImageSet, embedder: Embedder, workers: int) -> Embeddings:
    rows, _, subjects = embedder.embed(images, workers)
    say(*images.notes, *subject_notes(images, subjects, embedder.card.preprocessing.align))
    numbers = np.flatnonzero(subjects).tolist()
    if not numbers:
        raise embedder.card.preprocessing.no_subject(images.source)
    labels = [images.identity(image) if isinstance(images, LabelledSet) else "" for image in numbers]
    left_out, paths = names_without_subject(images, subjects), list(map(images.name, numbers))
    return Embeddings(rows[numbers] if left_out else rows, np.array(labels), np.array(paths), left_out)


def is_embeddings_file(path: str) -> bool:
    return Path(path).is_file() and (path.lower().endswith(".npz") or zipfile.is_zipfile(path))


def read_embeddings(path: str, embedder: Embedder) -> Embeddings:
    """Refuses a file that another model has written: its distances would mean nothing."""
    again = "write it with this model's 'embed'"
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if "model" not in arrays.files and "embeddings" in arrays.files:
                raise InputError(f"{path}: does not say which model made it; {again}")
            if str(arrays["model"]) != embedder.digest:
                raise InputError(f"{path}: was made by another model, or before this one was trained on; {again}")
            rows = np.ascontiguousarray(arrays["embeddings"], np.float32)
            labels = arrays["labels"].astype(str, copy=False)
            paths = arrays["paths"]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, TypeError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path}: is damaged, or is not a file of embeddings; {again}") from None
    if labels.ndim != 1 or paths.shape != labels.shape or rows.shape != (len(labels), embedder.deployed.width):
        raise InputError(f"{path}: wanted a label, a path and {embedder.deployed.width} values for each image")
    if not np.isfinite(rows.sum(dtype=np.float64)):
        raise InputError(f"{path}: has an embedding that is NaN or infinite")
    return Embeddings(rows, labels, paths)
