"""Making single layers, and turning messages into text."""

from __future__ import annotations

import math
import re
from typing import Any, Iterable, Mapping, Sequence

import numpy as np
import yaml
from google.protobuf import text_format

from caffe_siamese_tools.system.pycaffe import pb

Layer = Any  # a LayerParameter
Net = Any  # a NetParameter
MODULE = "caffe_siamese"
STATISTICS_MEMORY = 0.95  # Caffe's 0.999 leaves BatchNorm's statistics a thousand steps behind the weights


def layer(kind: str, name: str, bottoms: Sequence[str], tops: Sequence[str] | None = None, **fields: Any) -> Layer:
    """A layer whose one top bears its name, unless `tops` says otherwise."""
    return pb.LayerParameter(name=name, type=kind, bottom=bottoms, top=[name] if tops is None else tops, **fields)


class _OptionWriter(yaml.SafeDumper):
    """Also quotes the text that `parse_param_str` would take for Python's None or a tuple."""


_OptionWriter.add_implicit_resolver("!python", re.compile(r"None$|.*[('\"]"), None)


def python_param(kind: str, options: Mapping[str, Any]) -> dict[str, str]:
    """The `python_param` for one of our layers. YAML's own quoting keeps a path text, whatever is in it."""
    plain = {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}
    text = yaml.dump(plain, Dumper=_OptionWriter, default_flow_style=True, sort_keys=False, width=math.inf).strip()
    return {"module": MODULE, "layer": kind, **({"param_str": text} if options else {})}


def python_layer(
    kind: str, name: str, bottoms: Sequence[str], tops: Sequence[str], options: Mapping[str, Any], **fields: Any
) -> Layer:
    return layer("Python", name, bottoms, tops, python_param=python_param(kind, options), **fields)


def is_ours(candidate: Layer, *kinds: str) -> bool:
    return candidate.python_param.module == MODULE and candidate.python_param.layer in kinds


def frozen(count: int) -> list[dict[str, float]]:
    """`param` entries for blobs that the solver must leave alone."""
    return [{"lr_mult": 0, "decay_mult": 0}] * count


def param_specs(owner: Layer, count: int) -> Sequence[Any]:
    """The `param` entries of a layer with `count` blobs, adding those it lacks."""
    while len(owner.param) < count:
        owner.param.add()
    return owner.param


def input_layer(name: str, shape: Sequence[int]) -> Layer:
    return layer("Input", name, [], input_param={"shape": [{"dim": shape}]})


def inner_product(name: str, bottom: str, outputs: int) -> Layer:
    fields = {"num_output": outputs, "weight_filler": {"type": "xavier"}}
    return layer("InnerProduct", name, [bottom], inner_product_param=fields)


def batch_norm(name: str, bottom: str, top: str) -> Layer:
    memory = {"moving_average_fraction": STATISTICS_MEMORY}
    return layer("BatchNorm", name, [bottom], [top], param=frozen(3), batch_norm_param=memory)


def short(value: float) -> float:
    """A message's float32 with the digits it was typed with: 0.2, not 0.20000000298."""
    return float(str(np.float32(value)))


def copy_of(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def net_of(name: str, layers: Iterable[Layer]) -> Net:
    return pb.NetParameter(name=name, layer=layers)


def to_text(message: Any) -> str:
    return text_format.MessageToString(message)
