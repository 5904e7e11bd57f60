"""A backbone taken from a user's prototxt."""

from __future__ import annotations

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing.feature import Feature, trim
from caffe_siamese_tools.importing.fork_layers import is_normalization
from caffe_siamese_tools.importing.fork_schema import as_stock
from caffe_siamese_tools.importing.heads import guess_feature
from caffe_siamese_tools.importing.net_file import NetFile, read_net
from caffe_siamese_tools.importing.stated_input import StatedInput, of_data_layer, of_one_image, with_shape
from caffe_siamese_tools.importing.stock_tower import stock_tower
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer
from caffe_siamese_tools.nets.tower import Tower
from caffe_siamese_tools.system.pycaffe import pb


class ImportedNet:
    """The layers of a deploy or train_val net that lie between its input and a feature."""

    def __init__(self, path: str, feature: str | None, notes: list[str]) -> None:
        self._notes = notes
        self._file = read_net(path)
        found = _find_feature(self._file, feature, notes)
        self._feature = found.blob
        self._dropout = [layer for layer in found.left_out if layer.type == "Dropout"]
        self.normalizes = any(is_normalization(layer) for layer in found.left_out)

        layers = graph.without_data_layers(found.layers)
        self._pairing = _pairing_layer(layers)
        self._layers = layers if self._pairing is None else layers[1:]
        inputs = graph.inputs_of(self._layers)
        if len(inputs) != 1:
            problem = f"depends on {first_few(inputs)}" if inputs else "is the input itself"
            raise InputError(f"{path}: {self._feature!r} {problem}, wanted a feature of one image; try --feature")
        self._image = inputs[0]  # the blob that the tower reads
        self._data = graph.inputs_of(layers)[0]  # the blob that comes into the net
        self._data_layer = graph.producer(found.layers, self._data)
        self._file.refuse_unknown(self._layers)

    def stated_input(self) -> StatedInput:
        stated = StatedInput()
        if self._data_layer is not None:
            notes: list[str] = []
            stated = of_data_layer(self._file, self._data_layer, notes)
            self._note(notes)
        if shape := graph.stated_shape(self._file.net, self._data):
            stated = with_shape(stated, shape, self._file.path)
        if self._pairing is not None and graph.cut_axis(self._pairing) == 1:
            stated = of_one_image(stated, self._pairing)
        return stated

    def tower(self, shape: tuple[int, int, int]) -> Tower:
        """A new one at each call: in stock layers only, and known to run on images of `shape`."""
        tower, changes = stock_tower(self._file, self._layers, self._image, self._feature, shape)
        tower.dropout = [as_stock(layer, pb.LayerParameter) for layer in self._dropout]
        self._note(changes)
        return tower

    def _note(self, notes: list[str]) -> None:
        self._notes += [note for note in notes if note not in self._notes]


def _find_feature(file: NetFile, asked: str | None, notes: list[str]) -> Feature:
    layers = _own_phase(file)
    if asked:
        guess, blob, reason = None, asked, "as asked"
    else:
        guess = guess_feature(file, layers)
        blob, reason = guess.blob, guess.reason
    blobs = list(dict.fromkeys(top for layer in layers for top in layer.top))
    if blob not in blobs:
        raise InputError(f"{file.path}: has no blob {blob!r}; its last are {first_few(blobs[::-1], 8) or 'none'}")
    feature = trim(file, layers, blob, guess)
    note = f"feature: {feature.blob!r}, {reason}"
    if feature.left_out:
        note += f", without {first_few([repr(layer.name) for layer in feature.left_out])}"
    notes.append(note)
    return feature


def _own_phase(file: NetFile) -> list[Layer]:
    """The layers of TRAIN in a net that trains, whose caffemodels bear those names; else the layers of TEST."""
    phases = graph.phases(file.layers, file.net.state)
    train = phases["TRAIN"]
    is_fed = set(file.net.input).issuperset(graph.inputs_of(train))
    if is_fed and any(graph.is_loss(layer) for layer in train):
        return train
    return phases["TEST"] or train


def _pairing_layer(layers: list[Layer]) -> Layer | None:
    """The first layer, if all it does is part pairs or join batches. The layout takes over that job."""
    read_later = graph.inputs_of(layers[1:])
    if len(read_later) != 1 or read_later[0] not in layers[0].top:
        return None
    first, axis = layers[0], graph.cut_axis(layers[0])
    parts_stacked_pairs = first.type == "Slice" and axis == 1
    return first if axis == 0 or parts_stacked_pairs else None
