"""Which images and pairs a figure or a threshold rests on: copies count once, and seen images do not pass as new."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from caffe_siamese.data.alignments import names_without_subject, subject_notes
from caffe_siamese.data.copies import once_per_identity
from caffe_siamese.data.dataset import Dataset, LabelledSet, PairSet, has_both_kinds, require_both_kinds
from caffe_siamese.data.fingerprints import found_in
from caffe_siamese.data.forgeries import refuse_false_identities
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.data.separation import refuse_reversed_flags
from caffe_siamese.errors import InputError, counted
from caffe_siamese.maths.normalize import unit_rows
from caffe_siamese_tools.evaluation.pair_files import Folders, deal_folds, read_pairs
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.seen import SeenImages, as_run_sees, was_chosen_on
from caffe_siamese_tools.system.messages import say


class Opened(NamedTuple):
    """Data to score, before any image is decoded."""

    dataset: Dataset
    places: list[str]  # the paths that it was named by
    folds: np.ndarray | None = None  # of each listed pair
    folders: Folders | None = None  # if each side of a pair is a folder of images
    needs_pairs: bool = True


@dataclass(frozen=True)
class Scored:
    """Embedded data. The masks have an entry for each image."""

    dataset: Dataset
    rows: np.ndarray
    folds: np.ndarray | None
    fingerprints: np.ndarray  # of all that was embedded
    trained_on: np.ndarray
    seen: np.ndarray  # in training, validation or calibration
    without_subject: list[str]  # the names of the images that were left out, as the alignment found nothing in them
    needs_pairs: bool

    def is_enough(self, part: Dataset) -> bool:
        return has_both_kinds(part) if self.needs_pairs else len(part) > 0

    def checked(self, part: Dataset) -> Dataset:
        return part if self.is_enough(part) else require_both_kinds(part)

    def with_dataset(self, part: Dataset) -> Scored:
        """Just a `part` of the data."""
        if len(part) == len(self.dataset):
            return self
        images = np.searchsorted(self.dataset.items, part.items)
        folds = deal_folds(part.pairs[:, 2]) if isinstance(part, PairSet) else None
        trained_on, seen = self.trained_on[images], self.seen[images]
        return replace(self, dataset=part, rows=self.rows[images], folds=folds, trained_on=trained_on, seen=seen)

    def with_images(self, keep: np.ndarray) -> Scored:
        """Listed pairs stay in their folds."""
        if keep.all():
            return self
        part = self.with_dataset(self.checked(self.dataset.with_images(keep)))
        if isinstance(self.dataset, PairSet) and self.folds is not None:
            return replace(part, folds=self.folds[keep[self.dataset.pairs[:, :2]].all(axis=1)])
        return part


def open_scored(data: str, pairs: str | None, options: ReadOptions, as_probes: bool = False) -> Opened:
    """Probes for a gallery need identities, but no pairs among themselves."""
    if as_probes:
        probes = open_dataset(data, options, "test")
        if pairs or not isinstance(probes, LabelledSet):
            raise InputError(f"{pairs or data}: --gallery wants probes with identities, to know the right answers")
        refuse_false_identities(probes, options)
        return Opened(probes, [probes.source], needs_pairs=False)
    if pairs:
        root = options.root or data
        listed = read_pairs(pairs, root, options)
        return Opened(require_both_kinds(listed.dataset), [pairs, root], listed.folds, listed.folders)
    dataset = require_both_kinds(open_dataset(data, options, "test"))
    if isinstance(dataset, PairSet):
        return Opened(dataset, [dataset.source], deal_folds(dataset.pairs[:, 2]))
    refuse_false_identities(dataset, options)
    return Opened(dataset, [dataset.source])


def embed_scored(
    opened: Opened, embedder: Embedder, folder: RunFolder | None, seen: SeenImages, workers: int
) -> Scored:
    """`seen` is what the run in `folder` has seen."""
    dataset, folders = opened.dataset, opened.folders
    say(*dataset.notes, f"{dataset.source}: {dataset.describe()}")
    images = folders.images if folders else dataset
    rows, fingerprints, subjects = embedder.embed(images, workers)
    say(*subject_notes(images, subjects, embedder.card.preprocessing.align))
    usable = subjects > 0
    if folder:
        fingerprints = as_run_sees(images, fingerprints, embedder.card.preprocessing, folder)
    trained_on, is_seen = found_in(fingerprints, seen.in_training()), found_in(fingerprints, seen.in_any_way())
    if folders:
        counts = np.add.reduceat(usable.astype(np.float32), folders.starts)
        rows[~usable] = 0
        rows, usable = np.add.reduceat(rows, folders.starts) / np.maximum(counts, 1)[:, None], counts > 0
        rows = unit_rows(rows) if embedder.card.normalize else rows
        trained_on, is_seen = (np.logical_or.reduceat(mask, folders.starts) for mask in (trained_on, is_seen))
    if was_chosen_on(embedder.card.threshold, dataset, opened.places):
        is_seen[:] = True
    left_out = names_without_subject(images, subjects)
    scored = Scored(
        dataset, rows, opened.folds, fingerprints[subjects > 0], trained_on, is_seen, left_out, opened.needs_pairs
    )
    scored = scored.with_images(usable)
    dataset, rows = scored.dataset, scored.rows
    if isinstance(dataset, LabelledSet):
        single = once_per_identity(dataset, scored.fingerprints)
        say(*single.notes[len(dataset.notes) :])
        return scored.with_dataset(scored.checked(single))
    refuse_reversed_flags(dataset, lambda items: rows[np.searchsorted(dataset.items, items)])
    return scored


def _new_part(scored: Scored) -> Scored | None:
    """The images that the run has never seen, if they are enough to give both kinds of pair."""
    part = scored.dataset.with_images(~scored.seen)
    if not scored.is_enough(part):
        return None
    seen = counted(int(scored.seen.sum()), "image")
    say(f"left out {seen} that the model was trained, validated or calibrated on; that leaves {part.describe()}")
    return scored.with_dataset(part)


def for_evaluation(scored: Scored, seen: SeenImages) -> Scored:
    """The new images. If there are too few, the seen ones are scored after all, and marked as such.

    So they are if the run has trained nothing. Then only its threshold rests on them, and a benchmark stays whole.
    """
    if not scored.seen.any():
        return scored
    is_untrained = seen.validated.size and not seen.in_training().size
    if not is_untrained and (new := _new_part(scored)):
        return new
    if scored.trained_on.any():
        say("the model was trained on this data, so the figures flatter it and the threshold is not scored")
    else:
        say("the model or its threshold was chosen on this data, so the threshold is not scored")
    return scored


def for_calibration(scored: Scored) -> Scored:
    """Validation data will do, as the first threshold came from it. Training data will not."""
    if not scored.trained_on.any():
        return scored
    if new := _new_part(scored):
        return new
    raise InputError(f"{scored.dataset.source}: the model was trained on this; a threshold must come from other data")
