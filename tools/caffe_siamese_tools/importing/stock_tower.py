"""Turning the layers that are kept of a user's net into a tower that any Caffe runs, on any batch."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing import rewrites, stand_ins
from caffe_siamese_tools.importing.blob_shapes import BlobShapes, ImageShape, Phase
from caffe_siamese_tools.importing.edit import Edit
from caffe_siamese_tools.importing.fork_layers import is_normalization, makes_pairs
from caffe_siamese_tools.importing.fork_schema import as_stock
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, copy_of, to_text
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.system.pycaffe import pb, run_apart

_TRIAL = """net = caffe.Net(sys.argv[1], caffe.TEST); images = net.blobs[net.inputs[0]]
for batch in (2, 3, 1):
    images.reshape(batch, *list(images.shape)[1:])
    net.reshape()
    rows = (list(net.blobs[sys.argv[2]].shape) + [0])[0]
    if rows != batch: raise ValueError(f"{batch} images give {rows} rows, wanted one each")"""


def stock_tower(
    file: NetFile, kept: list[Layer], image: str, feature: str, shape: tuple[int, int, int]
) -> tuple[Tower, list[str]]:
    """The tower from the blob `image` to `feature`, and what was changed for it. `kept` stays as it is."""
    layers = [copy_of(layer) for layer in kept]
    for layer, original in zip(layers, kept):
        file.add_origin(layer, original)
    names = {INPUT, *graph.names_in(layers)}
    feature = _normalize_out_of_place(layers, feature, names)
    normalized = [(file.where(layer), layer.bottom[0]) for layer in layers if is_normalization(layer)]
    stated_batch = graph.stated_shape(file.net, image)[:1]

    rewritten: list[Layer] = []
    edits = []
    shapes = BlobShapes([Phase(rewritten, {image: ImageShape(shape[0], shape[1:])})])
    for layer in layers:
        edit = Edit(layer, file.where(layer), shapes, names)
        _rewrite(edit)
        if stated_batch:
            _free_from_batch_size(edit, stated_batch[0])
        rewritten += [*edit.inserted, layer]
        edits.append(edit)
    if namesakes := graph.namesakes(layers):
        raise InputError(f"{file.where(namesakes[-1])} shares its name with another, and weights go by name")

    tower = Tower(file.net.name or Path(file.path).stem, [_unpinned(layer) for layer in rewritten], feature)
    renamed = _rename_input(tower, image)
    _try(tower, shape, file.path)
    _require_flat(tower, shape, [(where, renamed.get(blob, blob)) for where, blob in normalized])
    return tower, _summary(edits)


def _normalize_out_of_place(layers: list[Layer], feature: str, names: set[str]) -> str:
    """The stand-in reads its bottom twice, and so cannot overwrite it. Returns the feature's new name."""
    for index, layer in enumerate(layers):
        if is_normalization(layer) and layer.top[:] == layer.bottom[:]:
            old = layer.top[0]
            new = graph.unused_name(f"{old}_unit", names)
            layer.top[0] = new
            graph.rename_blob(layers[index + 1 :], old, new)
            if feature == old:
                feature = new
    return feature


def _rewrite(edit: Edit) -> None:
    if is_normalization(edit.layer):
        stand_ins.normalize_in_stock_layers(edit)
    elif edit.layer.type == "Python" or makes_pairs(edit.layer):
        raise InputError(f"{edit.where} needs Python, which a deploy net must not; try --feature")
    else:
        rewrites.rewrite_fork_type(edit)
    rewrites.drop_fork_fields(edit)


def _free_from_batch_size(edit: Edit, batch: int) -> None:
    """A net that stacks images on their mirror images may part them again at the batch size that it was written for."""
    layer = edit.layer
    points = list(layer.slice_param.slice_point)
    if graph.cut_axis(layer) == 0 and points and points == [batch * part for part in range(1, len(layer.top))]:
        layer.slice_param.ClearField("slice_point")
        edit.changes.append("it now cuts any batch into equal parts")


def _unpinned(layer: Layer) -> Layer:
    """The layer in pycaffe's own schema, free from the phase and the training that it was written for."""
    stock = as_stock(layer, pb.LayerParameter)
    graph.free_from_phase(stock)
    stock.ClearField("loss_weight")
    graph.free_from_batch_statistics(stock)
    return stock


def _rename_input(tower: Tower, image: str) -> dict[str, str]:
    """Every tower reads INPUT, so another blob of that name makes way. Returns the new names."""
    if image == INPUT:
        return {}
    renamed = {INPUT: tower.unused(INPUT), image: INPUT}
    for old, new in renamed.items():
        graph.rename_blob(tower.layers, old, new)
    tower.feature = renamed.get(tower.feature, tower.feature)
    return renamed


def _try(tower: Tower, shape: tuple[int, int, int], path: str) -> None:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(to_text(tower.deploy(shape, batch=2)))
        file.flush()
        if cause := run_apart(_TRIAL, file.name, tower.feature):
            raise InputError(f"{path}: does not run on images of shape {shape} (see --size): {cause}")


def _require_flat(tower: Tower, shape: tuple[int, int, int], normalized: list[tuple[str, str]]) -> None:
    """`normalized` has the place and the bottom of each normalisation. On a map, the forks disagree."""
    if not normalized:
        return
    net = tower.build(shape)
    for where, blob in normalized:
        if math.prod(tuple(net.blobs[blob].shape)[2:]) > 1:
            raise InputError(f"{where} normalises a map, which some forks do as a whole and some at each position")


def _summary(edits: list[Edit]) -> list[str]:
    """Each change once, since a net may have dozens of layers of a kind."""
    places: dict[str, list[str]] = {}
    for edit in edits:
        for change in edit.changes:
            places.setdefault(change, []).append(edit.where)
    lines = []
    for change, (first, *others) in places.items():
        where = f"{first} and {len(others)} more" if others else first
        lines.append(f"{where}: {change}")
    return lines
