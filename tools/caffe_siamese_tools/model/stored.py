"""Loading the model of a run folder."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.anatomy import NotARunNet, deployed_layers, first_difference
from caffe_siamese_tools.nets.parts import Net, input_layer, net_of
from caffe_siamese_tools.nets.prototxt import MAX_BYTES, check_runs, parse_run_net
from caffe_siamese_tools.nets.weights import read_caffemodel
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.edits import follow_train_net
from caffe_siamese_tools.run.folder import RunFolder


def load_run(
    folder: RunFolder, gpu: int | None, other_weights: str | None = None, bit_depth: int | None = None
) -> Embedder:
    """The run's model, perhaps with `other_weights` such as a snapshot, or for files of another `bit_depth`."""
    if not folder.card.is_file():
        raise InputError(f"{folder.path}: found no {folder.card.name}, wanted a folder made by 'caffe-siamese train'")
    if other_weights is None and not folder.weights.is_file():
        raise InputError(f"{folder.path}: has no {folder.weights.name} yet; train it with 'caffe-siamese train'")
    folder.load_face_detector()
    card, text = ModelCard.read(folder.card), read_text(folder.deploy_net, MAX_BYTES)
    if other_weights and folder.record.exists() and not folder.weights.exists():
        with suppress(NotARunNet):  # `caffe train` has trained it, and carries no edit over to the deploy net
            definition = follow_train_net(folder)
            card, text = definition.card, definition.deploy.text
    net = _checked_deploy(parse_run_net(text, folder.deploy_net), card, folder)

    source = Path(other_weights or folder.weights)
    weights, saved_from = read_caffemodel(source)
    layer = first_difference(net.layer[1:], deployed_layers(saved_from, card.feature))
    if other_weights:
        card = replace(card, threshold=None)  # it was chosen for other weights
    else:
        _refuse_edits(folder, card, layer if _is_deploy_net(saved_from) else None)
    if layer or not _has_same_input(saved_from, net):  # else Caffe has run this very net
        check_runs(net, folder.deploy_net)
    if bit_depth:
        card = replace(card, preprocessing=replace(card.preprocessing, bit_depth=bit_depth, decode="viewer"))
    return Embedder(net, weights, source, card, gpu)


def _checked_deploy(net: Net, card: ModelCard, folder: RunFolder) -> Net:
    """Just what the embedding needs of `net`: an Input layer, and the tower in the form of `for_inference`."""
    path = folder.deploy_net
    for layer in net.layer:
        if layer.type == "Python":
            raise InputError(f"{path}: layer {layer.name!r} has type {layer.type!r}, wanted one of stock Caffe's")
    inputs = [*net.input, *(top for layer in net.layer if layer.type == "Input" for top in layer.top)]
    for blob in graph.inputs_of(net.layer):
        if blob not in inputs:
            raise InputError(f"{path}: no layer makes the blob {blob!r} before it is read")
    layers = deployed_layers(net, card.feature)
    if len(inputs) != 1 or not layers:
        raise InputError(f"{path}: wanted one input, and the blob {card.feature!r} that {folder.card.name} names")
    if (shape := graph.stated_shape(net, inputs[0])[1:]) != card.preprocessing.shape:
        raise InputError(
            f"{path}: takes images of shape {shape}, but {folder.card.name} makes {card.preprocessing.shape}"
        )
    source = input_layer(inputs[0], [1, *shape])
    source.name = ""  # so that no weights are meant for it
    return net_of(net.name, [source, *layers])


def _is_deploy_net(net: Net) -> bool:
    return bool(net.layer) and net.layer[0].type == "Input"


def _has_same_input(saved_from: Net, net: Net) -> bool:
    return _is_deploy_net(saved_from) and saved_from.layer[0].input_param == net.layer[0].input_param


def _refuse_edits(folder: RunFolder, card: ModelCard, edited_layer: str | None) -> None:
    remedy = "undo the edit, or give the prototxt and --weights as an outside net"
    if edited_layer:
        raise InputError(f"{folder.deploy_net}: layer {edited_layer!r} is not as in the net that was trained; {remedy}")
    accepted = folder.read_accepted()
    if accepted and (setting := card.first_difference(accepted.definition.card)):
        raise InputError(f"{folder.card}: {setting} is not as in the net that was trained; {remedy}")
