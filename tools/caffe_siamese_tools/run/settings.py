"""The settings of a run, once nothing is left to choose."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from caffe_siamese.data.augmentation import Augmentation
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.nets.siamese import Objective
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
        images = self.preprocessing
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
            "layout": self.objective.layout.name,
            "margin": self.objective.margin,
            "positive_margin": self.objective.positive_margin,
            "batch_size": self.batch_size,
            **asdict(self.augmentation),
            **asdict(self.schedule),
        }
