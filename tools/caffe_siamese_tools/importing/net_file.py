"""Reading a user's net definition, in any syntax Caffe has had and with the forks' extra fields."""

from __future__ import annotations

from typing import Iterable

from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing import fork_schema
from caffe_siamese_tools.importing.old_syntax import upgrade
from caffe_siamese_tools.importing.survey import Place, Setting, Survey, refuse_unknown
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, Net
from caffe_siamese_tools.nets.prototxt import MAX_BYTES, parse
from caffe_siamese_tools.system.pycaffe import pb

_SOLVER_FIELDS = ("base_lr", "max_iter", "net")


class NetFile:
    """A net, and where each of its layers came from."""

    def __init__(self, path: str, net: Net, survey: Survey, was_old: bool) -> None:
        self.path = path
        self.net = net  # in today's syntax, of the extended schema
        self.was_old = was_old
        self.has_comments = survey.has_comments
        self.layers = list(net.layer)
        self._outside = survey.outside
        # Upgrading turns `input` into a layer, which has no place in the file.
        added = [Place(1) for _ in range(len(self.layers) - len(survey.layers))]
        # Messages cannot be hashed, so they go by id. Holding each keeps protobuf from making a new object for it.
        self._places = {id(layer): (layer, place) for layer, place in zip(self.layers, added + survey.layers)}

    def _place(self, layer: Layer) -> Place:
        return self._places[id(layer)][1]

    def add_origin(self, new: Layer, origin: Layer) -> None:
        """Messages about the layer `new` will point to the line of `origin`."""
        self._places[id(new)] = (new, self._place(origin))

    def where(self, layer: Layer) -> str:
        return f"{self.path}:{self._place(layer).line}: layer {layer.name!r}"

    def phases_of(self, layer: Layer) -> list[int]:
        return [phase for phase in pb.Phase.values() if graph.runs_in(layer, phase, self.net.state)]

    def blobs_made(self) -> set[str]:
        return {*self.net.input, *(name for layer in self.layers for name in layer.top)}

    def has_unknown_type(self, layer: Layer) -> bool:
        """Whether its type is neither Caffe's nor one with a stand-in."""
        return any(unknown.kind == "layer type" for unknown in self._place(layer).unknown)

    def unknown_settings(self, layer: Layer) -> list[Setting]:
        """What parsing left out of the layer."""
        return self._place(layer).settings

    def refuse_unknown(self, layers: Iterable[Layer], advice: str = "") -> None:
        """Refuse at once every unknown type and field that is in `layers` or outside all layers."""
        refuse_unknown(self.path, [self._outside, *map(self._place, layers)], advice)


def read_net(path: str) -> NetFile:
    text = read_text(path, MAX_BYTES, errors="surrogateescape")  # Caffe lets comments be in any encoding
    survey = Survey(text, path)
    net = fork_schema.net_class()()
    try:
        parse(text, net, path, allow_unknown_field=True)
    except InputError:
        refuse_unknown(path, survey.places)  # the likelier cause
        raise
    if not net.layer and not net.layers:
        is_solver = any(unknown.name in _SOLVER_FIELDS for unknown in survey.outside.unknown)
        raise InputError(f"{path}: found {'a solver' if is_solver else 'no layers'}, wanted a net definition")
    if net.layer and net.layers:
        raise InputError(f"{path}: found both 'layer' and the old 'layers', which Caffe refuses; wanted one")
    if len(net.input_dim) not in (0, 4 * len(net.input)) or len(net.input_shape) not in (0, len(net.input)):
        raise InputError(f"{path}: wanted four input_dim, or one input_shape, for each input")
    if net.layers:
        return NetFile(path, upgrade(net, path), survey, was_old=True)
    return NetFile(path, net, survey, was_old=False)
