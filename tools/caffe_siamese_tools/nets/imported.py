"""A backbone taken from a user's prototxt."""

from __future__ import annotations

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from caffe_siamese.data.preprocessing import MAX_SIDE
from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.convert.rewrites import Rewriter
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.fork_schema import as_stock
from caffe_siamese_tools.nets.parts import Layer, is_ours, short, to_text
from caffe_siamese_tools.nets.prototxt import read_net
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.runtime import pb, run_apart
from caffe_siamese_tools.settings import ImageSettings, filled

S = TypeVar("S", bound=ImageSettings)
_TRIAL_BATCH = 2
_TRIAL = """net = caffe.Net(sys.argv[1], caffe.TEST); rows = (list(net.blobs[sys.argv[2]].shape) + [0])[0]
if rows != int(sys.argv[3]): raise ValueError(f"{sys.argv[3]} images give {rows} rows, wanted one each")"""


def _is_split(candidate: Layer) -> bool:
    """Whether it parts a batch of pairs into their two sides."""
    return candidate.type in ("Identity2Verify", "Slice") or is_ours(candidate, "Identity2Verify")


def _is_normalization(candidate: Layer) -> bool:
    return candidate.type in ("Normalize", "Normalization") or is_ours(candidate, "L2Normalize")


def find_feature(layers: list[Layer]) -> tuple[str, str]:
    """The blob to embed with, and why."""
    softmaxes = [one for one in layers if one.type in ("Softmax", "SoftmaxWithLoss") and one.bottom]
    if softmaxes:
        main = max(reversed(softmaxes), key=lambda one: one.loss_weight[0] if one.loss_weight else 1)
        for one in reversed(graph.needed_for(layers, main.bottom[0])):
            if one.bottom and (one.type == "Convolution" or one.type.endswith("InnerProduct")):
                return one.bottom[0], f"the blob before the classifier {one.name!r}"
    for one in layers:
        if one.bottom and (one.type == "ContrastiveLoss" or is_ours(one, "ContrastiveLoss", "AllPairsContrastiveLoss")):
            blob = one.bottom[0]
            for step in reversed(graph.needed_for(layers, blob)):
                if blob in step.top and step.bottom and (_is_split(step) or _is_normalization(step)):
                    blob = step.bottom[0]
            return blob, f"what the loss {one.name!r} compares"
    outputs = [one.top[0] for one in layers if one.top and one.type != "Accuracy" and "Loss" not in one.type]
    return (outputs or [""])[-1], "the net's last blob"


class ImportedNet:
    """The layers of a deploy or train_val net that lie between its input and a feature."""

    def __init__(self, path: str, feature: str | None, notes: list[str]) -> None:
        self._path, self._notes, self._file = path, notes, read_net(path)
        phases = graph.phases(self._file.layers, self._file.net.state)
        layers = phases["TRAIN"] or phases["TEST"]
        blobs = list(dict.fromkeys(top for one in layers for top in one.top))
        feature, why = (feature, "as asked") if feature else find_feature(layers)
        if feature not in blobs:
            raise InputError(f"{path}: has no blob {feature!r}; its last are {first_few(blobs[::-1], 8)}")
        kept = graph.needed_for(layers, feature)
        # Normalising is left to whoever compares, and dropout to the classifier.
        self._dropout: list[Layer] = []
        self.normalizes = False
        for one in kept[::-1]:
            last = one is kept[-1] or list(one.bottom) == list(one.top) == [feature]
            if last and one.bottom and (one.type == "Dropout" or _is_normalization(one)):
                kept, feature = [other for other in kept if other is not one], one.bottom[0]
                self._dropout += [one] * (one.type == "Dropout")
                self.normalizes |= _is_normalization(one)
        notes.append(f"feature: {feature!r}, {why}")
        self._feature = feature
        self._layers = self._cut_input(kept)
        self._file.refuse_unknown(self._layers)

    def _cut_input(self, kept: list[Layer]) -> list[Layer]:
        """Leave out the data layer, and a Slice that parts its pairs; note which blob the rest reads."""
        sources = [one for one in kept if not one.bottom]
        images = {top for one in sources for top in one.top[:1]} | set(self._file.net.input)
        slices = [one for one in kept if one.type == "Slice" and images.issuperset(one.bottom) and one.bottom]
        layers = [one for one in kept if one.bottom]
        if len(slices) == 1 and len(graph.inputs_of([one for one in layers if one is not slices[0]])) == 1:
            layers = [one for one in layers if one is not slices[0]]
        else:
            slices = []
        inputs = graph.inputs_of(layers)
        if len(inputs) != 1:
            found = f"depends on {first_few(inputs)}" if inputs else "is the input itself"
            raise InputError(f"{self._path}: {self._feature!r} {found}, wanted a feature of one image; try --feature")
        self._input = inputs[0]
        self._source = sources[0] if sources else None
        self._images = slices[0].bottom[0] if slices else self._input
        # How many images share one row of the input, as the two of a pair do in Caffe's example.
        self._stacked = len(slices[0].top) if slices and graph.slice_axis(slices[0]) == 1 else 1
        return layers

    def fill_in(self, settings: S) -> S:
        """Add what the net says of its input to what the user has."""
        stated: dict[str, Any] = {}
        if shape := graph.stated_shape(self._file.net, self._images):
            sides = shape[2:]
            if (
                len(sides) != 2
                or shape[1] / self._stacked not in (1, 3)
                or not 0 < min(sides) <= max(sides) <= MAX_SIDE
            ):
                raise InputError(f"{self._path}: found an input of shape {shape}, wanted N grey or BGR images")
            stated.update(channels=shape[1] // self._stacked, size=sides)
        elif self._source is not None:
            stated = _from_data_layer(self._source)
        if settings.size:
            stated.pop("crop", None)
        return filled(settings, **stated)

    def tower(self, shape: tuple[int, int, int]) -> Tower:
        """In stock layers only, and known to run on images of `shape`."""
        rewriter = Rewriter(self._file)
        for one in self._layers:
            if one.type == "Python" or one.type == "Identity2Verify" or _is_normalization(one):
                raise InputError(f"{self._file.where(one)} needs Python, which a deploy net must not; try --feature")
            rewriter.rewrite(one)
        self._notes += rewriter.changes
        layers, dropout = ([as_stock(one, pb.LayerParameter) for one in part] for part in (self._layers, self._dropout))
        if twice := [name for name, count in Counter(one.name for one in layers).items() if count > 1]:
            raise InputError(
                f"{self._path}: two layers are named {twice[0]!r}, so their weights could not be told apart"
            )
        tower = Tower(self._file.net.name or Path(self._path).stem, layers, self._feature, dropout)
        if self._input != INPUT:
            spare = tower.unused(INPUT)
            graph.rename_blob(layers, INPUT, spare)
            graph.rename_blob(layers, self._input, INPUT)
            tower.feature = {INPUT: spare, self._input: INPUT}.get(tower.feature, tower.feature)
        for one in layers:
            for name in ("include", "exclude", "phase", "loss_weight"):
                one.ClearField(name)
            if one.type == "BatchNorm" and not one.batch_norm_param.use_global_stats:
                one.batch_norm_param.ClearField("use_global_stats")  # or TEST would depend on the batch
        self._try(tower, shape)
        return tower

    def _try(self, tower: Tower, shape: tuple[int, int, int]) -> None:
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(to_text(tower.deploy(shape, _TRIAL_BATCH)))
            file.flush()
            if cause := run_apart(_TRIAL, file.name, tower.feature, str(_TRIAL_BATCH)):
                raise InputError(f"{self._path}: does not run on images of shape {shape}: {cause}")


def _from_data_layer(source: Layer) -> dict[str, Any]:
    transform, listed = source.transform_param, source.image_data_param
    stated: dict[str, Any] = {}
    if listed.new_height and listed.new_width:
        stated.update(size=(listed.new_height, listed.new_width), crop=transform.crop_size)
    elif transform.crop_size:
        stated.update(size=(transform.crop_size,) * 2)
    if source.type == "ImageData":
        stated.update(channels=3 if listed.is_color else 1)
    elif len(transform.mean_value) == 3:
        stated.update(channels=3)
    if source.HasField("transform_param"):
        stated.update(scale=short(transform.scale))
        if not transform.mean_file:  # else the data's own mean is the nearest thing
            stated.update(mean=tuple(map(short, transform.mean_value)) or (0.0,))
    return stated
