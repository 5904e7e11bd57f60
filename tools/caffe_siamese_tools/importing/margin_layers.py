"""The forks' layers that put a margin on the cosine between a feature and its own class centre."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Callable, Mapping, NamedTuple

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.edit import Edit
from caffe_siamese_tools.nets.parts import short


class Margins(NamedTuple):
    """The own class scores cos(theta + angular) - cosine."""

    angular: float = 0.0
    cosine: float = 0.0
    in_test: bool = True  # whether the fork applies them in TEST too
    difference: str = ""  # where the fork computes something else than ArcFaceLoss
    note: str = ""


@dataclass(frozen=True)
class MarginLayer:
    type: str
    block: str  # the field that holds its settings
    defaults: Mapping[str, bool | float]  # of all the settings in that block
    margins: Callable[[Any], Margins]  # from that block; raises InputError if ArcFaceLoss cannot do the same


def _added_to_cosine(settings: Any) -> Margins:
    if settings.HasField("bias_base"):
        raise InputError("its margin is annealed (bias_base), and ArcFaceLoss has a fixed one")
    if settings.bias > 0:
        raise InputError(f"found bias {settings.bias:g}, wanted a margin, which is 0 or less")
    margin = abs(short(settings.bias))
    if not margin:
        return Margins()
    difference = (
        f"the fork spares a row the margin while its own cosine is {margin:g} or less; "
        "ArcFaceLoss never does, so it logs a higher loss until the rows are past that"
    )
    return Margins(cosine=margin, in_test=False, difference=difference)


def _added_to_angle(settings: Any) -> Margins:
    return Margins(short(settings.m), note="the margin applies in TEST, as in the fork on a CPU but not on a GPU")


def _combined(settings: Any) -> Margins:
    """The fork's formula is cos(m1 * theta + m2) - m3."""
    if settings.m1 != 1:
        raise InputError(f"found m1 {settings.m1:g}, wanted 1, since ArcFaceLoss does not multiply the angle")
    angular, difference = short(settings.m2), ""
    if angular > 0:
        difference = (
            f"where a row's own cosine is below {-math.cos(angular):.2f}, so that the angle would pass pi, "
            "the fork's cost falls again, and that of ArcFaceLoss goes on rising"
        )
    return Margins(angular, short(settings.m3), difference=difference)


# `transform_test` is accepted, but in none of the forks does it have an effect.
_ANNEALING = {"bias_base": 0.0, "bias_gamma": 0.0, "bias_power": 1.0, "bias_min": 0.0, "bias_max": 0.0, "iteration": 0}
MARGIN_LAYERS = (
    MarginLayer(
        "LabelSpecificAdd",
        "label_specific_add_param",
        {"bias": 0.0, "transform_test": False, **_ANNEALING},
        _added_to_cosine,
    ),
    MarginLayer("CosinAddm", "cosin_add_m_param", {"m": 0.5, "transform_test": False}, _added_to_angle),
    MarginLayer(
        "CombinedMargin",
        "combined_margin_param",
        {"m1": 4.0, "m2": 0.5, "m3": 0.35, "transform_test": False},
        _combined,
    ),
)
BY_TYPE = {margin.type: margin for margin in MARGIN_LAYERS}


def refuse_outside_head(edit: Edit) -> None:
    """For what is left once margin_heads.py has rewritten the whole heads."""
    kind = "normalised InnerProduct" if edit.layer.type == "InnerProduct" else edit.layer.type
    raise edit.refusal(f"a {kind} has a stand-in only within a margin head that ends in a SoftmaxWithLoss")
