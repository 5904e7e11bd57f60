"""The settings that follow from the data. docs/training.md lists these rules."""

from __future__ import annotations

import dataclasses

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.feed import TURNS
from caffe_siamese.data.holdout import ENOUGH_IDENTITIES
from caffe_siamese.data.preprocessing import MAX_SIDE, Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.run.settings import BUILT_IN, Settings, filled

SAMPLE = 200  # images looked at
DEEPID2_SIZE = 55, 47
SMALL_SIDE, LARGE_SIDE = 32, 64
LEARNING_RATES = {"Adam": 0.001, "RMSProp": 0.001, "SGD": 0.01, "Nesterov": 0.01, "AdaGrad": 0.01, "AdaDelta": 1.0}


def _sample(dataset: Dataset) -> list[int]:
    return np.unique(np.linspace(0, len(dataset) - 1, SAMPLE).astype(int)).tolist()


def choose_layout(settings: Settings, dataset: Dataset) -> Settings:
    listed = dataset.pairs is not None
    settings = filled(settings, layout="slice" if listed else "identity2verify" if settings.native else "all-pairs")
    if settings.native and settings.layout == "all-pairs":
        raise InputError("--native: Caffe has no all-pairs loss; choose another --layout")
    if settings.native and settings.positive_margin:
        raise InputError("--native: Caffe's own loss has no positive margin")
    if not settings.verification_weight and not settings.identification_weight:
        raise InputError("--verification-weight and --identification-weight are both 0, so nothing would be learnt")
    for needed, flag in [
        (settings.layout == "all-pairs", "--layout all-pairs"),
        (settings.identification_weight, "--identification-weight"),
        (settings.turns, "--turns"),
    ]:
        if listed and needed:
            raise InputError(f"{dataset.source}: found a list of pairs, but {flag} wants identities")
    grouped = settings.layout == "all-pairs"
    margin = (1.2 if grouped else 1.0) if settings.margin is None else settings.margin
    if 0 < margin <= (settings.positive_margin or 0):
        raise InputError(f"--positive-margin is {settings.positive_margin:g}, wanted it below the margin, {margin:g}")
    return filled(settings, margin=margin, positive_margin=round(margin / 3, 6) if grouped else 0.0)


def choose_input(settings: Settings, dataset: Dataset) -> Settings:
    """Choose the backbone, and the size and channels of its input."""
    shapes, color = [], False
    for image in _sample(dataset):
        pixels = dataset.read(image, True)
        shapes.append(pixels.shape[:2])
        color = color or (pixels.ndim == 3 and bool((pixels != pixels[..., :1]).any()))
    found: np.ndarray = np.median(shapes, axis=0)
    shown = settings.size or found
    few = 0 < len(dataset.identities) < ENOUGH_IDENTITIES
    settings = filled(settings, backbone="lenet" if few and 16 <= min(shown) <= max(shown) <= SMALL_SIDE else "convnet")
    side = LARGE_SIDE if color and settings.backbone != "lenet" else SMALL_SIDE
    if settings.backbone not in BUILT_IN:
        side = MAX_SIDE  # a net that does not state its input was made for images as they are
    size = np.round(found * min(1, side / found.max())).clip(16 if settings.backbone == "lenet" else 4).astype(int)
    if settings.turns:
        size[:] = size.max()
    size = np.maximum(DEEPID2_SIZE if settings.backbone == "deepid2" else size, settings.crop or 0)
    return filled(settings, size=tuple(size.tolist()), channels=3 if color else 1, resize="linear")


def choose_preprocessing(settings: Settings, dataset: Dataset) -> tuple[Settings, Preprocessing]:
    """Bring the pixels to zero mean and unit spread."""
    assert settings.size and settings.channels and settings.resize
    plain = Preprocessing(settings.channels, *settings.size, settings.resize, settings.crop or 0)
    pixels = (plain.load(dataset, image) for image in _sample(dataset))
    mean, square = np.mean([[each.mean((0, 1)), np.square(each, dtype=float).mean((0, 1))] for each in pixels], 0)
    spread = np.sqrt(max((square - mean**2).mean(), 1))
    settings = filled(settings, mean=tuple(np.round(mean, 1).tolist()), scale=float(f"{1 / spread:.3g}"))
    assert settings.mean and settings.scale is not None
    return settings, dataclasses.replace(plain, mean=settings.mean, scale=settings.scale)


def choose_schedule(settings: Settings, dataset: Dataset) -> Settings:
    """Choose the batch size, the length of the run, its learning rate and how much to distort."""
    images = len(dataset) * (TURNS if settings.turns else 1)
    lenet, built_in = settings.backbone == "lenet", settings.backbone in ("convnet", "deepid2")
    batch = 64 if built_in else 32
    settings = filled(settings, batch_size=min(batch, images) if settings.layout == "all-pairs" else batch)
    assert settings.batch_size
    if settings.layout == "all-pairs" and settings.batch_size > images:
        raise InputError(f"--batch-size is {settings.batch_size}, but there are only {images} training images")
    if settings.layout != "all-pairs" and settings.batch_size % 2:
        raise InputError(f"--batch-size is {settings.batch_size}, wanted an even number: two images make a pair")
    seen = np.clip(60 * images, 20_000, 80_000 if lenet else 1_000_000)
    settings = filled(settings, iterations=int(np.clip(seen // settings.batch_size, 1, seen // 32)))
    assert settings.iterations and settings.batch_size
    rate = LEARNING_RATES[settings.solver] * (0.1 if settings.weights else 2 if settings.backbone == "convnet" else 1)
    repeats = settings.iterations * settings.batch_size / images
    return filled(settings, learning_rate=float(f"{rate:.3g}"), distort=1.0 if repeats > 3 else 0.0)
