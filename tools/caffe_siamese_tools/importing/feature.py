"""Cutting a user's net down to the layers that make its embedding."""

from __future__ import annotations

from dataclasses import dataclass, field

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.fork_layers import is_normalization, makes_pairs
from caffe_siamese_tools.importing.heads import Guess, Heads, follows_normalization
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer


@dataclass
class Feature:
    blob: str
    layers: list[Layer]  # those it depends on
    left_out: list[Layer] = field(default_factory=list)  # those that came after, and only served training


def trim(file: NetFile, layers: list[Layer], blob: str, guess: Guess | None) -> Feature:
    """Normalising is left to whoever compares, dropout to the classifier, and making pairs to the layout.

    `guess` is None if the user named `blob`.
    """
    heads = Heads(file, layers)
    feature = Feature(blob, graph.needed_for(layers, blob))
    for layer in feature.layers[::-1]:
        if feature.blob not in layer.top or not layer.bottom:
            continue
        if layer.type == "Dropout" and layer.bottom[0] == feature.blob:
            # In place, it can be taken from among other layers that work in place.
            feature.layers = [other for other in feature.layers if other is not layer]
        elif layer is feature.layers[-1] and _only_serves_training(feature, heads, guess):
            feature.blob = layer.bottom[0]
            feature.layers = graph.needed_for(feature.layers[:-1], feature.blob)
        else:
            continue
        if is_normalization(layer):
            _require_unit_length(file, layer)
        feature.left_out.insert(0, layer)
    return feature


def _only_serves_training(feature: Feature, heads: Heads, guess: Guess | None) -> bool:
    """Asked of the feature's last layer. A blob that the user named loses no more than it must."""
    last = feature.layers[-1]
    if last.type == "Dropout" or is_normalization(last):
        return True
    if guess is None:
        return False
    if makes_pairs(last) or graph.cut_axis(last) == 0:
        return True
    if follows_normalization(feature.layers, feature.blob):
        # A softmax needs unit vectors stretched. Elsewhere, only a single factor leaves the embedding the same.
        return guess.feeds_classifier or _is_one_factor(last)
    # Private Python layers are taken to make pairs, since a deploy net cannot hold one anyway.
    return last.type == "Python" or (heads.is_opaque(last) and heads.reads_labels(last))


def _is_one_factor(layer: Layer) -> bool:
    if layer.type == "Power":
        return layer.power_param.shift == 0
    return len(layer.bottom) == 1 and layer.scale_param.num_axes == 0 and not layer.scale_param.bias_term


def _require_unit_length(file: NetFile, layer: Layer) -> None:
    """A normalisation is left out only if ours, at the comparison, does the same."""
    scales_channels = any(
        setting.name == "channel_shared" and setting.value in ("false", "False", "f", "0")
        for setting in file.unknown_settings(layer)
    )
    if layer.normalize_param.normalize_type != "L2" or scales_channels:
        raise InputError(
            f"{file.where(layer)}: only a plain L2 {layer.type} has a stand-in; "
            f"to embed without it, give --feature {layer.bottom[0]}"
        )
