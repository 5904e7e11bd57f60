"""Taking a run's net apart again, with whatever edits the user has made, to find the tower that it trains."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.losses import LOSSES, Loss
from caffe_siamese_tools.nets.parts import Layer, Net, copy_of, is_ours
from caffe_siamese_tools.nets.stand_ins import stands_in_for
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.system.pycaffe import pb

_ONLY_FOR_TRAINING = ("param", "include", "exclude", "phase", "loss_weight", "propagate_down", "blobs")
_SETTINGS_ONLY_FOR_TRAINING = ("weight_filler", "bias_filler", "filler", "engine", "moving_average_fraction")


class NotARunNet(InputError):
    """The net lacks a part that `train` goes by."""


class Embedding(NamedTuple):
    tower: Tower
    normalize: bool


def data_layer(net: Net, name: object) -> Layer:
    for layer in net.layer:
        if is_ours(layer, "PairData"):
            return layer
    raise NotARunNet(f"{name} has no PairData layer; train such a net with 'caffe train'")


def loss_layer(net: Net, name: object) -> tuple[Layer, Loss]:
    for layer in net.layer:
        for loss in LOSSES:
            is_this_loss = is_ours(layer, loss.layer) or layer.type == loss.native_type
            if is_this_loss and len(layer.bottom) > loss.feature_bottoms:
                return layer, loss
    raise NotARunNet(f"{name} has no verification loss to watch; train such a net with 'caffe train'")


def find_embedding(net: Net, name: object) -> Embedding:
    """What the loss of a train or test net compares, as it is computed outside training."""
    data, (loss, kind) = data_layer(net, name), loss_layer(net, name)
    if any(map(stands_in_for, net.layer)):
        raise NotARunNet(
            f"{name} was converted with --fast-cpu, for 'caffe train'; 'train' swaps those layers in itself"
        )
    layers = [copy_of(layer) for layer in net.layer if layer.bottom and graph.runs_in(layer, pb.TEST, net.state)]
    sides = [_trace_back(layers, blob) for blob in loss.bottom[: kind.feature_bottoms]]
    (tower, normalize), (twin, twin_normalizes) = sides[0], sides[-1]
    for side in tower, twin:
        sources = graph.inputs_of(side.layers)
        if sources != data.top[:1]:
            unmade = next((blob for blob in sources if blob not in data.top[:1]), side.feature)
            raise InputError(f"{name}: the embedding depends on {unmade!r}, which no layer makes from the images")
    if normalize != twin_normalizes:
        raise InputError(f"{name}: only one side of the pairs is normalised; do the same to both")
    if twin.feature != tower.feature:
        for side in tower, twin:
            del side.layers[0]  # the Slice that gives each tower its half of the images
        _check_twins(tower, twin, name)
    images = graph.inputs_of(tower.layers)[0]
    for layer in tower.layers:
        if layer.type == "Python":
            raise InputError(
                f"{name}: layer {layer.name!r} needs Python, which a deploy net must not; "
                "if it only serves training, make it work in place and add include { phase: TRAIN }"
            )
        for field in ("include", "exclude"):
            layer.ClearField(field)
        graph.free_from_batch_statistics(layer)
    for layer in graph.namesakes([layer for layer in net.layer if graph.runs_in(layer, pb.TRAIN, net.state)]):
        raise InputError(f"{name}: layer {layer.name!r} shares its name with another, and weights go by name")
    graph.rename_blob(tower.layers, images, INPUT)
    tower.name = net.name.rpartition(" (")[0] or net.name  # without the layout
    return Embedding(tower, normalize or kind.normalizes)


def _trace_back(layers: list[Layer], blob: str) -> Embedding:
    """From a bottom of the loss, back past the layers that normalise and that make pairs."""
    normalize, layers = False, graph.needed_for(layers, blob)
    while len(layers) > 1 and (is_ours(layers[-1], "L2Normalize", "Identity2Verify") or _halves(layers[-1])):
        normalize = normalize or is_ours(layers[-1], "L2Normalize")
        blob = layers[-1].bottom[0]
        layers = graph.needed_for(layers[:-1], blob)
    return Embedding(Tower("", layers, blob), normalize)


def _halves(layer: Layer) -> bool:
    return layer.type == "Slice" and graph.cut_axis(layer) == 0


def _check_twins(first: Tower, second: Tower, name: object) -> None:
    """Only one of two towers is shipped, so they must be the same function."""
    if len(graph.inputs_of(first.layers)) != 1:
        raise InputError(f"{name}: wanted each tower to read its own half of the images")
    if differing := first_difference(_nameless(first.layers), _nameless(second.layers), for_inference(first.layers)):
        raise InputError(f"{name}: the two towers differ at layer {differing!r}; make each edit in both")
    with_weights = ([layer for layer in tower.layers if graph.count_parameters(layer)] for tower in (first, second))
    for one, other in zip(*with_weights):
        names = [spec.name for spec in one.param if spec.name]
        if len(names) < graph.count_parameters(one) or names != [spec.name for spec in other.param]:
            raise InputError(f"{name}: the towers do not share the parameters of {one.name!r}; name each alike in both")


def _nameless(layers: Sequence[Layer]) -> list[Layer]:
    numbers: dict[str, str] = {}
    layers = for_inference(layers)
    for layer in layers:
        layer.ClearField("name")
        for blobs in (layer.bottom, layer.top):
            blobs[:] = [numbers.setdefault(blob, str(len(numbers))) for blob in blobs]
    return layers


def for_inference(layers: Sequence[Layer]) -> list[Layer]:
    """Copies without what only training heeds. Towers that are equal in this form give the same embeddings."""
    kept = [copy_of(layer) for layer in layers if layer.type != "Dropout" or layer.top != layer.bottom]
    for layer in kept:
        for field in _ONLY_FOR_TRAINING:
            layer.ClearField(field)
        for field, settings in layer.ListFields():
            if field.message_type:
                _clear_training_settings(settings)
                if not settings.ListFields():
                    layer.ClearField(field.name)
    return kept


def _clear_training_settings(settings: Any) -> None:
    for field, value in settings.ListFields():
        if field.name in _SETTINGS_ONLY_FOR_TRAINING or (field.name == "use_global_stats" and value):
            settings.ClearField(field.name)


def first_difference(first: Sequence[Layer], second: Sequence[Layer], named: Sequence[Layer] = ()) -> str | None:
    """The name of the layer at which two lists part, or None if they are equal. `named` has the names of `first`."""
    if list(first) == list(second):
        return None
    at = next((at for at, pair in enumerate(zip(first, second)) if pair[0] != pair[1]), min(len(first), len(second)))
    names = [layer.name for layer in named or first] or [second[0].name]
    return names[min(at, len(names) - 1)]


def deployed_layers(net: Net, feature: str) -> list[Layer]:
    """The tower of a deploy net, or of the caffemodel saved from one, in the form of `for_inference`."""
    layers = []
    copies: dict[str, str] = {}
    for layer in for_inference([layer for layer in net.layer if layer.bottom and graph.runs_in(layer, pb.TEST)]):
        layer.bottom[:] = [copies.get(blob, blob) for blob in layer.bottom]
        if layer.type == "Split" and layer.name.endswith("_split"):  # Caffe adds these where a blob has two readers
            copies.update(dict.fromkeys(layer.top, layer.bottom[0]))
        else:
            layers.append(layer)
    return graph.needed_for(layers, feature)
