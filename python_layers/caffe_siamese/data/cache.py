"""Decoding a set of images once: on all cores, and for all who read it."""

from __future__ import annotations

import hashlib
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence, TypeVar

import numpy as np

from caffe_siamese.data.dataset import ImageSet, Store
from caffe_siamese.data.faces import detector_model
from caffe_siamese.data.fingerprints import FINGERPRINT, fingerprint
from caffe_siamese.data.options import FACE
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.errors import InputError
from caffe_siamese.options import part_of
from caffe_siamese.system import count_cores, progress_bar

T = TypeVar("T")
DEFAULT_MB = 1024
_MOST_FAULTS = 5
_MOST_THREADS = 16  # each holds one image at its full size
_WORTH_THREADS = 2e-4  # seconds an image; in quicker ones, threads would only wait for Python's lock


def map_images(job: Callable[[int], T], items: Sequence[int]) -> Iterator[T]:
    """`map(job, items)` for a job that decodes an image. Large images are shared among threads."""
    threads = min(count_cores(), _MOST_THREADS)
    batch, slow = threads, True
    with ThreadPoolExecutor(threads) as pool:
        start = 0
        while start < len(items):
            began, part = time.process_time(), items[start : start + batch]
            results = list(pool.map(job, part) if slow else map(job, part))
            slow = time.process_time() - began > _WORTH_THREADS * len(part)
            start, batch = start + batch, 16 * threads
            yield from results


@dataclass(eq=False)
class Decoded:
    """By item of the store. Sampling is close to uniform, so keeping the first that fit is as good as any choice."""

    key: str  # stands for the images and the settings
    kept: np.ndarray
    fingerprints: np.ndarray  # of all
    subjects: np.ndarray  # how many were found in each

    def save(self, folder: Path) -> None:
        np.save(folder / f"{self.key}.pixels.npy", self.kept)
        np.save(folder / f"{self.key}.subjects.npy", self.subjects)
        np.save(folder / f"{self.key}.fingerprints.npy", self.fingerprints)


_in_use: weakref.WeakValueDictionary[str, Decoded] = weakref.WeakValueDictionary()


def map_saved(folder: Path) -> list[Decoded]:
    """Take up what another process has saved. While the result is held, this one decodes none of it again."""
    found = []
    for path in folder.glob("*.fingerprints.npy"):
        key = path.name.partition(".")[0]
        kept = np.asarray(np.load(folder / f"{key}.pixels.npy", mmap_mode="r"))
        found.append(Decoded(key, kept, np.load(path), np.load(folder / f"{key}.subjects.npy")))
        _in_use[key] = found[-1]
    return found


class ImageCache:
    """All images of a source. Each is decoded now, so that a bad one is not first met in the middle of training."""

    def __init__(self, images: ImageSet, resizing: Resizing, megabytes: int = DEFAULT_MB) -> None:
        """`images` is the whole source, as it was opened."""
        self._store, self._resizing = images.store, part_of(Resizing, resizing)
        key = hashlib.sha256(ascii([images.store.version(), self._resizing, megabytes]).encode()).hexdigest()
        self.decoded = _in_use.get(key) or _decode_all(key, images.store, len(images), self._resizing, megabytes)
        _in_use[key] = self.decoded

    def fingerprints(self, images: ImageSet) -> np.ndarray:
        """Those of any part of the source."""
        return self.decoded.fingerprints[images.items]

    def subjects(self, images: ImageSet) -> np.ndarray:
        return self.decoded.subjects[images.items]

    def take(self, items: np.ndarray) -> np.ndarray:
        """A copy of these items of the store: uint8, N x H x W x C."""
        kept = self.decoded.kept
        if len(kept) == len(self.decoded.fingerprints):
            return kept.take(items, axis=0)
        pixels = np.empty((len(items), *kept.shape[1:]), np.uint8)
        for row, item in enumerate(items):
            pixels[row] = kept[item] if item < len(kept) else self._resizing.load(self._store, item)
        return pixels


def _decode_all(key: str, store: Store, count: int, resizing: Resizing, megabytes: int) -> Decoded:
    shape = resizing.loaded_shape
    kept = np.empty((min(count, megabytes * 2**20 // int(np.prod(shape))), *shape), np.uint8)
    fingerprints, subjects = np.empty(count, FINGERPRINT), np.empty(count, np.int16)
    if resizing.align == FACE:
        detector_model()  # its absence is no fault of an image

    def decode(item: int) -> str | None:
        """Returns what is wrong with the image."""
        try:
            picture = resizing.load_picture(store, item)
        except InputError as error:
            return str(error)
        fingerprints[item], subjects[item] = fingerprint(picture.pixels, picture.was_reduced), picture.subjects
        if item < len(kept):
            kept[item] = picture.pixels
        return None

    faults = []
    with progress_bar("reading images", count) as bar:
        for fault in map_images(decode, range(count)):
            bar.update()
            if fault:
                faults.append(fault)
            if len(faults) == _MOST_FAULTS:
                faults.append("there may be more")
                break
    if faults:
        raise InputError("; ".join(faults))
    return Decoded(key, kept, fingerprints, subjects)
