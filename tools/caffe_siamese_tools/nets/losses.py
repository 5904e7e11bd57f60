"""The table of losses. It loads no Caffe, so that `--help` can read it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping

SAME_DISTANCE, DIFFERENT_DISTANCE = "same_distance", "different_distance"


@dataclass(frozen=True)
class Loss:
    layer: str  # its class in `caffe_siamese`
    feature_bottoms: int  # 1 if it takes features and labels; 2 if it takes the two sides of pairs and their sim
    margin: float
    positive_share: float = 0.0  # of the margin, the default positive margin
    options: Mapping[str, Any] = field(default_factory=dict)  # that a generated net always gives it
    logged_tops: tuple[str, ...] = ()  # those after the loss
    native_type: str | None = None  # Caffe's own layer for the same, which `--native` takes


ALL_PAIRS_CONTRASTIVE = Loss(
    "AllPairsContrastiveLoss",
    feature_bottoms=1,
    margin=1.2,
    positive_share=1 / 3,
    # Different pairs are few once most lie beyond the margin; pushing those harder learns soonest.
    options={"negative_weight": 1.5},
    logged_tops=(SAME_DISTANCE, DIFFERENT_DISTANCE, "active_share"),
)
CONTRASTIVE = Loss("ContrastiveLoss", feature_bottoms=2, margin=1.0, native_type="ContrastiveLoss")

LOSSES = (ALL_PAIRS_CONTRASTIVE, CONTRASTIVE)

LEGACY_FAULT = "Caffe's own ContrastiveLoss has a wrong gradient on a GPU with legacy_version"


def has_wrong_gpu_gradient(layer: Any) -> bool:
    """Its gradient for a different pair lacks the factor a - b."""
    return layer.type == CONTRASTIVE.native_type and layer.contrastive_loss_param.legacy_version
