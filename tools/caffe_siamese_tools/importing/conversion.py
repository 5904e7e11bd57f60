"""Converting a whole net."""

from __future__ import annotations

from collections import ChainMap, Counter
from dataclasses import dataclass

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing.faults import find_faults
from caffe_siamese_tools.importing.fork_schema import as_stock
from caffe_siamese_tools.importing.net_file import NetFile, read_net
from caffe_siamese_tools.importing.rewrites import Rewriter
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, is_ours, to_text
from caffe_siamese_tools.system.pycaffe import pb


@dataclass
class Conversion:
    text: str
    changes: list[str]
    notes: list[str]
    faults: list[str]


def convert(path: str, loss: str | None = None) -> Conversion:
    file = read_net(path)
    file.refuse_unknown()
    rewriter, refusals = Rewriter(file, loss), []
    for layer in file.layers:
        try:
            rewriter.rewrite(layer)
        except InputError as error:
            refusals.append(str(error))
    if refusals:
        raise InputError(first_few(refusals, 100, "; "))
    changes = [f"{path}: upgraded from the old 'layers' syntax"] * file.was_old
    changes += [f"{path}: comments are not carried over"] * file.has_comments
    changes += rewriter.changes + _part_tops(file)
    leftovers = _leftovers(file)
    changes += [f"{file.where(layer)}: removed this Accuracy, since nothing makes its label" for layer in leftovers]
    gone = set(map(id, leftovers))
    file.layers = [layer for layer in file.layers if id(layer) not in gone]
    faults = find_faults(file)
    net = as_stock(file.net, pb.NetParameter)
    del net.layer[:]
    net.layer.extend(as_stock(layer, pb.LayerParameter) for layer in file.layers)
    return Conversion(to_text(net), changes, rewriter.notes, faults)


def _part_tops(file: NetFile) -> list[str]:
    """Rename a top that is written twice, on which Caffe aborts, or in place where our layer cannot be."""
    changes = []
    taken = {*file.net.input, *(name for layer in file.layers for name in layer.top)}
    writes = {phase: Counter(file.net.input) for phase in pb.Phase.values()}
    renamed: dict[int, dict[str, str]] = {phase: {} for phase in writes}
    for layer in file.layers:
        phases = [phase for phase in writes if graph.runs_in(layer, phase, file.net.state)]
        bottoms, now = list(layer.bottom), ChainMap(*(renamed[phase] for phase in phases))
        layer.bottom[:] = [now.get(name, name) for name in bottoms]
        for index, top in enumerate(layer.top):
            in_place = bottoms[index : index + 1] == [top]
            if in_place and not is_ours(layer, "L2Normalize"):
                layer.top[index] = layer.bottom[index]
                continue
            earlier = max((writes[phase][top] for phase in phases), default=0)
            new = f"{top}_{earlier + 1}" if earlier else top
            while earlier and new in taken:
                new += "_"
            for phase in phases:
                writes[phase][top], renamed[phase][top] = earlier + 1, new
            if earlier:
                layer.top[index] = new
                why = "cannot be written in place" if in_place else "was written twice, on which Caffe aborts"
                changes.append(f"{file.where(layer)}: its top {top!r} {why}; it is now {new!r}")
    return changes


def _leftovers(file: NetFile) -> list[Layer]:
    made = {*file.net.input, *(name for layer in file.layers for name in layer.top)}
    return [layer for layer in file.layers if layer.type == "Accuracy" and not made.issuperset(layer.bottom[1:])]
