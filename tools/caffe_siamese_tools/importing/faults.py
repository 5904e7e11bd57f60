"""Faults that can be seen in a net definition. They are reported, since only the author knows the cure."""

from __future__ import annotations

from typing import Any, Iterator

import yaml

from caffe_siamese_tools.importing.feature import is_loss
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import MODULE, Layer, is_ours


def find_faults(file: NetFile) -> list[str]:
    """Each fault once, with the layer that has it."""
    found: dict[str, None] = {}
    for phase, layers in graph.phases(file.layers, file.net.state).items():
        checks = [_broken_pairs(file, layers), _unmade_bottoms(file, layers, phase), _unshared(layers)]
        checks += [_odd_halves(file, layers), _namesakes(layers)]
        checks += [_unweighted(layers)] * (phase == "TRAIN")
        found.update({f"{file.where(layer)}: {fault}": None for check in checks for layer, fault in check})
    return list(found)


def _options(layer: Layer) -> dict[str, Any]:
    try:
        options = yaml.safe_load(layer.python_param.param_str) if layer.python_param.module == MODULE else None
    except (yaml.YAMLError, RecursionError):
        return {}  # the layer itself will say what is wrong
    return options if isinstance(options, dict) else {}


def _sources(layers: list[Layer], blob: str) -> list[Layer]:
    return [layer for layer in graph.needed_for(layers, blob) if not layer.bottom]


def _batch(file: NetFile, layers: list[Layer], blob: str) -> int:
    """The rows of `blob`, if they come straight from one input that states them; else 0."""
    path = graph.needed_for(layers, blob)
    inputs = graph.inputs_of([layer for layer in path if layer.bottom]) or [blob]
    if any(layer.bottom and (graph.cut_axis(layer) == 0 or layer.type in ("Python", "Reshape")) for layer in path):
        return 0
    sizes: list[object] = [*graph.stated_shape(file.net, inputs[0])[:1]]
    for source in _sources(path, blob):
        sizes += [_options(source).get("batch_size"), source.data_param.batch_size, source.hdf5_data_param.batch_size]
        sizes += [source.image_data_param.batch_size] * (source.type == "ImageData")
    return next((size for size in sizes if size and isinstance(size, int)), 0)


def _broken_pairs(file: NetFile, layers: list[Layer]) -> Iterator[tuple[Layer, str]]:
    for split in (layer for layer in layers if is_ours(layer, "Identity2Verify")):
        if (len(split.bottom), len(split.top)) != (2, 3):
            yield split, f"has {len(split.bottom)} bottoms and {len(split.top)} tops, wanted 2 and 3"
            continue
        breaks = f"breaks the adjacent pairs that {split.name!r} needs"
        for source in _sources(layers, split.bottom[1]):
            options = _options(source)
            block = options.get("block")
            if source.image_data_param.shuffle:
                yield source, f"its shuffle {breaks}; add pair_size: 2 beside it and convert again, or remove it"
            elif source.hdf5_data_param.shuffle:
                yield source, f"its shuffle {breaks}; remove it"
            elif options.get("shuffle", True) and isinstance(block, int) and block % 2:
                yield source, f"its shuffle of blocks of {block} {breaks}; wanted an even number"
            if source.data_param.rand_skip or source.image_data_param.rand_skip:
                yield source, f"its rand_skip, whenever odd, {breaks}; remove it"
        if (batch := _batch(file, layers, split.bottom[1])) % 2:
            yield split, f"an odd batch of {batch} cannot be split into pairs"


def _odd_halves(file: NetFile, layers: list[Layer]) -> Iterator[tuple[Layer, str]]:
    for at, layer in enumerate(layers):
        halves = layer.type == "Slice" and graph.cut_axis(layer) == 0 and len(layer.top) == 2 and layer.bottom
        if halves and not layer.slice_param.slice_point and (batch := _batch(file, layers[:at], layer.bottom[0])) % 2:
            yield layer, f"an odd batch of {batch} cannot be cut into halves"


def _namesakes(layers: list[Layer]) -> Iterator[tuple[Layer, str]]:
    for layer in graph.namesakes(layers):
        yield layer, "shares its name with another layer, and Caffe loads weights into one only"


def _unmade_bottoms(file: NetFile, layers: list[Layer], phase: str) -> Iterator[tuple[Layer, str]]:
    if file.net.input or any(not layer.bottom for layer in layers):  # else the net is not meant for this phase
        unmade = set(graph.inputs_of(layers)).difference(file.net.input)
        for layer in layers:
            for blob in sorted(unmade.intersection(layer.bottom)):
                unmade.remove(blob)
                yield layer, f"nothing makes its bottom {blob!r} in {phase}"


def _unweighted(layers: list[Layer]) -> Iterator[tuple[Layer, str]]:
    read = {blob for layer in layers for blob in layer.bottom}
    for layer in layers:
        unweighted = layer.type == "Python" and is_loss(layer) and not layer.loss_weight
        if unweighted and read.isdisjoint(layer.top) and not _options(layer).get("watch_only"):
            yield layer, "a Python loss with no loss_weight is never back-propagated; add loss_weight: 1"


def _parameter_names(layer: Layer) -> list[str]:
    """The name under which each of its parameter blobs is shared, or "" for one that is not."""
    return [layer.param[at].name if at < len(layer.param) else "" for at in range(graph.count_parameters(layer))]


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
                        which = " and ".join(alone)
                        yield layer, f"the towers do not share its parameter {which}; name each alike in both"
