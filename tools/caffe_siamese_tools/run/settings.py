"""The options that `generate` and `train` share. The command line is made from this declaration."""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from caffe_siamese.errors import InputError
from caffe_siamese.options import FLAG, TEXT, Kind, choice, integer, number, option, several

S = TypeVar("S")

LAYOUTS = ("all-pairs", "identity2verify", "slice", "towers")
BUILT_IN = ("lenet", "deepid2", "convnet")
SOLVERS = ("Adam", "SGD", "Nesterov", "RMSProp", "AdaGrad", "AdaDelta")


def _size(value: Any) -> tuple[int, ...]:
    sides = several(integer(1, 4096)).convert(re.split("[xX,]", value) if isinstance(value, str) else value)
    height, width = sides * 2 if len(sides) == 1 else sides
    return height, width


def _numbers(value: Any) -> tuple[float, ...]:
    return several(number()).convert(value.split(",") if isinstance(value, str) else value)


SIZE = Kind("a side or HEIGHTxWIDTH, up to 4096", _size)
NUMBERS = Kind("a number, or one per channel with commas between", _numbers)
CHANNELS = Kind("1 or 3", lambda value: choice(1, 3).convert(int(value)))


@dataclass(frozen=True)
class ImageSettings:
    """How images become the net's input. None leaves the choice to the data or the net."""

    size: tuple[int, int] | None = option(SIZE, None, "resize images to this side, or HEIGHTxWIDTH")
    channels: int | None = option(CHANNELS, None, "1 for grey, 3 for BGR")
    resize: str | None = option(choice("linear", "area"), None, "linear, as Caffe resizes, or area, which averages")
    crop: int | None = option(
        integer(0, 4096), None, "then cut a square of this side: anywhere in training, else the middle"
    )
    mean: tuple[float, ...] | None = option(NUMBERS, None, "subtract this from the 0-255 pixels: M or B,G,R")
    scale: float | None = option(number(), None, "then multiply by this")


@dataclass(frozen=True)
class Settings(ImageSettings):
    """What defines a run. `defaults.py` fills in what is None."""

    data: str = option(TEXT, "")
    test: str | None = option(TEXT, None, "data to validate on (default: hold some of DATA out)")
    root: str | None = option(TEXT, None, "where the paths in lists start (default: each list's folder)")
    holdout: float = option(number(0.001, 0.5), 0.1, "share of DATA to hold out, without --test")

    layout: str | None = option(choice(*LAYOUTS), None, f"{', '.join(LAYOUTS)} (default: the first that fits)")
    native: bool = option(FLAG, False, "use Caffe's own ContrastiveLoss")
    backbone: str | None = option(TEXT, None, f"{', '.join(BUILT_IN)}, or a prototxt file")
    feature: str | None = option(TEXT, None, "the prototxt's blob to embed with (default: before its classifier)")
    weights: str | None = option(TEXT, None, "a caffemodel to start from")
    embedding_size: int | None = option(integer(1, 65_536), None, "length of the embedding")
    normalize: bool = option(FLAG, True, "compare raw embeddings, not ones of unit length")

    margin: float | None = option(number(0), None, "different pairs are pushed this far apart")
    positive_margin: float | None = option(number(0), None, "same pairs are left alone inside this distance")
    verification_weight: float = option(number(0), 1.0, "weight of the pair loss")
    identification_weight: float = option(number(0), 0.0, "weight of a softmax over the identities, as in DeepID2")

    batch_size: int | None = option(integer(3, 32_768), None, "images per step, over all workers")
    images_per_identity: int = option(integer(2), 4, "in a batch of the all-pairs layout")
    same_ratio: float = option(number(0.001, 0.999), 0.5, "share of same pairs in the other layouts")
    mirror: bool = option(FLAG, False, "flip half the training images left to right")
    distort: float | None = option(number(0, 5), None, "strength of random affine distortions; 0 for none")
    turns: bool = option(FLAG, False, "train on quarter turns as further identities (for characters)")
    cache_mb: int = option(integer(0), 1024, "memory for the decoded images of each data set, per worker")

    iterations: int | None = option(integer(1), None, "training steps")
    solver: str = option(choice(*SOLVERS), "Adam", ", ".join(SOLVERS))
    learning_rate: float | None = option(number(0), None, "at the start")
    lr_policy: str = option(choice("poly", "fixed"), "poly", "poly, which falls to 0 by the last step, or fixed")
    momentum: float = option(number(0, 0.9999), 0.9, "for the solvers that have one")
    weight_decay: float = option(number(0), 0.0, "L2 penalty")
    seed: int = option(integer(0), 0, "for the weights and the batches")
    far: float | None = option(
        number(1e-9, 0.999), None, "set the threshold at this false-accept rate, not at equal error"
    )

    def absolute(self) -> Settings:
        """With every path independent of the working directory."""
        paths = {name: getattr(self, name) for name in ("data", "test", "root", "weights", "backbone")}
        if self.backbone in BUILT_IN:
            del paths["backbone"]
        return dataclasses.replace(self, **{name: os.path.abspath(path) for name, path in paths.items() if path})


def filled(settings: S, **defaults: Any) -> S:
    """`settings` with `defaults` in the place of None."""
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)  # type: ignore[type-var]


def flag_of(field: dataclasses.Field[Any]) -> str:
    """A setting's name on the command line."""
    return ("--no-" if field.default is True else "--") + field.name.replace("_", "-")


def with_stated(settings: S, stated: Any) -> S:
    if stated.channels not in (None, 1, 3) and not settings.channels:  # type: ignore[attr-defined]
        raise InputError(f"found an input of {stated.channels} channels, wanted grey or BGR")
    size, crop = (stated.size, stated.crop) if stated.size else (stated.crop and (stated.crop,) * 2, None)
    return filled(settings, channels=stated.channels, size=size, crop=crop, mean=stated.mean, scale=stated.scale)
