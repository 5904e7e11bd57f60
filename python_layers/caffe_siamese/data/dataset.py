"""A data set: images, with either identities or listed pairs. The readers all produce this."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Protocol, Sequence

import numpy as np

from caffe_siamese.errors import InputError


class Store(Protocol):
    """Where the images of one source are kept."""

    def name(self, index: int) -> str:
        """The image as its source calls it: a path, a key or a number."""

    def read(self, index: int, color: bool) -> np.ndarray:
        """The image as uint8, H x W or H x W x 3 in BGR order. `color` guides the decoder, if there is one."""


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    source: str
    store: Store
    items: np.ndarray  # each image's index in the store
    labels: np.ndarray | None = None  # each image's index in `identities`
    identities: Sequence[str] = ()
    pairs: np.ndarray | None = None  # rows of (image, image, 1 if same)
    listed: np.ndarray | None = None  # the image on each line of a list, which may name one twice

    def __len__(self) -> int:
        return len(self.items)

    def name(self, image: int) -> str:
        return self.store.name(int(self.items[image]))

    def read(self, image: int, color: bool) -> np.ndarray:
        return self.store.read(int(self.items[image]), color)

    def with_images(self, keep: np.ndarray) -> Dataset:
        """The labelled images that `keep` selects, their identities renumbered from 0."""
        assert self.labels is not None
        kept, labels = np.unique(self.labels[keep], return_inverse=True)
        return Dataset(self.source, self.store, self.items[keep], labels, [self.identities[i] for i in kept])

    def with_pairs(self, keep: np.ndarray) -> Dataset:
        """The pairs that `keep` selects, and just their images."""
        assert self.pairs is not None
        pairs = self.pairs[keep]
        used, ends = np.unique(pairs[:, :2].ravel(), return_inverse=True)
        pairs[:, :2] = ends.reshape(-1, 2)
        return Dataset(self.source, self.store, self.items[used], pairs=pairs)

    def count_pairs(self) -> tuple[int, int]:
        """How many same and different pairs it can give."""
        if self.pairs is not None:
            same = int(self.pairs[:, 2].sum())
            return same, len(self.pairs) - same
        if self.labels is None:
            return 0, 0
        sizes = np.bincount(self.labels)
        same = int((sizes * (sizes - 1) // 2).sum())
        return same, len(self) * (len(self) - 1) // 2 - same

    def require_both_kinds(self) -> None:
        same, different = self.count_pairs()
        if same and different:
            return
        if self.pairs is not None:
            wanted = f"at least one line ending in {0 if same else 1}"
        elif self.labels is None:
            wanted = "a label after each path"
        elif len(self.identities) < 2:
            wanted = "at least two identities (a folder or a label for each)"
        else:
            wanted = "an identity with at least two images"
        lacking = "different" if same else "same"
        raise InputError(f"{self.source}: found no {lacking} pair in {self.describe()}, wanted {wanted}")

    def describe(self) -> str:
        images = f"{len(self):,} image{'s' * (len(self) != 1)}"
        if self.pairs is not None:
            return f"{len(self.pairs):,} pairs of {images}"
        count = len(self.identities)
        return f"{images} of {count:,} identit{'y' if count == 1 else 'ies'}" if count else images

    def digest(self) -> str:
        """Changes when an image is added, removed, renamed or relabelled. Pixels are not read."""
        digest = hashlib.sha256("\n".join(map(self.name, range(len(self)))).encode(errors="replace"))
        for table in (self.labels, self.pairs):
            digest.update(b"" if table is None else table.astype("<i8").tobytes())
        return digest.hexdigest()


def numbered(source: str, store: Store, values: np.ndarray) -> Dataset:
    """The data set in which image i of `store` has the numeric label `values[i]`."""
    names, labels = np.unique(values, return_inverse=True)
    return Dataset(source, store, np.arange(len(labels)), labels, [str(name) for name in names])
