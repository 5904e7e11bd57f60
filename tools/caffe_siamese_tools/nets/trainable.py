"""Making a tower trainable when its definition was written only to run."""

from __future__ import annotations

import math
from typing import Container

from caffe_siamese_tools.nets.parts import Layer, inner_product, layer, param_specs
from caffe_siamese_tools.nets.tower import STATISTICS_MEMORY, Tower

_FILLERS = {
    "Convolution": ("convolution_param", "msra"),
    "Deconvolution": ("convolution_param", "msra"),
    "InnerProduct": ("inner_product_param", "xavier"),
}


def make_trainable(
    tower: Tower, shape: tuple[int, int, int], embedding_size: int | None, pretrained: Container[str]
) -> None:
    """Mend `tower` in place, and end it in a flat embedding. `pretrained` names the layers that get weights."""
    for one in tower.layers:
        if one.type == "BatchNorm":
            _learn_statistics(one, one.name in pretrained)
            continue
        if one.type in _FILLERS:
            field, kind = _FILLERS[one.type]
            filler = getattr(one, field).weight_filler
            if filler.type == "constant" and filler.value == 0:  # Caffe's default, from which nothing is learnt
                filler.type = kind
        if one.name not in pretrained and one.param and one.param[0].lr_mult == 0:  # it would stay random
            for spec in one.param:
                spec.ClearField("lr_mult")
    if embedding_size:
        tower.append(inner_product(tower.unused("embedding"), tower.feature, embedding_size))
    elif math.prod(tuple(tower.build(shape).blobs[tower.feature].shape)[2:]) > 1:
        tower.append(layer("Flatten", tower.unused("embedding"), [tower.feature]))


def _learn_statistics(norm: Layer, pretrained: bool) -> None:
    """Statistics stay pinned only if they are loaded."""
    settings = norm.batch_norm_param
    if not (pretrained and settings.use_global_stats):
        settings.ClearField("use_global_stats")  # then the phase decides
        if not settings.HasField("moving_average_fraction"):
            settings.moving_average_fraction = STATISTICS_MEMORY
    for spec in param_specs(norm, 3):
        spec.lr_mult = spec.decay_mult = 0
