"""Faults that can be seen in a net definition. They are reported, since only the author knows the cure."""

from __future__ import annotations

from typing import Any, Iterator, Tuple

from caffe_siamese.errors import InputError
from caffe_siamese.options import read_param_str
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import MODULE, Layer, is_ours

Faults = Iterator[Tuple[Layer, str]]


def find_faults(file: NetFile) -> list[str]:
    """Each fault once, with the layer that has it."""
    found: list[tuple[Layer, str]] = []
    for phase, layers in graph.phases(file.layers, file.net.state).items():
        found += _broken_pairs(file, layers)
        found += _unmade_bottoms(file, layers, phase)
        found += _unshared_parameters(layers)
        found += _odd_halves(file, layers)
        found += _namesakes(layers)
        if phase == "TRAIN":
            found += _unweighted_losses(layers)
    return list(dict.fromkeys(f"{file.where(layer)}: {fault}" for layer, fault in found))


def _options(layer: Layer) -> dict[str, Any]:
    """Those of one of our Python layers."""
    if layer.python_param.module != MODULE:
        return {}
    try:
        return read_param_str(layer.python_param.param_str)
    except InputError:
        return {}  # the layer itself will say what is wrong


def _data_layers(layers: list[Layer], blob: str) -> list[Layer]:
    return [layer for layer in graph.needed_for(layers, blob) if not layer.bottom]


def _batch_size(file: NetFile, layers: list[Layer], blob: str) -> int:
    """The rows of `blob`, if they come straight from one input that states them; else 0."""
    path = [layer for layer in graph.needed_for(layers, blob) if layer.bottom]
    if any(graph.cut_axis(layer) == 0 or layer.type in ("Python", "Reshape") for layer in path):
        return 0  # these may change the number of rows
    inputs = graph.inputs_of(path) or [blob]
    sizes: list[object] = list(graph.stated_shape(file.net, inputs[0])[:1])
    for source in _data_layers(layers, blob):
        sizes += [_options(source).get("batch_size"), source.data_param.batch_size, source.hdf5_data_param.batch_size]
        if source.type == "ImageData":  # its batch_size has a default, which any other layer would show too
            sizes.append(source.image_data_param.batch_size)
    return next((size for size in sizes if size and isinstance(size, int)), 0)


def _broken_pairs(file: NetFile, layers: list[Layer]) -> Faults:
    for split in layers:
        if not is_ours(split, "Identity2Verify"):
            continue
        if (len(split.bottom), len(split.top)) != (2, 3):
            yield split, f"has {len(split.bottom)} bottoms and {len(split.top)} tops, wanted 2 and 3"
            continue
        labels = split.bottom[1]
        for source in _data_layers(layers, labels):
            yield from _reordering(source, split)
        batch = _batch_size(file, layers, labels)
        if batch % 2:
            yield split, f"an odd batch of {batch} cannot be split into pairs"


def _reordering(source: Layer, split: Layer) -> Faults:
    breaks = f"breaks the adjacent pairs that {split.name!r} needs"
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


def _odd_halves(file: NetFile, layers: list[Layer]) -> Faults:
    for index, layer in enumerate(layers):
        cuts_batch = layer.type == "Slice" and graph.cut_axis(layer) == 0 and layer.bottom
        if cuts_batch and len(layer.top) == 2 and not layer.slice_param.slice_point:
            batch = _batch_size(file, layers[:index], layer.bottom[0])
            if batch % 2:
                yield layer, f"an odd batch of {batch} cannot be cut into halves"


def _namesakes(layers: list[Layer]) -> Faults:
    for layer in graph.namesakes(layers):
        yield layer, "shares its name with another layer, and Caffe loads weights into one only"


def _unmade_bottoms(file: NetFile, layers: list[Layer], phase: str) -> Faults:
    has_input = file.net.input or any(not layer.bottom for layer in layers)
    if not has_input:
        return  # the net is not meant for this phase
    unmade = set(graph.inputs_of(layers)).difference(file.net.input)
    for layer in layers:
        for blob in sorted(unmade.intersection(layer.bottom)):
            unmade.remove(blob)
            yield layer, f"nothing makes its bottom {blob!r} in {phase}"


def _unweighted_losses(layers: list[Layer]) -> Faults:
    read = {blob for layer in layers for blob in layer.bottom}
    for layer in layers:
        unweighted = layer.type == "Python" and graph.is_loss(layer) and not layer.loss_weight
        if unweighted and read.isdisjoint(layer.top) and not _options(layer).get("watch_only"):
            yield layer, "a Python loss with no loss_weight is never back-propagated; add loss_weight: 1"


def _unshared_parameters(layers: list[Layer]) -> Faults:
    for loss in layers:
        is_pair_loss = loss.type == "ContrastiveLoss" or is_ours(loss, "ContrastiveLoss")
        if is_pair_loss and len(loss.bottom) > 1:
            first, second = graph.needed_for(layers, loss.bottom[0]), graph.needed_for(layers, loss.bottom[1])
            yield from _unshared_with(first, second)
            yield from _unshared_with(second, first)


def _unshared_with(tower: list[Layer], other: list[Layer]) -> Faults:
    shared = {name for layer in other for name in _parameter_names(layer) if name}
    in_other = {id(layer) for layer in other}
    for layer in tower:
        unshared = [str(index) for index, name in enumerate(_parameter_names(layer)) if name not in shared]
        if unshared and id(layer) not in in_other:
            yield layer, f"the towers do not share its parameter {' and '.join(unshared)}; name each alike in both"


def _parameter_names(layer: Layer) -> list[str]:
    """The name under which each of its parameter blobs is shared, or "" for one that is not."""
    names = [spec.name for spec in layer.param]
    return [names[index] if index < len(names) else "" for index in range(graph.count_parameters(layer))]
