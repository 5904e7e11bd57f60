"""The options of `generate` and `train`, as the user gives them. The command line is made from this declaration.

None leaves a choice to the data or the net: `defaults.py` makes it, and `settings.py` holds the result.
"""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass
from typing import Any

from caffe_siamese.data.new_identities import NewIdentities
from caffe_siamese.data.options import FACE, INK, ReadOptions
from caffe_siamese.options import FLAG, PATH, TEXT, Kind, choice, integer, number, option, several
from caffe_siamese_tools.nets.backbones import BACKBONES
from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.nets.losses import CONTRASTIVE, LOSS_NAMES
from caffe_siamese_tools.nets.optimizers import OPTIMIZERS


def _size(value: Any) -> tuple[int, ...]:
    sides = several(integer(1, 4096)).convert(re.split("[xX,]", value) if isinstance(value, str) else value)
    height, width = sides * 2 if len(sides) == 1 else sides
    return height, width


def _numbers(value: Any) -> tuple[float, ...]:
    return several(number()).convert(value.split(",") if isinstance(value, str) else value)


SIZE = Kind("a side or HEIGHTxWIDTH, up to 4096", _size)
NUMBERS = Kind("a number, or one per channel with commas between", _numbers)
FAR = number(1e-9, 0.999)
CHANNELS = Kind("1 or 3", lambda value: choice(1, 3).convert(integer(1, 3).convert(value)))


@dataclass(frozen=True)
class ImageOptions:
    """How images become the net's input. None leaves the choice to the data or the net."""

    size: tuple[int, int] | None = option(SIZE, None, "resize images to this side, or HEIGHTxWIDTH")
    channels: int | None = option(CHANNELS, None, "1 for grey, 3 for colour")
    align: str | None = option(
        choice(FACE, INK), None, "face: find the face and align it; ink: centre and scale the writing"
    )
    face_detector: str | None = option(PATH, None, "YuNet's ONNX file (default: download it)", metavar="FILE")
    keep_aspect: bool | None = option(FLAG, None, "pad images to the size, and do not stretch them")
    resize: str | None = option(choice("linear", "area"), None, "area, which averages, or linear, as Caffe resizes")
    crop: int | None = option(
        integer(0, 4096), None, "then cut a square of this side: anywhere in training, else the middle"
    )
    rgb: bool | None = option(FLAG, None, "the net wants RGB, not Caffe's BGR")
    mean: tuple[float, ...] | None = option(NUMBERS, None, "subtract this from the 0-255 pixels: M, or M,M,M")
    scale: float | None = option(number(), None, "then multiply by this")
    spread: tuple[float, ...] | None = option(NUMBERS, None, "and divide by this: S, or S,S,S")
    bit_depth: int | None = option(
        integer(1, 32), None, "bits in use in deep images that do not say, such as 12", metavar="BITS"
    )


@dataclass(frozen=True)
class TrainOptions(NewIdentities, ReadOptions, ImageOptions):
    """What defines a run."""

    data: str = option(PATH, "")
    test: str | None = option(PATH, None, "data to validate on (default: hold some of DATA out)", metavar="DATA")
    holdout: float | None = option(number(0.001, 0.5), None, "share of DATA to hold out, without --test")

    layout: str | None = option(
        choice(*LAYOUTS),
        None,
        f"{', '.join(LAYOUTS)} (default: all-pairs; slice for a list of pairs; identity2verify with --native)",
    )
    native: bool = option(FLAG, False, "use Caffe's own ContrastiveLoss")
    backbone: str | None = option(PATH, None, f"{', '.join(BACKBONES)}, a prototxt or an ONNX file")
    feature: str | None = option(TEXT, None, "the file's blob to embed with (default: before its classifier)")
    weights: str | None = option(PATH, None, "a caffemodel to start from", metavar="FILE")
    embedding_size: int | None = option(integer(1, 65_536), None, "length of the embedding")
    normalize: bool = option(FLAG, True, "compare raw embeddings, not ones of unit length")

    loss: str = option(choice(*LOSS_NAMES), CONTRASTIVE.name, ", ".join(LOSS_NAMES))
    loss_options: str | None = option(TEXT, None, "for its layer, such as 'mining: batch-hard'", metavar="OPTIONS")
    margin: float | None = option(number(0), None, "the loss's: a distance, or for arcface an angle in radians")
    positive_margin: float | None = option(number(0), None, "same pairs are left alone inside this distance")
    verification_weight: float = option(number(0), 1.0, "weight of that loss")
    identification_weight: float = option(number(0), 0.0, "weight of a softmax over the identities, as in DeepID2")

    batch_size: int | None = option(integer(3, 32_768), None, "images per step, over all workers")
    images_per_identity: int = option(integer(2), 4, "in a batch of the all-pairs layout")
    within_folders: bool = option(FLAG, False, "batch identities with others of their parent folder, which look alike")
    same_ratio: float = option(number(0.001, 0.999), 0.5, "share of same pairs in the other layouts")
    mirror: bool | None = option(FLAG, None, "flip half the training images left to right")
    distort: float | None = option(number(0, 5), None, "strength of random affine distortions; 0 for none")
    photo_changes: float | None = option(
        number(0, 2), None, "strength of random changes of light and colour, and of hidden patches", metavar="STRENGTH"
    )
    cache_mb: int = option(integer(0), 1024, "memory for the decoded images of each data set")

    iterations: int | None = option(integer(0), None, "training steps; 0 makes a run of a pretrained net as it is")
    solver: str = option(choice(*OPTIMIZERS), "Adam", ", ".join(OPTIMIZERS))
    learning_rate: float | None = option(number(0), None, "at the start")
    lr_policy: str = option(choice("poly", "fixed"), "poly", "poly, which falls to 0 by the last step, or fixed")
    momentum: float = option(number(0, 0.9999), 0.9, "for the solvers that have one")
    weight_decay: float = option(number(0), 0.0, "L2 penalty")
    seed: int = option(integer(0), 0, "for the weights and the batches")
    far: float | None = option(FAR, None, "set the threshold at this false-accept rate, not at equal error")

    def absolute(self) -> TrainOptions:
        """With every path independent of the working directory."""
        paths = {name: getattr(self, name) for name in ("data", "test", "root", "weights", "backbone", "face_detector")}
        if self.backbone in BACKBONES:
            del paths["backbone"]
        changes: dict[str, Any] = {name: os.path.abspath(path) for name, path in paths.items() if path}
        return dataclasses.replace(self, **changes)


def flag_of(field: dataclasses.Field[Any]) -> str:
    """An option's name on the command line."""
    prefix = "--no-" if field.default is True else "--"
    return prefix + field.name.replace("_", "-")
