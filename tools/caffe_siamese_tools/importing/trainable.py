"""Making a tower trainable when its definition was written only to run."""

from __future__ import annotations

import math
from typing import Container

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import STATISTICS_MEMORY, Layer, inner_product, layer, param_specs
from caffe_siamese_tools.nets.tower import Tower

_MAX_VALUES = 2**29  # of float32, in the 2 GB that a caffemodel can be
_FILLERS = {
    "Convolution": ("convolution_param", "msra"),
    "Deconvolution": ("convolution_param", "msra"),
    "InnerProduct": ("inner_product_param", "xavier"),
}


def make_trainable(
    tower: Tower, shape: tuple[int, int, int], embedding_size: int | None, pretrained: Container[str]
) -> None:
    """Mend `tower` in place, and end it in a flat embedding. `pretrained` names the layers that get weights."""
    for owner in tower.layers:
        if owner.type == "BatchNorm":
            learn_statistics(owner, pinned_if_asked=owner.name in pretrained)
        elif owner.type in _FILLERS:
            _learn_weights(owner, owner.name in pretrained)
    feature = tuple(tower.build(shape).blobs[tower.feature].shape)
    if embedding_size:
        if math.prod(feature) * embedding_size > _MAX_VALUES:
            raise InputError(
                f"{tower.feature!r} has {math.prod(feature):,} values, too many to project to {embedding_size}; "
                "choose a smaller --feature or --embedding-size"
            )
        tower.append(inner_product(tower.unused("embedding"), tower.feature, embedding_size))
    elif math.prod(feature[2:]) > 1:
        tower.append(layer("Flatten", tower.unused("embedding"), [tower.feature]))
    _let_gradients_pass_reshapes(tower.layers)


def _let_gradients_pass_reshapes(layers: list[Layer]) -> None:
    """Flatten points its bottom at its own gradient, which a Reshape before it then never hands on. A Reshape would."""
    for index, flatten in enumerate(layers):
        source = graph.producer(layers[:index], flatten.bottom[0]) if flatten.type == "Flatten" else None
        if source is not None and source.type == "Reshape" and flatten.flatten_param.end_axis == -1:
            flatten.type = "Reshape"
            flatten.reshape_param.axis = flatten.flatten_param.axis
            flatten.reshape_param.shape.dim.append(-1)
            flatten.ClearField("flatten_param")


def _learn_weights(owner: Layer, pretrained: bool) -> None:
    """A frozen layer stays so only if its weights are loaded, or set by design."""
    field, kind = _FILLERS[owner.type]
    filler = getattr(owner, field).weight_filler
    if filler.type == "constant" and filler.value == 0:  # Caffe's default, from which nothing is learnt
        filler.type = kind
    starts_random = not pretrained and filler.type not in ("constant", "bilinear")
    is_frozen = bool(owner.param) and owner.param[0].lr_mult == 0
    if starts_random and is_frozen:
        for spec in owner.param:
            spec.ClearField("lr_mult")


def learn_statistics(norm: Layer, pinned_if_asked: bool) -> None:
    """Statistics stay pinned only if they are loaded."""
    settings = norm.batch_norm_param
    if not (pinned_if_asked and settings.use_global_stats):
        settings.ClearField("use_global_stats")  # then the phase decides
        if not settings.HasField("moving_average_fraction"):
            settings.moving_average_fraction = STATISTICS_MEMORY
    for spec in param_specs(norm, 3):  # the layer updates its statistics itself; the solver must not
        spec.lr_mult = spec.decay_mult = 0
