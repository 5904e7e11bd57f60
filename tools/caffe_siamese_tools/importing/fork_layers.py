"""The layer types of Caffe's forks that have a stand-in. No other code compares their names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable, Mapping

from caffe_siamese_tools.importing import margin_layers, stand_ins
from caffe_siamese_tools.importing.edit import Edit
from caffe_siamese_tools.nets.parts import Layer, is_ours


@dataclass(frozen=True)
class ForkLayer:
    types: tuple[str, ...]  # as the forks spell it
    rewrite: Callable[[Edit], None]
    block: str | None = None  # the field that holds its settings, if stock Caffe lacks it
    defaults: Mapping[str, bool | float | str] = field(default_factory=dict)  # of all the settings in that block
    normalizes: bool = False
    makes_pairs: bool = False


FORK_LAYERS = (
    ForkLayer(("Identity2Verify",), stand_ins.identity2verify, makes_pairs=True),
    ForkLayer(
        ("Normalize", "Normalization", "Norm", "L2Norm", "L2Normalize", "L2Normalization"),
        stand_ins.normalize,
        block="normalize_param",
        defaults={"normalize_type": "L2", "fix_gradient": False, "bp_norm": False},
        normalizes=True,
    ),
    ForkLayer(("Insanity",), stand_ins.insanity, block="insanity_param", defaults={"lb": 5.0, "ub": 10.0}),
    ForkLayer(("DepthwiseConvolution", "DepthWiseConvolution", "DepthwiseConv"), stand_ins.depthwise),
    ForkLayer(("ConvolutionDepthwise", "ConvolutionDepthWise", "ConvDepthwise"), stand_ins.depthwise_by_input),
    ForkLayer(("Flip",), stand_ins.flip, block="flip_param", defaults={"flip_width": True, "flip_height": False}),
    *(
        ForkLayer((margin.type,), margin_layers.refuse_outside_head, margin.block, margin.defaults)
        for margin in margin_layers.MARGIN_LAYERS
    ),
)
BY_TYPE = {name: fork for fork in FORK_LAYERS for name in fork.types}


def is_normalization(layer: Layer) -> bool:
    """Whether it is an L2 normalisation, a fork's or ours."""
    fork = BY_TYPE.get(layer.type)
    return fork.normalizes if fork else is_ours(layer, "L2Normalize")


def makes_pairs(layer: Layer) -> bool:
    fork = BY_TYPE.get(layer.type)
    return fork is not None and fork.makes_pairs
