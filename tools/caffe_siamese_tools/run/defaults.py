"""The settings that follow from the data. docs/training.md lists these rules."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from caffe_siamese.data.augmentation import Augmentation
from caffe_siamese.data.dataset import Dataset, ImageSet, LabelledSet
from caffe_siamese.data.holdout import ENOUGH_IDENTITIES
from caffe_siamese.data.preprocessing import MAX_SIDE, Preprocessing, Resizing
from caffe_siamese.data.sampling import largest_group_batch
from caffe_siamese.data.selection import Selection
from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.backbones import BACKBONES, default_backbone, default_pretrained, defaults_of
from caffe_siamese_tools.nets.chain import can_build_published
from caffe_siamese_tools.nets.layouts import Layout
from caffe_siamese_tools.nets.optimizers import OPTIMIZERS
from caffe_siamese_tools.nets.solver import Schedule
from caffe_siamese_tools.run.content import THUMBNAIL, Content, has_color, mirroring_is_harmless, sample_of
from caffe_siamese_tools.run.hints import InputHints
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.run.start import GivenNet, Start

LONG_RUN = 1000  # steps
SMALL_STEPS = 0.1  # of the usual learning rate
WRITING_SIDE = 136  # fine writing gets at most the area of this square
LEAST_WRITING_SIDE = 96  # a long, low signature is stretched to this height, or a deep net would lose its shape
USUAL_BATCH = 32  # a smaller batch gets no more steps than this one would


def choose_backbone(options: TrainOptions, dataset: Dataset, content: Content, given: GivenNet) -> str:
    if named := options.backbone or given.earlier_backbone():
        return named
    has_few_identities = isinstance(dataset, LabelledSet) and len(dataset.identities) < ENOUGH_IDENTITIES
    size = given.hints.size
    has_detail = content.detail > THUMBNAIL and (size is None or min(size) > THUMBNAIL)
    if has_detail and not options.weights and can_build_published():
        # The net that keeps places has a fresh layer, and so must be trained.
        return default_pretrained(content.is_photo and content.is_laid_out_alike and options.iterations != 0)
    return default_backbone(has_few_identities, size or content.size)


def choose_resizing(hints: InputHints, backbone: str, turns: bool, images: ImageSet, content: Content) -> Resizing:
    channels = hints.channels or (3 if has_color(images, hints.bit_depth) else 1)
    usual = defaults_of(backbone)
    zoom = min(1, (usual.color_side if channels == 3 else usual.grey_side) / max(content.size))
    least = usual.least_side
    if content.stroke and (usual.photo_side or (backbone in BACKBONES and content.detail > THUMBNAIL)):
        zoom, least = min(content.detail, WRITING_SIDE) / math.sqrt(math.prod(content.size)), LEAST_WRITING_SIDE
    elif usual.photo_side:
        zoom = usual.photo_side / math.sqrt(math.prod(content.size))
    height, width = (min(max(round(side * zoom), least), MAX_SIDE) for side in content.size)
    if turns:
        height = width = max(height, width)
    height, width = hints.size or (max(side, hints.crop or 0) for side in usual.size or (height, width))
    if turns and height != width:
        raise InputError(f"--turns wants square images, found {height} x {width}")
    keep_aspect = content.shapes_differ if hints.keep_aspect is None else hints.keep_aspect
    resize, decode = hints.resize or "area", hints.decode or "viewer"
    return Resizing(channels, height, width, resize, decode, hints.bit_depth, hints.align, keep_aspect)


def standardizing(resizing: Resizing, hints: InputHints, training: Selection) -> Preprocessing:
    """The preprocessing that brings the training images to zero mean and unit spread."""
    moments = []
    for item in sample_of(training.dataset):
        pixels = training.cache.take(np.array([item]))[0].astype(float)
        moments.append([pixels.mean(axis=(0, 1)), np.square(pixels).mean(axis=(0, 1))])
    mean, mean_square = np.mean(moments, axis=0)
    spread = np.sqrt(max((mean_square - mean**2).mean(), 1))
    return Preprocessing(
        **asdict(resizing),
        crop=hints.crop or 0,
        mean=tuple(np.round(mean[::-1] if hints.rgb else mean, 1).tolist()),
        scale=float(f"{1 / spread:.3g}"),
        rgb=bool(hints.rgb),
    )


def largest_batch(dataset: Dataset, poses: int = 1) -> int:
    """Of groups, which repeat no image."""
    if not isinstance(dataset, LabelledSet):
        return len(dataset)
    return largest_group_batch(dataset.labels.repeat(poses))


def choose_batch_size(options: TrainOptions, backbone: str, layout: Layout, training: Dataset) -> int:
    usual, larger = defaults_of(backbone).batch_size, defaults_of(backbone).long_run_batch_size
    if larger and not options.iterations and _images_of_run(options, backbone, training) >= LONG_RUN * larger:
        usual = larger
    if not layout.takes_groups:
        if options.batch_size and options.batch_size % 2:
            raise InputError(f"--batch-size is {options.batch_size}, wanted an even number: two images make a pair")
        return options.batch_size or usual
    largest = largest_batch(training, len(options.poses))
    if options.batch_size and options.batch_size > largest:
        raise InputError(f"--batch-size is {options.batch_size}, but there are only {largest} training images")
    return options.batch_size or min(usual, largest)


def _count_images(options: TrainOptions, training: Dataset) -> int:
    return len(training) * len(options.poses)


def _images_of_run(options: TrainOptions, backbone: str, training: Dataset) -> int:
    usual = defaults_of(backbone)
    return min(max(usual.passes * _count_images(options, training), usual.fewest_images), usual.most_images)


def choose_schedule(options: TrainOptions, backbone: str, start: Start, batch_size: int, training: Dataset) -> Schedule:
    usual, iterations = defaults_of(backbone), options.iterations
    if iterations is None:
        iterations = max(_images_of_run(options, backbone, training) // max(batch_size, USUAL_BATCH), 1)
    elif not iterations and start.weights is None:
        raise InputError("--iterations 0 wants a pretrained net: give --weights, or a --backbone that has its own")
    rate = options.learning_rate
    if rate is None:
        factor = SMALL_STEPS if start.wants_small_steps else usual.rate_factor
        rate = float(f"{OPTIMIZERS[options.solver].learning_rate * factor:.3g}")
    return Schedule(
        iterations, options.solver, rate, options.lr_policy, options.momentum, options.weight_decay, options.seed
    )


def choose_augmentation(options: TrainOptions, content: Content, images: int, training: Selection) -> Augmentation:
    """For a run that goes through so many `images`."""
    repeats_images = images > 3 * _count_images(options, training.dataset)
    if options.mirror and options.mirror_identities:
        raise InputError("--mirror takes a mirror image for the same identity, and --mirror-identities for another")
    may_mirror = content.is_photo and options.mirror is None and not options.mirror_identities
    usual: dict[str, Any] = {
        "mirror": may_mirror and mirroring_is_harmless(training),
        "distort": float(repeats_images),
        "photo_changes": float(repeats_images and content.is_photo),
    }
    given = {name: getattr(options, name) for name in usual}
    return Augmentation(**{name: usual[name] if value is None else value for name, value in given.items()})
