"""Sets of images: bare ones, ones with identities, and ones in listed pairs. Every reader produces one of these."""

from __future__ import annotations

import hashlib
import posixpath
from dataclasses import dataclass, replace
from typing import Protocol, Sequence, TypeVar, Union

import numpy as np

from caffe_siamese.errors import InputError, counted

NO_IDENTITY = -1  # the label of an image that shows nobody in particular
FEWEST_PAIRS = 10  # of each kind, for a figure or a threshold

Image = Union[bytes, np.ndarray]  # an encoded file, or uint8 pixels: H x W, or H x W x 3 in BGR order
AnySet = TypeVar("AnySet", bound="ImageSet")


class Store(Protocol):
    """Where the images of one source are kept."""

    def name(self, item: int) -> str:
        """The image as its source calls it: a path, a key or a number."""

    def where(self, item: int) -> str:
        """The image's place, for an error message."""

    def fetch(self, item: int) -> Image: ...

    def version(self) -> str:
        """A text that differs for another store, and changes when an image in this one may have."""


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images with nothing known about them. An `image` is a position in the set, an `item` one in the store."""

    source: str
    store: Store
    items: np.ndarray
    notes: tuple[str, ...]  # what was left out of the source or made of it, which the user should be told

    def __len__(self) -> int:
        return len(self.items)

    def name(self, image: int) -> str:
        return self.store.name(int(self.items[image]))

    def evenly_spaced(self, count: int) -> np.ndarray:
        """Up to `count` images, from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int))

    def describe(self) -> str:
        return counted(len(self), "image")

    def with_note(self: AnySet, note: str) -> AnySet:
        return replace(self, notes=(*self.notes, note))


@dataclass(frozen=True, eq=False)
class LabelledSet(ImageSet):
    """Any two images form a pair, unless both have no identity."""

    labels: np.ndarray  # each image's index in `identities`, or NO_IDENTITY
    identities: Sequence[str]
    # For a forgery, which has no identity itself, the one that it imitates; else NO_IDENTITY. None if there are none.
    imitated: np.ndarray | None = None

    def is_forgery(self) -> np.ndarray:
        return np.zeros(len(self), bool) if self.imitated is None else self.imitated != NO_IDENTITY

    def writers(self) -> np.ndarray:
        """Each image's label or, for a forgery, the one that it imitates."""
        return self.labels if self.imitated is None else np.where(self.is_forgery(), self.imitated, self.labels)

    def identity(self, image: int) -> str:
        """Its name; empty for an image that has none."""
        label = self.labels[image]
        return "" if label == NO_IDENTITY else self.identities[label]

    def parent_folders(self) -> list[str]:
        """Of each identity: "greek" for "greek/alpha"."""
        return [posixpath.dirname(name) for name in self.identities]

    def sizes(self) -> np.ndarray:
        """How many images each identity has."""
        return np.bincount(self.labels[self.labels != NO_IDENTITY], minlength=len(self.identities))

    def with_labels(self, labels: np.ndarray) -> LabelledSet:
        """The set under other `labels`, renumbered so that every identity has an image."""
        known = labels != NO_IDENTITY
        renumbered = np.full(len(labels), NO_IDENTITY)
        used, renumbered[known] = np.unique(labels[known], return_inverse=True)
        imitated = None
        if self.imitated is not None and (has_writer := np.isin(self.imitated, used)).any():
            imitated = np.where(has_writer, np.searchsorted(used, self.imitated), NO_IDENTITY)
        identities = [self.identities[label] for label in used]
        return replace(self, labels=renumbered, identities=identities, imitated=imitated)

    def with_images(self, keep: np.ndarray) -> LabelledSet:
        """Just the images that `keep` selects."""
        imitated = None if self.imitated is None else self.imitated[keep]
        return replace(self, items=self.items[keep], imitated=imitated).with_labels(self.labels[keep])

    def without_forgeries(self) -> LabelledSet:
        return self.with_images(~self.is_forgery())

    def count_pairs(self) -> tuple[int, int]:
        """How many same and different pairs it gives."""
        sizes = self.sizes()
        same = int((sizes * (sizes - 1) // 2).sum())
        without = len(self) - int(sizes.sum())
        return same, len(self) * (len(self) - 1) // 2 - without * (without - 1) // 2 - same

    def describe(self) -> str:
        known, forged = int((self.labels != NO_IDENTITY).sum()), int(self.is_forgery().sum())
        text = f"{counted(known, 'image')} of {counted(len(self.identities), 'identity', 'identities')}"
        if forged:
            text += f" with {counted(forged, 'forgery', 'forgeries')}"
        without = len(self) - known - forged
        return f"{text} and {without:,} of none" if without else text

    def digest(self) -> str:
        return _digest(self, self.labels if self.imitated is None else np.append(self.labels, self.imitated))


@dataclass(frozen=True, eq=False)
class PairSet(ImageSet):
    """Only the listed pairs count."""

    pairs: np.ndarray  # rows of (image, image, 1 if same)
    guessed_same_flag: int | None = None  # the flag that was taken for same, unless the user or its words said so

    def with_pairs(self, keep: np.ndarray) -> PairSet:
        """The pairs that `keep` selects, and just their images."""
        pairs = self.pairs[keep]
        used, ends = np.unique(pairs[:, :2].ravel(), return_inverse=True)
        pairs[:, :2] = ends.reshape(-1, 2)
        return replace(self, items=self.items[used], pairs=pairs)

    def with_images(self, keep: np.ndarray) -> PairSet:
        """The pairs of which the mask `keep` selects both images."""
        return self.with_pairs(keep[self.pairs[:, :2]].all(axis=1))

    def count_pairs(self) -> tuple[int, int]:
        """How many same and different pairs it gives."""
        same = int(self.pairs[:, 2].sum())
        return same, len(self.pairs) - same

    def describe(self) -> str:
        return f"{counted(len(self.pairs), 'pair')} of {counted(len(self), 'image')}"

    def digest(self) -> str:
        return _digest(self, self.pairs)


Dataset = Union[LabelledSet, PairSet]  # what can be trained and scored on


def _digest(images: ImageSet, table: np.ndarray) -> str:
    """Changes when an image is added, removed, renamed or relabelled. Snapshots store it, so it must stay as it is."""
    names = "\n".join(images.name(image) for image in range(len(images)))
    return hashlib.sha256(names.encode(errors="replace") + table.astype("<i8").tobytes()).hexdigest()


def numbered(source: str, store: Store, values: np.ndarray) -> LabelledSet:
    """The set in which image i of `store` has the numeric label `values[i]`."""
    names, labels = np.unique(values, return_inverse=True)
    return LabelledSet(source, store, np.arange(len(labels)), (), labels, [str(name) for name in names])


def with_own_labels(labels: np.ndarray) -> np.ndarray:
    """Each image with no identity gets a label that no other has, above all those in use."""
    return np.where(labels == NO_IDENTITY, labels.max() + 1 + np.arange(len(labels)), labels)


def has_both_kinds(dataset: Dataset) -> bool:
    return all(dataset.count_pairs())


def lacking(same: int, different: int) -> str | None:
    """What more is needed, if so many pairs support no figure and no threshold."""
    kind, count = min(("same", same), ("different", different), key=lambda each: each[1])
    if count >= FEWEST_PAIRS:
        return None
    return (
        f"with {counted(count, f'{kind} pair')}, any figure or threshold would be luck; it takes {FEWEST_PAIRS}, "
        f"so {FEWEST_PAIRS - count} more, and 10 identities of 5 images each for a useful one"
    )


def require_both_kinds(images: ImageSet) -> Dataset:
    """`images` as a data set that gives both same and different pairs; else an error that says what it lacks."""
    if not isinstance(images, (LabelledSet, PairSet)):
        lacking = "same"
        wanted = "a folder or a label for each identity, or --label-pattern to take it from the files' names"
    elif has_both_kinds(images):
        return images
    else:
        lacking = "different" if images.count_pairs()[0] else "same"
        if isinstance(images, PairSet):
            wanted = f"at least one line that is flagged {lacking}"
        elif len(images.identities) < 2:
            wanted = "at least two identities (a folder or a label for each, or --label-pattern)"
        else:
            wanted = "an identity with at least two images"
    problem = f"{images.source}: found no {lacking} pair in {images.describe()}, wanted {wanted}"
    raise InputError("; ".join([problem, *images.notes]))
