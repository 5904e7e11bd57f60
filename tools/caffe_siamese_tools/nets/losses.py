"""The table of losses. It loads no Caffe, so that `--help` can read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping

from caffe_siamese.errors import InputError


@dataclass(frozen=True)
class Loss:
    name: str  # for `--loss`
    layer: str  # its class in `caffe_siamese`
    options: Mapping[str, Any]  # that a generated net gives it, unless the user says otherwise
    feature_bottoms: int = 1  # 1 if it takes features and labels; 2 if it takes the two sides of pairs and their sim
    margin_option: str = "margin"  # the one that `--margin` sets
    positive_share: float = 0  # of the margin, the default positive margin
    logged_tops: tuple[str, ...] = ()  # those after the loss
    native_type: str | None = None  # Caffe's own layer for the same, which `--native` takes
    has_centres: bool = False  # a parameter with a row for each training identity
    normalizes: bool = False  # it compares directions, with or without an L2Normalize before it


CONTRASTIVE = Loss(
    "contrastive",
    "ContrastiveLoss",
    {"margin": 1.0},
    feature_bottoms=2,
    native_type="ContrastiveLoss",
)
ARCFACE = Loss(
    "arcface",
    "ArcFaceLoss",
    {"scale": 12, "angular_margin": 0.5, "imprint": True},
    margin_option="angular_margin",
    has_centres=True,
    normalizes=True,
)
LOSSES = (
    CONTRASTIVE,
    Loss(
        CONTRASTIVE.name,
        "AllPairsContrastiveLoss",
        # Different pairs are few once most lie beyond the margin; pushing those harder learns soonest.
        {"margin": 1.2, "negative_weight": 1.5},
        positive_share=1 / 3,
        logged_tops=("same_distance", "different_distance", "active_share"),
    ),
    Loss("triplet", "TripletLoss", {"margin": 0.2, "mining": "all"}),
    Loss("supcon", "SupConLoss", {"temperature": 0.05}),
    ARCFACE,
)
LOSS_NAMES = tuple(dict.fromkeys(loss.name for loss in LOSSES))


def loss_named(name: str, takes_groups: bool) -> Loss:
    """Its form for batches of groups, or for batches of pairs."""
    for loss in LOSSES:
        if loss.name == name and (loss.feature_bottoms == 1) == takes_groups:
            return loss
    raise InputError(f"--loss {name} compares all the images of a batch, so it wants --layout all-pairs")


LEGACY_FAULT = "Caffe's own ContrastiveLoss has a wrong gradient on a GPU with legacy_version"


def has_wrong_gpu_gradient(layer: Any) -> bool:
    """Its gradient for a different pair lacks the factor a - b."""
    return layer.type == CONTRASTIVE.native_type and layer.contrastive_loss_param.legacy_version
