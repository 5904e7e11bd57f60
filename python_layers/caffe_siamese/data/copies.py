"""Images that occur more than once. They are known by their fingerprints, whatever their names and formats."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, Dataset, LabelledSet, PairSet
from caffe_siamese.data.fingerprints import find_originals
from caffe_siamese.errors import counted


def once_per_identity(dataset: LabelledSet, fingerprints: np.ndarray) -> LabelledSet:
    """Leave out an image if its identity already has a copy of it, or if it has no identity and a copy has one."""
    originals = find_originals(fingerprints)
    keep = np.zeros(len(dataset), bool)
    keep[np.unique(originals * (len(dataset.identities) + 1) + dataset.labels, return_index=True)[1]] = True
    is_known = dataset.labels != NO_IDENTITY
    keep &= is_known | ~np.isin(originals, originals[is_known])
    if keep.all():
        return dataset
    copies = counted(int((~keep).sum()), "copy", "copies")
    return dataset.with_images(keep).with_note(
        f"left out {copies} of other images, such as {dataset.name(int(keep.argmin()))}"
    )


def without_copies(dataset: Dataset, fingerprints: np.ndarray) -> Dataset:
    """Each image once, so that no split can have it on both sides. One that has two identities is left out."""
    if isinstance(dataset, PairSet):
        return _merged(dataset, find_originals(fingerprints))
    single = once_per_identity(dataset, fingerprints)
    originals = find_originals(fingerprints[np.isin(dataset.items, single.items)])
    disputed = np.bincount(originals)[originals] > 1
    if not disputed.any():
        return single
    first, second = np.flatnonzero(originals == originals[disputed][0])[:2]
    return single.with_images(~disputed).with_note(
        f"left out {counted(int(disputed.sum()), 'image')} with a copy under another identity, "
        f"such as {single.name(first)} and {single.name(second)}"
    )


def _merged(dataset: PairSet, originals: np.ndarray) -> PairSet:
    copies = int((originals != np.arange(len(dataset))).sum())
    if not copies:
        return dataset
    a, b, same = dataset.pairs.T
    merged = replace(dataset, pairs=np.column_stack([originals[a], originals[b], same]))
    merged = merged.with_pairs(originals[a] != originals[b])
    return merged.with_note(f"took {counted(copies, 'copy', 'copies')} for the images that they repeat")
