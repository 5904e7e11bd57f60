"""A backbone taken from a user's prototxt."""

from __future__ import annotations

import tempfile
from pathlib import Path

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing.feature import guess, is_loss, is_normalization, trim
from caffe_siamese_tools.importing.fork_schema import as_stock
from caffe_siamese_tools.importing.net_file import NetFile, read_net
from caffe_siamese_tools.importing.rewrites import Rewriter
from caffe_siamese_tools.importing.stated_input import StatedInput, of_data_layer, of_one_image, with_shape
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, to_text
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.system.pycaffe import pb, run_apart

_TRIAL_BATCH = 2
_TRIAL = """net = caffe.Net(sys.argv[1], caffe.TEST); rows = (list(net.blobs[sys.argv[2]].shape) + [0])[0]
if rows != int(sys.argv[3]): raise ValueError(f"{sys.argv[3]} images give {rows} rows, wanted one each")"""


class ImportedNet:
    """The layers of a deploy or train_val net that lie between its input and a feature."""

    def __init__(self, path: str, feature: str | None, notes: list[str]) -> None:
        self._path, self._notes, self._file = path, notes, read_net(path)
        layers = _own_phase(self._file)
        blob, why = (feature, "as asked") if feature else guess(layers)
        blobs = list(dict.fromkeys(top for one in layers for top in one.top))
        if blob not in blobs:
            raise InputError(f"{path}: has no blob {blob!r}; its last are {first_few(blobs[::-1], 8) or 'none'}")
        found = trim(layers, blob, guessed=not feature)
        self._feature = found.blob
        self._dropout = [one for one in found.left_out if one.type == "Dropout"]
        self.normalizes = any(map(is_normalization, found.left_out))
        without = f", without {first_few([repr(one.name) for one in found.left_out])}" * bool(found.left_out)
        notes.append(f"feature: {found.blob!r}, {why}{without}")
        self._cut_input(found.layers)
        self._file.refuse_unknown(self._layers)

    def _cut_input(self, kept: list[Layer]) -> None:
        """Leave out the data layers, and a first layer that parts their pairs or joins their batches."""
        layers = [one for one in kept if one.bottom]
        inputs = images = graph.inputs_of(layers)
        self._stacked: Layer | None = None  # the Slice, if the images of a pair come as channels of one row
        rest = graph.inputs_of(layers[1:])
        if len(rest) == 1 and rest[0] in layers[0].top:
            first, axis = layers[0], graph.cut_axis(layers[0])
            if axis == 0 or (axis == 1 and first.type == "Slice"):
                layers, inputs = layers[1:], rest
                self._stacked = first if axis else None
        if len(inputs) != 1:
            found = f"depends on {first_few(inputs)}" if inputs else "is the input itself"
            raise InputError(f"{self._path}: {self._feature!r} {found}, wanted a feature of one image; try --feature")
        self._layers, self._input, self._images = layers, inputs[0], images[0]
        self._source = graph.producer(kept, self._images)

    def stated_input(self) -> StatedInput:
        stated = StatedInput() if self._source is None else of_data_layer(self._source)
        if shape := graph.stated_shape(self._file.net, self._images):
            stated = with_shape(stated, shape, self._path)
        return stated if self._stacked is None else of_one_image(stated, self._stacked)

    def tower(self, shape: tuple[int, int, int]) -> Tower:
        """In stock layers only, and known to run on images of `shape`."""
        rewriter = Rewriter(self._file)
        for one in self._layers:
            if one.type in ("Python", "Identity2Verify") or is_normalization(one):
                raise InputError(f"{self._file.where(one)} needs Python, which a deploy net must not; try --feature")
            rewriter.rewrite(one)
        self._notes += rewriter.changes
        layers, dropout = ([as_stock(one, pb.LayerParameter) for one in part] for part in (self._layers, self._dropout))
        if twins := graph.namesakes(self._layers):
            raise InputError(f"{self._file.where(twins[-1])} shares its name with another, and weights go by name")
        tower = Tower(self._file.net.name or Path(self._path).stem, layers, self._feature, dropout)
        if self._input != INPUT:
            spare = tower.unused(INPUT)
            graph.rename_blob(layers, INPUT, spare)
            graph.rename_blob(layers, self._input, INPUT)
            tower.feature = {INPUT: spare, self._input: INPUT}.get(tower.feature, tower.feature)
        for one in layers:
            _unpin(one)
        self._try(tower, shape)
        return tower

    def _try(self, tower: Tower, shape: tuple[int, int, int]) -> None:
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(to_text(tower.deploy(shape, _TRIAL_BATCH)))
            file.flush()
            if cause := run_apart(_TRIAL, file.name, tower.feature, str(_TRIAL_BATCH)):
                raise InputError(f"{self._path}: does not run on images of shape {shape} (see --size): {cause}")


def _own_phase(file: NetFile) -> list[Layer]:
    """The layers of TRAIN in a net that trains, whose caffemodels bear those names; else the layers of TEST."""
    phases = graph.phases(file.layers, file.net.state)
    train = phases["TRAIN"]
    trains = any(map(is_loss, train)) and set(file.net.input).issuperset(graph.inputs_of(train))
    return train if trains else phases["TEST"] or train


def _unpin(layer: Layer) -> None:
    """Free a layer from the phase and the build of Caffe that it was written for."""
    for name in ("include", "exclude", "phase", "loss_weight"):
        layer.ClearField(name)
    if layer.batch_norm_param.HasField("use_global_stats") and not layer.batch_norm_param.use_global_stats:
        layer.batch_norm_param.ClearField("use_global_stats")  # or TEST would depend on the batch
    for _, settings in layer.ListFields():
        if hasattr(settings, "engine") and settings.engine == settings.CUDNN:
            settings.ClearField("engine")  # the default is cuDNN too, where there is one
