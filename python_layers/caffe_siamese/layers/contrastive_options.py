"""The options that the two contrastive losses share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.layers.loss import MAGNITUDE, LossOptions
from caffe_siamese.maths.pair_cost import LEGACY, LINEAR, SQUARED, pack_rule
from caffe_siamese.options import FLAG, option


@dataclass(frozen=True)
class ContrastiveOptions(LossOptions):
    margin: float = option(MAGNITUDE, 1.0)
    positive_margin: float = option(MAGNITUDE, 0.0)
    legacy_version: bool = option(FLAG, False)
    linear: bool = option(FLAG, False)

    def __post_init__(self) -> None:
        if self.linear and self.legacy_version:
            raise InputError("found both linear and legacy_version, wanted at most one")

    @cached_property
    def rule(self) -> np.ndarray:
        """The settings of `maths.pair_cost`."""
        form = LINEAR if self.linear else LEGACY if self.legacy_version else SQUARED
        return pack_rule(form, self.margin, self.positive_margin)
