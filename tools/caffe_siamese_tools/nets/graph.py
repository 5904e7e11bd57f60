"""Questions about a net definition: which layers run, what a blob depends on, what shape comes in."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from caffe_siamese_tools.nets.losses import LOSSES
from caffe_siamese_tools.nets.parts import Layer, Net, is_ours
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

    if layer.include:
        return any(holds(rule) for rule in layer.include)
    return not any(holds(rule) for rule in layer.exclude)


def phases(layers: Sequence[Layer], state: object) -> dict[str, list[Layer]]:
    """The layers that run in TRAIN, and those that run in TEST."""
    return {name: [layer for layer in layers if runs_in(layer, phase, state)] for name, phase in pb.Phase.items()}


def free_from_phase(layer: Layer) -> None:
    """Make a layer run in every phase, and in any build of Caffe."""
    for name in ("include", "exclude", "phase"):
        layer.ClearField(name)
    for _, settings in layer.ListFields():
        if hasattr(settings, "engine") and settings.engine == settings.CUDNN:
            settings.ClearField("engine")  # the default is cuDNN too, where there is one


def free_from_batch_statistics(layer: Layer) -> None:
    """Drop a BatchNorm's `use_global_stats: false`, with which an embedding would depend on its batch."""
    settings = layer.batch_norm_param
    if settings.HasField("use_global_stats") and not settings.use_global_stats:
        settings.ClearField("use_global_stats")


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


def is_constant(layers: Sequence[Layer], blob: str) -> bool:
    """Whether `blob` is made of Parameter layers alone, and so is the same for every image."""
    path = needed_for(layers, blob)
    sources = [layer for layer in path if not layer.bottom]
    return bool(sources) and not inputs_of(path) and all(layer.type == "Parameter" for layer in sources)


def without_data_layers(layers: Sequence[Layer]) -> list[Layer]:
    """A Parameter layer has no bottom either, but it holds weights."""
    return [layer for layer in layers if layer.bottom or layer.type == "Parameter"]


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


def names_in(layers: Sequence[Layer]) -> set[str]:
    """The names of `layers` and of all their blobs."""
    return {name for layer in layers for name in (layer.name, *layer.bottom, *layer.top)}


def unused_name(name: str, taken: set[str]) -> str:
    """`name`, lengthened until it is not among the `taken`, to which it is then added."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def is_loss(layer: Layer) -> bool:
    """By its weight or by its type's name, which also tells for the losses of forks and in Python."""
    return any(layer.loss_weight) or "loss" in (layer.type + layer.python_param.layer).lower()


def namesakes(layers: Sequence[Layer]) -> list[Layer]:
    """The layers with weights whose name another has. Caffe accepts them, but loads weights into one only."""
    uses = Counter(layer.name for layer in layers)
    return [layer for layer in layers if uses[layer.name] > 1 and count_parameters(layer)]


def count_parameters(layer: Layer) -> int:
    """How many parameter blobs Caffe gives a layer."""
    # Scale and Bias learn their operand unless a second bottom gives it.
    operand = 1 if len(layer.bottom) == 1 else 0
    counts = {
        "BatchNorm": 3,
        "Bias": operand,
        "Convolution": 2 if layer.convolution_param.bias_term else 1,
        "Deconvolution": 2 if layer.convolution_param.bias_term else 1,
        "Embed": 2 if layer.embed_param.bias_term else 1,
        "InnerProduct": 2 if layer.inner_product_param.bias_term else 1,
        "Parameter": 1,
        "PReLU": 1,
        "Scale": operand + 1 if layer.scale_param.bias_term else operand,
    }
    if any(loss.has_centres and is_ours(layer, loss.layer) for loss in LOSSES):
        return 1
    return counts.get(layer.type, 0)


def cut_axis(layer: Layer) -> int | None:
    """The axis along which a Slice parts its bottom, or a Concat joins its; None for other layers."""
    if layer.type == "Slice":
        settings = layer.slice_param
        return settings.slice_dim if settings.HasField("slice_dim") else settings.axis
    if layer.type == "Concat":
        settings = layer.concat_param
        return settings.concat_dim if settings.HasField("concat_dim") else settings.axis
    return None


def stated_shape(net: Net, blob: str) -> tuple[int, ...]:
    """The shape of an input blob, where the definition gives it; else empty."""
    if blob in net.input:
        index = list(net.input).index(blob)
        if index < len(net.input_shape):
            return tuple(net.input_shape[index].dim)
        return tuple(net.input_dim[4 * index : 4 * index + 4])
    source = producer(net.layer, blob)
    if source is None:
        return ()
    if source.type == "MemoryData":
        memory = source.memory_data_param
        return memory.batch_size, memory.channels, memory.height, memory.width
    shapes = source.input_param.shape or source.dummy_data_param.shape
    if not shapes:
        return ()
    index = min(list(source.top).index(blob), len(shapes) - 1)  # one shape may serve every top
    return tuple(shapes[index].dim)
