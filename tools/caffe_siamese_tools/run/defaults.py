"""The settings that follow from the data. docs/training.md lists these rules."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict

import numpy as np

from caffe_siamese.data.cache import map_images
from caffe_siamese.data.dataset import Dataset, ImageSet, LabelledSet
from caffe_siamese.data.feed_options import TURNS
from caffe_siamese.data.headers import read_header, shown_size
from caffe_siamese.data.holdout import ENOUGH_IDENTITIES
from caffe_siamese.data.preprocessing import Preprocessing, Resizing
from caffe_siamese.data.sampling import largest_group_batch
from caffe_siamese.data.selection import Selection
from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.backbones import default_backbone, defaults_of
from caffe_siamese_tools.nets.layouts import ALL_PAIRS, IDENTITY2VERIFY, LAYOUTS, SLICE, Layout
from caffe_siamese_tools.nets.optimizers import OPTIMIZERS
from caffe_siamese_tools.nets.siamese import Objective
from caffe_siamese_tools.nets.solver import Schedule
from caffe_siamese_tools.run.hints import InputHints
from caffe_siamese_tools.run.options import TrainOptions

SAMPLE = 200  # images looked at
PASSES = 60
FEWEST_IMAGES = 20_000  # that a run goes through
USUAL_BATCH = 32  # a smaller batch gets no more steps than this one would


def _sample(images: ImageSet) -> np.ndarray:
    return images.items[np.unique(np.linspace(0, len(images) - 1, SAMPLE).astype(int))]


def choose_objective(options: TrainOptions, dataset: Dataset) -> Objective:
    has_identities = isinstance(dataset, LabelledSet)
    if options.layout:
        layout = LAYOUTS[options.layout]
    elif has_identities:
        layout = IDENTITY2VERIFY if options.native else ALL_PAIRS
    else:
        layout = SLICE
    if options.native and not layout.loss.native_type:
        raise InputError(f"--native: Caffe has no {layout.name} loss; choose another --layout")
    if options.native and options.positive_margin:
        raise InputError("--native: Caffe's own loss has no positive margin")
    if not options.verification_weight and not options.identification_weight:
        raise InputError("--verification-weight and --identification-weight are both 0, so nothing would be learnt")
    for wants_identities, flag in [
        (layout.takes_groups, f"--layout {layout.name}"),
        (options.identification_weight, "--identification-weight"),
        (options.turns, "--turns"),
    ]:
        if wants_identities and not has_identities:
            raise InputError(f"{dataset.source}: found a list of pairs, but {flag} wants identities")

    margin = layout.loss.margin if options.margin is None else options.margin
    positive_margin = options.positive_margin
    if positive_margin is None:
        positive_margin = round(margin * layout.loss.positive_share, 6)
    if options.normalize and max(margin, positive_margin) > 2:
        raise InputError(
            f"found a margin of {max(margin, positive_margin):g}, but embeddings of unit length are never "
            "more than 2 apart; give a smaller --margin, or --no-normalize"
        )
    if 0 < margin <= positive_margin:
        raise InputError(f"--positive-margin is {positive_margin:g}, wanted it below the margin, {margin:g}")
    return Objective(
        layout,
        options.native,
        options.normalize,
        margin,
        positive_margin,
        options.verification_weight,
        options.identification_weight,
    )


def typical_size(images: ImageSet) -> tuple[float, ...]:
    """The median height and width. A bad image is passed over here, to be reported with all the others."""
    sizes = []
    for item in _sample(images):
        with suppress(InputError):
            image = images.store.fetch(item)
            header = read_header(image) if isinstance(image, bytes) else None
            sizes.append(shown_size(header) if header else Resizing(1, 1, 1).decoded(images.store, item).shape[:2])
    return tuple(np.median(sizes or [(32, 32)], axis=0).tolist())


def _has_color(images: ImageSet, bit_depth: int | None) -> bool:
    small = Resizing(3, 32, 32, "area", bit_depth=bit_depth)

    def is_in_color(item: int) -> bool:
        try:
            pixels = small.decoded(images.store, item)
        except InputError:
            return False
        return pixels.ndim == 3 and bool((pixels[..., 1:] != pixels[..., :1]).any())

    return any(map_images(is_in_color, _sample(images).tolist()))


def choose_backbone(options: TrainOptions, dataset: Dataset, size: tuple[float, ...]) -> str:
    has_few_identities = isinstance(dataset, LabelledSet) and len(dataset.identities) < ENOUGH_IDENTITIES
    return options.backbone or default_backbone(has_few_identities, size)


def choose_resizing(
    hints: InputHints, backbone: str, turns: bool, images: ImageSet, typical: tuple[float, ...]
) -> Resizing:
    channels = hints.channels or (3 if _has_color(images, hints.bit_depth) else 1)
    usual = defaults_of(backbone)
    shrinking = min(1, (usual.color_side if channels == 3 else usual.grey_side) / max(typical))
    height, width = (max(round(side * shrinking), usual.least_side) for side in typical)
    if turns:
        height = width = max(height, width)
    height, width = hints.size or (max(side, hints.crop or 0) for side in usual.size or (height, width))
    if turns and height != width:
        raise InputError(f"--turns wants square images, found {height} x {width}")
    return Resizing(channels, height, width, hints.resize or "area", hints.decode or "viewer", hints.bit_depth)


def standardizing(resizing: Resizing, crop: int, training: Selection) -> Preprocessing:
    """The preprocessing that brings the training images to zero mean and unit spread."""
    moments = []
    for item in _sample(training.dataset):
        pixels = training.cache.take(np.array([item]))[0].astype(float)
        moments.append([pixels.mean(axis=(0, 1)), np.square(pixels).mean(axis=(0, 1))])
    mean, mean_square = np.mean(moments, axis=0)
    spread = np.sqrt(max((mean_square - mean**2).mean(), 1))
    return Preprocessing(
        **asdict(resizing), crop=crop, mean=tuple(np.round(mean, 1).tolist()), scale=float(f"{1 / spread:.3g}")
    )


def largest_batch(dataset: Dataset, turns: bool) -> int:
    """Of groups, which repeat no image."""
    if not isinstance(dataset, LabelledSet):
        return len(dataset)
    return largest_group_batch(dataset.labels.repeat(TURNS if turns else 1))


def choose_batch_size(options: TrainOptions, backbone: str, layout: Layout, training: Dataset) -> int:
    usual = defaults_of(backbone).batch_size
    if not layout.takes_groups:
        if options.batch_size and options.batch_size % 2:
            raise InputError(f"--batch-size is {options.batch_size}, wanted an even number: two images make a pair")
        return options.batch_size or usual
    largest = largest_batch(training, options.turns)
    if options.batch_size and options.batch_size > largest:
        raise InputError(f"--batch-size is {options.batch_size}, but there are only {largest} training images")
    return options.batch_size or min(usual, largest)


def _count_images(options: TrainOptions, training: Dataset) -> int:
    return len(training) * (TURNS if options.turns else 1)


def choose_schedule(options: TrainOptions, backbone: str, batch_size: int, training: Dataset) -> Schedule:
    usual = defaults_of(backbone)
    images = min(max(PASSES * _count_images(options, training), FEWEST_IMAGES), usual.most_images)
    iterations = options.iterations or max(images // max(batch_size, USUAL_BATCH), 1)
    rate = options.learning_rate
    if rate is None:
        factor = 0.1 if options.weights else usual.rate_factor
        rate = float(f"{OPTIMIZERS[options.solver].learning_rate * factor:.3g}")
    return Schedule(
        iterations, options.solver, rate, options.lr_policy, options.momentum, options.weight_decay, options.seed
    )


def choose_distortion(options: TrainOptions, schedule: Schedule, batch_size: int, training: Dataset) -> float:
    if options.distort is not None:
        return options.distort
    passes = schedule.iterations * batch_size / _count_images(options, training)
    return 1.0 if passes > 3 else 0.0
