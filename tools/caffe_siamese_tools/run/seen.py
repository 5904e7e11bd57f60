"""Which images a run has seen, by their fingerprints. The record is not among the files that are shipped."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.run.card import Threshold
from caffe_siamese_tools.run.data import open_run_data
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.messages import say


def _none() -> np.ndarray:
    return np.empty(0, np.uint64)


@dataclass(frozen=True)
class SeenImages:
    trained: np.ndarray = field(default_factory=_none)
    validated: np.ndarray = field(default_factory=_none)
    calibrated: np.ndarray = field(default_factory=_none)
    pretrained: np.ndarray = field(default_factory=_none)  # by the run that the starting weights came from

    def in_training(self) -> np.ndarray:
        return np.union1d(self.trained, self.pretrained)

    def in_any_way(self) -> np.ndarray:
        return np.concatenate([self.in_training(), self.validated, self.calibrated])

    def content(self) -> bytes:
        """An .npz file that has the same bytes whenever it is written."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, fingerprints in asdict(self).items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as file:
                    np.save(file, np.unique(fingerprints))
        return content.getvalue()


def stored_seen(folder: RunFolder) -> SeenImages:
    """Just what the record holds."""
    if not folder.seen_images.exists():
        return SeenImages()
    try:
        with np.load(folder.seen_images, allow_pickle=False) as arrays:
            return SeenImages(**arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{folder.seen_images}: is damaged; delete it, and the run's data is read instead") from None


def read_seen(folder: RunFolder) -> SeenImages:
    """The record. A run of format 1 has none, so its data is read again, if that is still in its place."""
    seen = stored_seen(folder)
    if seen.trained.size or not folder.record.exists():
        return seen
    try:
        data = open_run_data(folder.read_definition())
    except InputError as error:
        say(f"cannot tell which images the model was trained on: it has no record of them, and {error}")
        return seen
    # Format 1 trained on copies and on test images too, so all of the training source counts but the held-out part.
    trained = np.setdiff1d(
        data.training.cache.decoded.fingerprints, np.setdiff1d(data.validation.fingerprints, data.training.fingerprints)
    )
    return replace(seen, trained=trained, validated=data.validation.fingerprints)


def was_chosen_on(threshold: Threshold | None, dataset: Dataset, places: list[str]) -> bool:
    """Whether a threshold of format 1 came from this data. It has digests of the data's path and its content."""
    if threshold is None or not threshold.chosen_on:
        return False
    content, as_caffe = hashlib.sha256(dataset.digest().encode()), Resizing(3, 1, 1, decode="caffe")
    for image in (0, len(dataset) // 2, len(dataset) - 1):
        content.update(as_caffe.decoded(dataset.store, dataset.items[image]).tobytes())
    digests = [content, *(hashlib.sha256(os.fsencode(os.path.realpath(place))) for place in places)]
    return any(digest.hexdigest() in threshold.chosen_on for digest in digests)
