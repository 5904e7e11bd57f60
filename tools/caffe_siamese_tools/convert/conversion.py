"""Converting a whole net."""

from __future__ import annotations

from dataclasses import dataclass

from caffe_siamese.errors import InputError
from caffe_siamese_tools.convert.faults import find_faults
from caffe_siamese_tools.convert.rewrites import Rewriter
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.fork_schema import as_stock
from caffe_siamese_tools.nets.parts import MODULE, Layer, is_ours, to_text
from caffe_siamese_tools.nets.prototxt import NetFile, read_net
from caffe_siamese_tools.runtime import pb


@dataclass
class Conversion:
    text: str
    changes: list[str]
    notes: list[str]
    faults: list[str]


def convert(path: str, loss: str | None = None) -> Conversion:
    file = read_net(path)
    file.refuse_unknown()
    rewriter, refusals, notes = Rewriter(file, loss), [], []
    for layer in file.layers:
        if layer.type == "Python" and layer.python_param.module != MODULE:
            origin = f"{layer.python_param.module}.{layer.python_param.layer}"
            notes.append(f"{file.where(layer)}: the Python layer {origin} passes through; it must run on Python 3")
        if file.was_old and layer.type == "ContrastiveLoss":
            notes.append(f"{file.where(layer)}: if written before May 2015, it meant legacy_version: true")
        try:
            rewriter.rewrite(layer)
        except InputError as error:
            refusals.append(str(error))
    if refusals:
        raise InputError("; ".join(refusals))
    changes = [f"{path}: upgraded from the old 'layers' syntax"] * file.was_old
    changes += [f"{path}: comments are not carried over"] * file.has_comments
    changes += rewriter.changes + _part_tops(file)
    leftovers = _leftovers(file)
    changes += [f"{file.where(layer)}: removed this Accuracy, since nothing makes its label" for layer in leftovers]
    file.layers = [layer for layer in file.layers if not any(layer is gone for gone in leftovers)]
    faults = find_faults(file)
    net = as_stock(file.net, pb.NetParameter)
    del net.layer[:]
    net.layer.extend(as_stock(layer, pb.LayerParameter) for layer in file.layers)
    return Conversion(to_text(net), changes, notes, faults)


def _part_tops(file: NetFile) -> list[str]:
    """Rename a top that is written twice, on which Caffe aborts, or in place where our layer cannot be."""
    changes = []
    names = {name for layer in file.layers for name in layer.top}
    for layers in graph.phases(file.layers, file.net.state).values():
        made = set(file.net.input)
        for at, layer in enumerate(layers):
            for index, top in enumerate(layer.top):
                in_place = list(layer.bottom[index : index + 1]) == [top]
                if top in made and (not in_place or is_ours(layer, "L2Normalize")):
                    new = f"{top}_{layer.name}"
                    while new in names:
                        new += "_"
                    names.add(new)
                    layer.top[index] = new
                    graph.rename_blob(layers[at + 1 :], top, new)
                    why = "cannot be written in place" if in_place else "was written twice, on which Caffe aborts"
                    changes.append(f"{file.where(layer)}: its top {top!r} {why}; it is now {new!r}")
                made.add(layer.top[index])
    return changes


def _leftovers(file: NetFile) -> list[Layer]:
    made = {*file.net.input, *(name for layer in file.layers for name in layer.top)}
    return [layer for layer in file.layers if layer.type == "Accuracy" and not made.issuperset(layer.bottom)]
