"""Batches for `PairData`: its options, and the way from a source to filled arrays."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from caffe_siamese.data import sampling
from caffe_siamese.data.augmentation import DRAWS_PER_IMAGE, Augmentation
from caffe_siamese.data.cache import DEFAULT_MB, ImageCache
from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.draws import Draws
from caffe_siamese.data.holdout import hold_out
from caffe_siamese.data.preprocessing import MAX_SIDE, Preprocessing
from caffe_siamese.data.sources import open_dataset
from caffe_siamese.data.text import system_path
from caffe_siamese.errors import InputError
from caffe_siamese.maths.labels import check_labels
from caffe_siamese.options import FLAG, TEXT, choice, integer, number, option
from caffe_siamese.workers import WorkerGroup

MAX_BATCH = 65_536
TURNS = 4
_ROWS_AHEAD = 1024


@dataclass(frozen=True)
class FeedOptions(Augmentation, Preprocessing):
    """docs/data.md describes each option."""

    channels: int = option(choice(1, 3), 3)
    height: int = option(integer(0, MAX_SIDE), 0)
    width: int = option(integer(0, MAX_SIDE), 0)
    mean_file: str | None = option(TEXT, None)
    source: str = option(TEXT, "")
    root: str | None = option(TEXT, None)
    holdout: float = option(number(0, 0.5), 0.0)
    batch_size: int = option(integer(1, MAX_BATCH), 64)
    batches: str | None = option(choice("groups", "adjacent", "halves", "listed"), None)
    images_per_identity: int = option(integer(2), 4)
    same_ratio: float = option(number(0, 1), 0.5)
    block: int = option(integer(1), 2)
    shuffle: bool = option(FLAG, True)
    turns: bool = option(FLAG, False)
    seed: int = option(integer(0), 0)
    test_batches: int | None = option(integer(1), None)
    resumable: bool = option(FLAG, True)
    cache_mb: int = option(integer(0), DEFAULT_MB)

    def __post_init__(self) -> None:
        if not self.source:
            raise InputError("option 'source' is missing, wanted a folder, a list, an LMDB or an IDX file")
        if bool(self.height) != bool(self.width):
            raise InputError("found just one of height and width, wanted both or neither")
        if self.height:
            super().__post_init__()

    def select(self, training: bool) -> Dataset:
        """The part of the source that a layer of this phase reads."""
        dataset = open_dataset(system_path(self.source), self.root, held_out=not training and not self.holdout)
        if not self.holdout:
            return dataset
        split = hold_out(dataset, self.holdout)
        return split.train if training else split.validation

    def first_size(self, dataset: Dataset) -> tuple[int, ...]:
        """The size of the source's first image, held out or not, so that the TRAIN and TEST layers agree."""
        size = dataset.store.read(0, False).shape[:2]
        if max(size) > MAX_SIDE:
            raise InputError(f"{self.source}: found an image of {size[0]} x {size[1]}, wanted a height and a width")
        return size


class Feed:
    """Batch n is a function of the seed, `rank` and n. The members of a `team` each get a part of it."""

    def __init__(self, options: FeedOptions, training: bool, rank: int, team: WorkerGroup) -> None:
        dataset = options.select(training)
        if dataset.pairs is not None:  # an image paired with itself teaches nothing
            dataset.require_both_kinds()
            dataset = dataset.with_pairs(dataset.pairs[:, 0] != dataset.pairs[:, 1])
        if not options.height:
            height, width = options.first_size(dataset)
            options = dataclasses.replace(options, height=height, width=width)
        self.options, self.dataset, self._training = options, dataset, training
        self.batches = options.batches or ("adjacent" if dataset.pairs is None else "halves")
        self.has_identities = dataset.labels is not None
        self._turns = TURNS if options.turns and training else 1
        self._seed = options.seed, rank if training else 0
        self._sampler = self._choose_sampler(dataset)
        self._draws = Draws(self._seed, options.batch_size, DRAWS_PER_IMAGE + sampling.DRAWS_PER_ROW)
        self._augments = training and bool(options.mirror or options.distort or options.crop or options.turns)
        rows = len(dataset if dataset.listed is None else dataset.listed)
        rows = rows if dataset.pairs is None else 2 * len(dataset.pairs)
        self._period = options.test_batches or -(-rows // options.batch_size)
        self._rows = self._own_rows(team)
        self.count = len(self._rows)
        self._plans: dict[int, tuple[np.ndarray, ...]] = {}
        self._mean_image = None
        if options.mean_file:
            from caffe_siamese.data.messages import read_mean_file

            self._mean_image = read_mean_file(options.mean_file, (options.channels, options.height, options.width))
        self._cache = ImageCache(dataset, options, options.cache_mb)

    def _choose_sampler(self, dataset: Dataset) -> sampling.Sampler:
        options, rows, labels = self.options, self.options.batch_size, dataset.labels
        if self._turns > 1 and (labels is None or options.height != options.width or self.batches == "listed"):
            raise InputError("found turns, which wants square images sampled by identity")
        if self.batches == "listed":
            seed = self._seed if options.shuffle else None
            return sampling.Listed(_lines(dataset), rows, options.block, seed)
        dataset.require_both_kinds()
        if self.batches != "groups" and rows % 2:
            raise InputError(f"found an odd batch_size of {rows}, wanted an even one: two images make a pair")
        if labels is None:
            assert dataset.pairs is not None
            if self.batches == "groups":
                raise InputError(f"{dataset.source}: found a list of pairs, but group batches want identities")
            return sampling.GivenPairs(dataset.pairs, rows, options.same_ratio, self._seed)
        labels = (labels[:, None] * self._turns + np.arange(self._turns)).ravel()
        if self.batches == "groups":
            return sampling.Groups(labels, rows, options.images_per_identity)
        return sampling.RandomPairs(labels, rows, options.same_ratio)

    def _own_rows(self, team: WorkerGroup) -> np.ndarray:
        """The rows of a drawn batch that this member puts out, in their order. Pairs are not parted."""
        together = {"groups": 1, "listed": self.options.block}.get(self.batches, 2)
        units = np.arange(self.options.batch_size).reshape(-1, together)
        if len(units) < team.size:
            raise InputError(f"found batch_size {units.size}, too small to share among {team.size} workers")
        own = units[team.share(len(units))]
        return (own.T if self.batches == "halves" else own).ravel()

    def _plan(self, number: int) -> tuple[np.ndarray, ...]:
        """For each own row of a batch: its image, its quarter turns, its random numbers and its label."""
        draws = self._draws(number)
        images, labels = self._sampler.draw(number, draws[:, DRAWS_PER_IMAGE:])
        return (*np.divmod(images[self._rows], self._turns), draws[self._rows], labels[self._rows])

    def fill(self, number: int, blob: np.ndarray) -> np.ndarray:
        """Write the images of batch `number` into `blob`, and return their labels."""
        options = self.options
        number = number if self._training else number % self._period
        if number not in self._plans:  # several at once, since a training step leaves the CPU's caches cold
            ahead = range(number, number + 1 + _ROWS_AHEAD // options.batch_size)
            self._plans = {each: self._plan(each) for each in ahead}
        images, turns, draws, labels = self._plans[number]
        pixels = self._cache.take(images)
        if self._mean_image is not None:
            pixels = pixels - self._mean_image
        if self._augments:
            pixels = options.apply(pixels, turns, draws, *options.shape[1:])
        options.fill(blob, pixels)
        return labels


def _lines(dataset: Dataset) -> sampling.Batch:
    """A list's lines with their labels as written, since a net made for `ImageData` counts on those numbers."""
    names = dataset.identities
    if dataset.listed is None or dataset.labels is None or not all(name.lstrip("-").isdecimal() for name in names):
        raise InputError(f"{dataset.source}: listed batches want a whole list of 'path number' lines")
    labels = np.array(names, np.float32)[dataset.labels[dataset.listed]]
    check_labels(labels)
    return sampling.Batch(dataset.listed, labels.astype(np.int64))
