"""Which images a run has seen, by their fingerprints. The record is not among the files that are shipped."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from dataclasses import asdict, dataclass, field, replace
from typing import Iterable

import numpy as np

from caffe_siamese.data.cache import ImageCache
from caffe_siamese.data.dataset import Dataset, ImageSet
from caffe_siamese.data.fingerprints import found_in, no_fingerprints, union
from caffe_siamese.data.folders import split_parts
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.data.selection import Selection
from caffe_siamese.errors import InputError
from caffe_siamese.options import part_of
from caffe_siamese_tools.run.card import ModelCard, Threshold
from caffe_siamese_tools.run.data import open_run_data
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.messages import say


@dataclass(frozen=True)
class SeenImages:
    trained: np.ndarray = field(default_factory=no_fingerprints)
    validated: np.ndarray = field(default_factory=no_fingerprints)
    calibrated: np.ndarray = field(default_factory=no_fingerprints)
    pretrained: np.ndarray = field(default_factory=no_fingerprints)  # by the run that the starting weights came from

    def in_training(self) -> np.ndarray:
        return union(self.trained, self.pretrained)

    def in_any_way(self) -> np.ndarray:
        return union(self.in_training(), self.validated, self.calibrated)

    def content(self) -> bytes:
        """An .npz file that has the same bytes whenever it is written."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, fingerprints in asdict(self).items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as file:
                    np.save(file, union(fingerprints))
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
    if seen.trained.size or seen.validated.size or not folder.record.exists():
        return seen
    try:
        definition = folder.read_definition()
        data, options = open_run_data(definition), definition.train.feed_options()
        everything, validated = data.training.cache.decoded.fingerprints, data.validation.fingerprints
        held_out = validated[~found_in(validated, data.training.fingerprints)]
        if split_parts(options.source):  # format 1 took all the parts for one
            whole = open_dataset(options.source, options, "embed")
            everything = ImageCache(whole, definition.card.preprocessing, 0).decoded.fingerprints
    except InputError as error:
        say(f"cannot tell which images the model was trained on: it has no record of them, and {error}")
        return seen
    # Format 1 trained on copies and on test images too. Where those are left out now, its split is not known.
    was_read_alike = not data.training.dataset.notes
    trained = everything[~found_in(everything, held_out)] if options.holdout and was_read_alike else everything
    return replace(seen, trained=trained, validated=validated)


def as_run_sees(images: ImageSet, fingerprints: np.ndarray, taken_with: Resizing, folder: RunFolder) -> np.ndarray:
    """The `fingerprints` of a whole source, taken anew if the run resizes otherwise and so would miss them."""
    runs = replace(part_of(Resizing, ModelCard.read(folder.card).preprocessing), bit_depth=taken_with.bit_depth)
    return fingerprints if runs == part_of(Resizing, taken_with) else ImageCache(images, runs, 0).fingerprints(images)


def inherited(earlier: RunFolder, sources: Iterable[Selection], resizing: Resizing) -> np.ndarray:
    """What the run that the starting weights come from was trained on, as a run on these `sources` knows it."""
    trained = read_seen(earlier).in_training()
    lists = [trained]
    for dataset, cache in sources:
        whole = ImageSet(dataset.source, dataset.store, np.arange(len(cache.decoded.fingerprints)), ())
        own = cache.fingerprints(whole)
        lists.append(own[found_in(as_run_sees(whole, own, resizing, earlier), trained)])
    return union(*lists)


def was_chosen_on(threshold: Threshold | None, dataset: Dataset, places: list[str]) -> bool:
    """Whether a threshold of format 1 came from this data. It has digests of the data's path and its content."""
    if threshold is None or not threshold.chosen_on:
        return False
    content, as_caffe = hashlib.sha256(dataset.digest().encode()), Resizing(3, 1, 1, decode="caffe")
    for image in (0, len(dataset) // 2, len(dataset) - 1):
        content.update(as_caffe.decoded(dataset.store, dataset.items[image]).tobytes())
    digests = [content, *(hashlib.sha256(os.fsencode(os.path.realpath(place))) for place in places)]
    return any(digest.hexdigest() in threshold.chosen_on for digest in digests)
