"""Batches for `PairData`: its options, and the way from a source to filled arrays."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from caffe_siamese.data import lists, photo_changes, sampling
from caffe_siamese.data.augmentation import DRAWS_PER_DISTORTION, DRAWS_PER_IMAGE, distortions, warp
from caffe_siamese.data.cache import ImageCache
from caffe_siamese.data.dataset import NO_IDENTITY, LabelledSet, require_both_kinds
from caffe_siamese.data.faces import detector_model
from caffe_siamese.data.feed_options import FeedOptions
from caffe_siamese.data.folder_sampling import folders_of
from caffe_siamese.data.forgery_sampling import GroupsWithForgeries, PairsWithForgeries
from caffe_siamese.data.formats import LIST, format_of
from caffe_siamese.data.labels import plain_label
from caffe_siamese.data.messages import read_mean_file
from caffe_siamese.data.options import FACE
from caffe_siamese.data.selection import select
from caffe_siamese.data.tables import read_table
from caffe_siamese.data.text import system_path
from caffe_siamese.errors import InputError
from caffe_siamese.maths.labels import check_labels
from caffe_siamese.workers import WorkerGroup

_ROWS_AHEAD = 1024


class _Drawn(NamedTuple):
    """For each of this worker's rows of a batch."""

    items: np.ndarray
    labels: np.ndarray
    maps: np.ndarray | None  # see `Augmentation.maps`


class Feed:
    """Batch n is a function of the seed, `rank` and n. The `workers` each get a part of it."""

    def __init__(self, options: FeedOptions, training: bool, rank: int, workers: WorkerGroup) -> None:
        self.options, self._training = options, training
        self._poses = np.array(options.poses if training else options.poses[:1])
        self._makes_identities = training and (len(self._poses) > 1 or options.distort_identities > 0)
        self._imitated: np.ndarray | None = None  # by the sampler's numbers, as the labels that it gives
        self._folders: np.ndarray | None = None  # of each label, with `within_folders`
        self._seed = options.seed, rank if training else 0
        if options.align == FACE:
            detector_model(options.face_detector)
        images_per_pass = self._read_lines() if options.batches == "listed" else self._read_dataset()
        self._period = options.test_batches or -(-images_per_pass // options.batch_size)
        self._rows = self._own_rows(workers)
        self.count = len(self._rows)
        self._augments = training and bool(options.mirror or options.distort or options.crop or self._makes_identities)
        self._drawn: dict[int, _Drawn] = {}
        self._mean_image = None
        if options.mean_file:
            self._mean_image = read_mean_file(
                options.mean_file, (options.channels, self.options.height, self.options.width)
            )

    def _read_lines(self) -> int:
        """A list's lines with their labels as written, since a net made for `ImageData` counts on those numbers."""
        source = system_path(self.options.source)
        problem = InputError(f"{source}: listed batches want a whole list of 'path number' lines")
        if self.options.holdout or format_of(source) is not LIST:
            raise problem
        self._check_new_identities(has_identities=False)
        table = read_table(source, lists.root_of(source, self.options))
        if len(table.paths) != 1 or not table.columns:
            raise problem
        names = [plain_label(cell) for cell in lists.label_column(table, self.options).cells]
        if not all(re.fullmatch(r"-?\d+", name) for name in names):
            raise problem
        labels = np.array(names, np.float32)
        check_labels(labels)
        images, line_images = lists.listed_images(table, self.options)
        self.options = options = self.options.sized_for(images)
        self._items, self._cache = images.items, ImageCache(images, options, options.cache_mb)
        if not (subjects := self._cache.subjects(images)).all():  # to leave out a line would break up its block
            raise options.no_subject(images.store.where(int(images.items[subjects.argmin()])))
        self.batches, self.has_identities = "listed", True
        lines = sampling.Batch(line_images, labels.astype(np.int64))
        self._sampler: sampling.Sampler = sampling.Listed(
            lines, options.batch_size, options.block, self._seed if options.shuffle else None
        )
        return len(labels)

    def _read_dataset(self) -> int:
        whole = self.options.open(self._training)
        self.options = options = self.options.sized_for(whole)
        dataset, self._cache = select(whole, options, options, self._training)
        self.has_identities = isinstance(dataset, LabelledSet)
        self.batches = options.batches or ("adjacent" if self.has_identities else "halves")
        self._check_new_identities(self.has_identities)
        if self.batches != "groups" and options.batch_size % 2:
            raise InputError(
                f"found an odd batch_size of {options.batch_size}, wanted an even one: two images make a pair"
            )
        self._items = dataset.items
        if isinstance(dataset, LabelledSet):
            self._sampler = self._identity_sampler(dataset)
            return len(dataset)
        if self.batches == "groups":
            raise InputError(f"{dataset.source}: found a list of pairs, but group batches want identities")
        has_two_images = dataset.pairs[:, 0] != dataset.pairs[:, 1]  # an image paired with itself teaches nothing
        require_both_kinds(dataset.with_pairs(has_two_images))
        pairs = dataset.pairs[has_two_images]
        self._sampler = sampling.GivenPairs(pairs, options.batch_size, options.same_ratio, self._seed)
        return 2 * len(pairs)

    def _check_new_identities(self, has_identities: bool) -> None:
        options = self.options
        if self._training and options.turns and (not has_identities or options.height != options.width):
            raise InputError("found turns, which wants square images sampled by identity")
        if self._makes_identities and not has_identities:
            name = "mirror_identities" if options.mirror_identities else "distort_identities"
            raise InputError(f"found {name}, which wants images sampled by identity")

    def _identity_sampler(self, dataset: LabelledSet) -> sampling.Sampler:
        """It draws from every pose of every image: number i is pose i % poses of image i // poses."""
        options, labels = self.options, self._posed(dataset.labels)
        if options.within_folders and self._training:
            self._folders = self._posed(folders_of(dataset))
        groups = options.batch_size, options.images_per_identity, self._folders
        if dataset.imitated is not None:
            self._imitated = imitated = self._posed(dataset.imitated)
            if self.batches == "groups":
                return GroupsWithForgeries(labels, imitated, *groups)
            return PairsWithForgeries(labels, imitated, options.batch_size, options.same_ratio)
        if self.batches == "groups":
            return sampling.Groups(labels, *groups)
        return sampling.RandomPairs(labels, options.batch_size, options.same_ratio)

    def _posed(self, labels: np.ndarray) -> np.ndarray:
        column, poses = labels[:, None], len(self._poses)
        return np.where(column == NO_IDENTITY, NO_IDENTITY, column * poses + np.arange(poses)).ravel()

    def _own_rows(self, workers: WorkerGroup) -> np.ndarray:
        """The rows of a drawn batch that this worker puts out, in their order. Pairs are not parted."""
        together = {"groups": 1, "listed": self.options.block}.get(self.batches, 2)
        units = np.arange(self.options.batch_size).reshape(-1, together)
        if len(units) < workers.size:
            raise InputError(f"found batch_size {units.size}, too small to share among {workers.size} workers")
        # Groups are dealt out like cards. A stretch would hold few identities, and BatchNorm would learn from that.
        own = units[workers.rank :: workers.size] if self.batches == "groups" else units[workers.share(len(units))]
        return (own.T if self.batches == "halves" else own).ravel()

    def _draw(self, numbers: range) -> dict[int, _Drawn]:
        """Several batches at once, which takes far less time than one after each training step."""
        options, columns = self.options, DRAWS_PER_IMAGE + sampling.DRAWS_PER_ROW
        tables = np.array(
            [sampling.random_table(self._seed, number, options.batch_size, columns) for number in numbers]
        )
        batches = [self._sampler.draw(number, table[:, DRAWS_PER_IMAGE:]) for number, table in zip(numbers, tables)]
        drawn, labels = (np.array(column)[:, self._rows] for column in zip(*batches))
        images, pose_numbers = np.divmod(drawn, len(self._poses))
        maps: Any = [None] * len(numbers)
        if self._augments:
            poses, draws = self._poses[pose_numbers.ravel()], tables[:, self._rows].reshape(-1, columns)
            if options.distort_identities:
                poses = poses @ np.concatenate(list(map(self._distort_identities, numbers, batches)))
            maps = options.maps(poses, draws, (options.width, options.height), self._view)
            maps = maps.reshape(len(numbers), -1, 2, 3)
        return dict(zip(numbers, map(_Drawn, self._items[images], labels, maps)))

    def _distort_identities(self, number: int, batch: sampling.Batch) -> np.ndarray:
        """A matrix for each of this worker's rows.

        Rows that are hard to tell apart share one, which would otherwise give them away: a forgery and its writer's
        images, and the identities that were drawn from one folder.
        """
        sharers = batch.labels.copy()
        if self._imitated is not None:
            imitated = self._imitated[batch.images]
            sharers = np.where(imitated == NO_IDENTITY, sharers, imitated)
        if self._folders is not None:
            has_folder = sharers < len(self._folders)
            sharers[has_folder] = self._folders[sharers[has_folder]]
        draws = sampling.random_table(self._seed, number, len(sharers), DRAWS_PER_DISTORTION, use=2)
        _, first_rows, groups = np.unique(sharers, return_index=True, return_inverse=True)
        return distortions(self.options.distort_identities, draws[first_rows[groups[self._rows]]])

    @property
    def _view(self) -> tuple[int, int]:
        _, height, width = self.options.shape
        return width, height

    def fill(self, number: int, blob: np.ndarray) -> np.ndarray:
        """Write the images of batch `number` into `blob`, and return their labels."""
        if not self._training:
            number %= self._period
        if number not in self._drawn:
            self._drawn = self._draw(range(number, number + 1 + _ROWS_AHEAD // self.options.batch_size))
        items, labels, maps = self._drawn[number]
        pixels = self._cache.take(items)
        if self._training and self.options.photo_changes:
            draws = sampling.random_table(self._seed, number, self.options.batch_size, photo_changes.DRAWS, use=1)
            photo_changes.change(pixels, self.options.photo_changes, draws[self._rows])
        if self._mean_image is not None:
            pixels = np.ascontiguousarray(pixels - self._mean_image)
        if maps is not None:
            pixels = warp(pixels, maps, self._view)
        self.options.fill(blob, pixels)
        return labels
