"""Faults that can be seen in a net definition. They are reported, since only the author knows the cure."""

from __future__ import annotations

from typing import Iterator

import yaml

from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import MODULE, Layer, is_ours
from caffe_siamese_tools.nets.prototxt import NetFile


def find_faults(file: NetFile) -> list[str]:
    """Each fault once, with the layer that has it."""
    found: dict[str, None] = {}
    for phase, layers in graph.phases(file.layers, file.net.state).items():
        checks = [_broken_pairs(file, layers), _unmade_bottoms(file, layers, phase), _unshared(layers)]
        checks += [_unweighted(layers)] * (phase == "TRAIN")
        found.update({f"{file.where(layer)}: {fault}": None for check in checks for layer, fault in check})
    return list(found)


def _options(layer: Layer) -> dict[str, object]:
    try:
        options = yaml.safe_load(layer.python_param.param_str) if layer.python_param.module == MODULE else None
    except (yaml.YAMLError, RecursionError):
        return {}  # the layer itself will say what is wrong
    return options if isinstance(options, dict) else {}


def _broken_pairs(file: NetFile, layers: list[Layer]) -> Iterator[tuple[Layer, str]]:
    for split in (layer for layer in layers if is_ours(layer, "Identity2Verify")):
        if (len(split.bottom), len(split.top)) != (2, 3):
            yield split, f"has {len(split.bottom)} bottoms and {len(split.top)} tops, wanted 2 and 3"
            continue
        source = graph.producer(layers, split.bottom[1])
        options = _options(source) if source else {}
        batch = (graph.stated_shape(file.net, split.bottom[1]) or [options.get("batch_size")])[0]
        if source:
            data = source.image_data_param, source.data_param, source.hdf5_data_param
            batch = batch or max(settings.batch_size for settings in data)
            block = options.get("block")
            if data[0].shuffle or data[2].shuffle or (options.get("shuffle") and isinstance(block, int) and block % 2):
                yield (
                    source,
                    f"its shuffle breaks the adjacent pairs that {split.name!r} needs: nearly all will be different",
                )
        if isinstance(batch, int) and batch % 2:
            yield source or split, f"an odd batch of {batch} cannot be split into pairs by {split.name!r}"


def _unmade_bottoms(file: NetFile, layers: list[Layer], phase: str) -> Iterator[tuple[Layer, str]]:
    if file.net.input or any(not layer.bottom for layer in layers):  # else the net is not meant for this phase
        for blob in set(graph.inputs_of(layers)).difference(file.net.input):
            yield (
                next(layer for layer in layers if blob in layer.bottom),
                f"nothing makes its bottom {blob!r} in {phase}",
            )


def _unweighted(layers: list[Layer]) -> Iterator[tuple[Layer, str]]:
    read = {blob for layer in layers for blob in layer.bottom}
    for layer in layers:
        is_loss = layer.type == "Python" and "loss" in layer.python_param.layer.lower()
        if is_loss and not layer.loss_weight and read.isdisjoint(layer.top) and not _options(layer).get("watch_only"):
            yield layer, "a Python loss with no loss_weight is never back-propagated; add loss_weight: 1"


def _parameter_names(layer: Layer) -> list[str]:
    """The name under which each of its parameter blobs is shared, or "" for one that is not."""
    count = {
        "Convolution": 1 + layer.convolution_param.bias_term,
        "Deconvolution": 1 + layer.convolution_param.bias_term,
        "InnerProduct": 1 + layer.inner_product_param.bias_term,
        "Embed": 1 + layer.embed_param.bias_term,
        "Scale": (len(layer.bottom) == 1) + layer.scale_param.bias_term,
        "Bias": len(layer.bottom) == 1,
        "BatchNorm": 3,
        "PReLU": 1,
    }.get(layer.type, 0)
    return [layer.param[index].name if index < len(layer.param) else "" for index in range(count)]


def _unshared(layers: list[Layer]) -> Iterator[tuple[Layer, str]]:
    for loss in layers:
        if (loss.type == "ContrastiveLoss" or is_ours(loss, "ContrastiveLoss")) and len(loss.bottom) > 1:
            first, second = (graph.needed_for(layers, blob) for blob in loss.bottom[:2])
            for tower, other in ((first, second), (second, first)):
                shared = {name for layer in other for name in _parameter_names(layer) if name}
                in_both = set(map(id, other))
                for layer in tower:
                    alone = [str(at) for at, name in enumerate(_parameter_names(layer)) if name not in shared]
                    if alone and id(layer) not in in_both:
                        yield (
                            layer,
                            f"the towers do not share its parameter {' and '.join(alone)}; name each alike in both",
                        )
