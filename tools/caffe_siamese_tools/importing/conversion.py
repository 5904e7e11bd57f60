"""Converting a whole net."""

from __future__ import annotations

from collections import ChainMap, Counter
from dataclasses import dataclass, field

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing import rewrites
from caffe_siamese_tools.importing.blob_shapes import BlobShapes, ImageShape, Phase
from caffe_siamese_tools.importing.edit import Edit
from caffe_siamese_tools.importing.faults import find_faults
from caffe_siamese_tools.importing.fork_schema import as_stock
from caffe_siamese_tools.importing.margin_heads import rewrite_margin_heads
from caffe_siamese_tools.importing.net_file import NetFile, read_net
from caffe_siamese_tools.importing.stated_input import of_data_layer
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import MODULE, Layer, is_ours, to_text
from caffe_siamese_tools.nets.stand_ins import stands_in_for, with_stand_ins
from caffe_siamese_tools.system.pycaffe import pb

_ADVICE = "if that only feeds or scores the net, give this file to 'train --backbone', which leaves it out"


@dataclass
class Conversion:
    text: str = ""
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def convert(path: str, loss: str | None = None, fast_cpu: bool = False) -> Conversion:
    """`loss` may ask for "ours" or the "native" ContrastiveLoss throughout, and `fast_cpu` for Python layers."""
    file = read_net(path)
    file.refuse_unknown(file.layers, _ADVICE)
    result = Conversion()
    if file.was_old:
        result.changes.append(f"{path}: upgraded from the old 'layers' syntax")
    if file.has_comments:
        result.changes.append(f"{path}: comments are not carried over")
    _rewrite_layers(file, loss, result)
    result.changes += _rename_clashing_tops(file)
    result.changes += _remove_unfed_accuracy(file)
    result.faults = find_faults(file)

    net = as_stock(file.net, pb.NetParameter)
    del net.layer[:]
    net.layer.extend(as_stock(layer, pb.LayerParameter) for layer in file.layers)
    if fast_cpu and (swapped := with_stand_ins(net)) != net:
        before, after = (sum(map(bool, map(stands_in_for, each.layer))) for each in (net, swapped))
        result.changes.append(f"{path}: {after - before} Python layers now stand in for Caffe's slow CPU layers")
        result.notes.append("train it on the CPU only; its snapshots load in the net as it was")
        net = swapped
    result.text = to_text(net)
    return result


def _rewrite_layers(file: NetFile, loss: str | None, result: Conversion) -> None:
    """All the layers that have no stand-in are refused in one message."""
    names = {*file.net.input, *graph.names_in(file.layers)}
    inputs = {phase: _input_shapes(file, phase) for phase in pb.Phase.values()}
    done: dict[int, list[Layer]] = {phase: [] for phase in inputs}
    heads = rewrite_margin_heads(file)
    rewritten, refusals = [], list(heads.refusals)
    for layer in file.layers:
        phases = file.phases_of(layer)
        shapes = BlobShapes([Phase(done[phase], inputs[phase]) for phase in phases if inputs[phase]])
        edit = Edit(layer, file.where(layer), shapes, names)
        _note_what_stays(edit, file.was_old)
        try:
            rewrites.rewrite_fork_type(edit)
            rewrites.rewrite_loss(edit, loss)
            rewrites.rewrite_image_pairs(edit, runs_in_test=pb.TEST in phases)
            rewrites.drop_fork_fields(edit)
        except InputError as error:
            refusals.append(str(error))
        result.changes += [f"{edit.where}: {change}" for change in edit.changes]
        result.notes += [f"{edit.where}: {note}" for note in edit.notes]
        for new in edit.inserted:
            file.add_origin(new, layer)
        rewritten += [*edit.inserted, layer]
        for phase in phases:
            done[phase] += [*edit.inserted, layer]
    if refusals:
        advice = "; 'train --backbone' takes this file without its head" if heads.refusals else ""
        raise InputError(first_few(refusals, 100, "; ") + advice)
    file.layers = rewritten
    result.changes += heads.changes
    result.notes += heads.notes


def _input_shapes(file: NetFile, phase: int) -> dict[str, ImageShape]:
    """What the net states of each blob that may hold its images. Empty if the net is not meant for this phase."""
    shapes = {}
    declared = list(file.net.input)
    for layer in file.layers:
        if not layer.bottom and layer.top and phase in file.phases_of(layer):
            stated = of_data_layer(file, layer, notes=[])
            size = (stated.crop, stated.crop) if stated.crop else stated.size
            shapes[layer.top[0]] = ImageShape(stated.channels, size)
            declared += layer.top
    for blob in declared:
        shape = graph.stated_shape(file.net, blob)
        if len(shape) == 4:
            batch, channels, height, width = shape
            shapes[blob] = ImageShape(channels, (height, width), batch)
    return shapes


def _note_what_stays(edit: Edit, was_old: bool) -> None:
    layer = edit.layer
    if was_old and layer.type == "ContrastiveLoss" and not layer.contrastive_loss_param.legacy_version:
        edit.notes.append(
            "a loss of the old syntax was written for legacy_version: true; it stays as Caffe runs it today"
        )
    if layer.type == "Python" and layer.python_param.module != MODULE and not stands_in_for(layer):
        origin = f"{layer.python_param.module}.{layer.python_param.layer}"
        edit.notes.append(f"the Python layer {origin} passes through; it must be on PYTHONPATH and run on Python 3")


def _rename_clashing_tops(file: NetFile) -> list[str]:
    """Rename a top that is written twice, on which Caffe aborts, or in place where our layer cannot be."""
    changes = []
    taken = file.blobs_made()
    writes = {phase: Counter(file.net.input) for phase in pb.Phase.values()}
    renamed: dict[int, dict[str, str]] = {phase: {} for phase in writes}
    for layer in file.layers:
        phases = file.phases_of(layer)
        old_bottoms = list(layer.bottom)
        current_names = ChainMap(*(renamed[phase] for phase in phases))
        layer.bottom[:] = [current_names.get(name, name) for name in old_bottoms]
        for index, top in enumerate(layer.top):
            in_place = index < len(old_bottoms) and old_bottoms[index] == top
            if in_place and not is_ours(layer, "L2Normalize"):
                layer.top[index] = layer.bottom[index]
                continue
            earlier_writes = max((writes[phase][top] for phase in phases), default=0)
            name = top
            if earlier_writes:
                # A copy of `taken`, so that a blob gets the same new name in TRAIN and in TEST.
                name = graph.unused_name(f"{top}_{earlier_writes + 1}", set(taken))
                layer.top[index] = name
                why = "cannot be written in place" if in_place else "was written twice, on which Caffe aborts"
                changes.append(f"{file.where(layer)}: its top {top!r} {why}; it is now {name!r}")
            for phase in phases:
                writes[phase][top] = earlier_writes + 1
                renamed[phase][top] = name
    return changes


def _remove_unfed_accuracy(file: NetFile) -> list[str]:
    """Deploy nets are often cut from training nets, with the Accuracy left behind."""
    made = file.blobs_made()
    kept, changes = [], []
    for layer in file.layers:
        if layer.type == "Accuracy" and not made.issuperset(layer.bottom[1:]):
            changes.append(f"{file.where(layer)}: removed this Accuracy, since nothing makes its label")
        else:
            kept.append(layer)
    file.layers = kept
    return changes
