"""Which images of a source a `PairData` layer reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from caffe_siamese.data.alignments import subject_notes
from caffe_siamese.data.cache import DEFAULT_MB, ImageCache
from caffe_siamese.data.copies import without_copies
from caffe_siamese.data.dataset import Dataset, ImageSet, require_both_kinds
from caffe_siamese.data.fingerprints import found_in
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.holdout import hold_out
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.data.preprocessing import MAX_SIDE, Resizing
from caffe_siamese.errors import InputError, counted
from caffe_siamese.options import TEXT, integer, number, option


@dataclass(frozen=True)
class SourceOptions(ReadOptions):
    source: str = option(TEXT, "")
    exclude: str | None = option(TEXT, None)
    holdout: float = option(number(0, 0.5), 0.0)
    cache_mb: int = option(integer(0), DEFAULT_MB)

    def open(self, training: bool) -> Dataset:
        """The whole source, of which a layer of this phase reads a part."""
        use = "train" if training or self.holdout else "validation"
        return require_both_kinds(open_dataset(self.source, self, use))


class Selection(NamedTuple):
    dataset: Dataset
    cache: ImageCache

    @property
    def fingerprints(self) -> np.ndarray:
        return self.cache.fingerprints(self.dataset)


def select(whole: Dataset, options: SourceOptions, resizing: Resizing, training: bool) -> Selection:
    """Decode `whole`, leave out what is excluded and what is a copy, and take this phase's side of the split."""
    selection = decoded(whole, resizing, options.cache_mb)
    if options.exclude:
        excluded = require_both_kinds(open_dataset(options.exclude, options, "validation"))
        selection = without(selection, decoded(excluded, resizing, options.cache_mb))
    selection = each_once(selection)
    if not options.holdout:
        return selection
    split = hold_out(selection.dataset, options.holdout)
    return Selection(split.train if training else split.validation, selection.cache)


def decoded(whole: Dataset, resizing: Resizing, megabytes: int) -> Selection:
    """Without the images in which an alignment finds nothing."""
    cache = ImageCache(whole, resizing, megabytes)
    subjects = cache.subjects(whole)
    usable = whole if subjects.all() else whole.with_images(subjects > 0)
    for note in subject_notes(whole, subjects, resizing.align):
        usable = usable.with_note(note)
    return Selection(require_both_kinds(usable), cache)


def each_once(selection: Selection) -> Selection:
    return Selection(require_both_kinds(without_copies(selection.dataset, selection.fingerprints)), selection.cache)


def without(selection: Selection, excluded: Selection) -> Selection:
    shared = found_in(selection.fingerprints, excluded.fingerprints)
    if not shared.any():
        return selection
    note = f"kept out of training: {counted(int(shared.sum()), 'image')} that {excluded.dataset.source} has too"
    return Selection(selection.dataset.with_images(~shared).with_note(note), selection.cache)


def first_size(images: ImageSet) -> tuple[int, int]:
    """The height and width of the source's first image, held out or not, so that TRAIN and TEST layers agree."""
    height, width = Resizing(1, 1, 1, decode="caffe").decoded(images.store, 0).shape[:2]
    if max(height, width) > MAX_SIDE:
        raise InputError(f"{images.source}: found an image of {height} x {width}, wanted a height and a width")
    return height, width
