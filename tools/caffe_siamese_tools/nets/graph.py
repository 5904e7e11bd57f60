"""Questions about a net definition: which layers run, what a blob depends on, what shape comes in."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from caffe_siamese_tools.nets.parts import Layer, Net
from caffe_siamese_tools.system.pycaffe import pb


def runs_in(layer: Layer, phase: int, state: object = None) -> bool:
    """Caffe's rule for `include` and `exclude`, under the net's own `state` of level and stages."""
    level, stages = getattr(state, "level", 0), set(getattr(state, "stage", ()))

    def holds(rule: Layer) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or level >= rule.min_level)
            and (not rule.HasField("max_level") or level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def phases(layers: Sequence[Layer], state: object) -> dict[str, list[Layer]]:
    """The layers that run in TRAIN, and those that run in TEST."""
    return {name: [layer for layer in layers if runs_in(layer, phase, state)] for name, phase in pb.Phase.items()}


def producer(layers: Sequence[Layer], blob: str) -> Layer | None:
    """The layer that makes `blob`, not counting those that then change it in place."""
    return next((layer for layer in layers if blob in layer.top and blob not in layer.bottom), None)


def needed_for(layers: Sequence[Layer], blob: str) -> list[Layer]:
    """The layers that the final value of `blob` depends on, in order."""
    wanted, kept = {blob}, []
    for layer in reversed(layers):
        if wanted.intersection(layer.top):
            kept.append(layer)
            wanted.difference_update(layer.top)
            wanted.update(layer.bottom)
    return kept[::-1]


def rename_blob(layers: Sequence[Layer], old: str, new: str) -> None:
    for layer in layers:
        for names in (layer.bottom, layer.top):
            names[:] = [new if name == old else name for name in names]


def inputs_of(layers: Sequence[Layer]) -> list[str]:
    """The blobs that `layers` read before any of them has written them."""
    made: set[str] = set()
    inputs: dict[str, None] = {}
    for layer in layers:
        inputs.update(dict.fromkeys(name for name in layer.bottom if name not in made))
        made.update(layer.top)
    return list(inputs)


def namesakes(layers: Sequence[Layer]) -> list[Layer]:
    """The layers with weights whose name another has. Caffe accepts them, but loads weights into one only."""
    uses = Counter(layer.name for layer in layers)
    return [layer for layer in layers if uses[layer.name] > 1 and count_parameters(layer)]


def count_parameters(layer: Layer) -> int:
    """How many parameter blobs Caffe gives a layer."""
    return {
        "Convolution": 1 + layer.convolution_param.bias_term,
        "Deconvolution": 1 + layer.convolution_param.bias_term,
        "InnerProduct": 1 + layer.inner_product_param.bias_term,
        "Embed": 1 + layer.embed_param.bias_term,
        "Scale": (len(layer.bottom) == 1) + layer.scale_param.bias_term,
        "Bias": len(layer.bottom) == 1,
        "BatchNorm": 3,
        "PReLU": 1,
    }.get(layer.type, 0)


def cut_axis(layer: Layer) -> int | None:
    """The axis along which a Slice parts its bottom, or a Concat joins its; None for other layers."""
    if layer.type not in ("Slice", "Concat"):
        return None
    kind = layer.type.lower()
    settings = getattr(layer, f"{kind}_param")
    return getattr(settings, f"{kind}_dim") if settings.HasField(f"{kind}_dim") else settings.axis


def stated_shape(net: Net, blob: str) -> tuple[int, ...]:
    """The shape of an input blob, where the definition gives it; else empty."""
    if blob in net.input:
        at = list(net.input).index(blob)
        return tuple(net.input_shape[at].dim if at < len(net.input_shape) else net.input_dim[4 * at : 4 * at + 4])
    source = producer(net.layer, blob)
    if source is None:
        return ()
    if source.type == "MemoryData":
        memory = source.memory_data_param
        return memory.batch_size, memory.channels, memory.height, memory.width
    shapes = source.input_param.shape or source.dummy_data_param.shape
    return tuple(shapes[min(list(source.top).index(blob), len(shapes) - 1)].dim) if shapes else ()
