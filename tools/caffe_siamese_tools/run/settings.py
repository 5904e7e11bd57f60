"""The settings of a run, once nothing is left to choose."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from caffe_siamese.data.augmentation import Augmentation
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.nets.losses import CONTRASTIVE
from caffe_siamese_tools.nets.objective import Objective
from caffe_siamese_tools.nets.solver import Schedule


@dataclass(frozen=True)
class Settings:
    backbone: str
    preprocessing: Preprocessing
    objective: Objective
    batch_size: int
    augmentation: Augmentation
    schedule: Schedule

    def by_option(self) -> dict[str, Any]:
        """Each choice under the name of the option that would make it."""
        images, objective = self.preprocessing, self.objective
        loss, loss_options = objective.loss, objective.loss_options()
        return {
            "backbone": self.backbone,
            "size": (images.height, images.width),
            "channels": images.channels,
            "resize": images.resize,
            "align": images.align,
            "keep_aspect": images.keep_aspect,
            "rgb": images.rgb,
            "spread": images.spread,
            "crop": images.crop,
            "mean": images.mean,
            "scale": images.scale,
            "layout": objective.layout.name,
            "margin": loss_options.get(loss.margin_option),
            "positive_margin": loss_options.get("positive_margin", 0.0 if loss.name == CONTRASTIVE.name else None),
            "batch_size": self.batch_size,
            **asdict(self.augmentation),
            **asdict(self.schedule),
        }
