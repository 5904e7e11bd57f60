"""A deploy net made quick on the CPU: BatchNorm, Scale and the rectifier go into the convolution before them."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.anatomy import for_inference
from caffe_siamese_tools.nets.parts import Layer, Net, copy_of, to_text
from caffe_siamese_tools.nets.stand_ins import is_plain, only_reader, scales_channels, stands_in_for, with_stand_ins
from caffe_siamese_tools.nets.weights import Weights, assign
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text


class _Folded(NamedTuple):
    norm: Layer | None
    scale: Layer | None


class FastNet:
    """`net` gives the `feature` that the `definition` does, once it has been given weights with `load`."""

    def __init__(self, definition: Net, feature: str) -> None:
        folded = copy_of(definition)
        del folded.layer[:]
        layers, self._folded = _fold(for_inference(definition.layer), feature)
        taken = graph.names_in(layers)
        for number, layer in enumerate(layers):
            if layer.type == "ReLU":  # it has no weights, so it may have no name or share one
                layer.name = graph.unused_name(f"relu{number}", taken)
        folded.layer.extend(layers)
        swapped = with_stand_ins(folded, keep=[feature])
        rectifiers = _take_out_rectifiers(swapped)
        by_name = {layer.name: layer for layer in layers}
        self._rectifiers = {name: by_name[rectifier] for name, rectifier in rectifiers.items()}
        self.net = load_net_text(to_text(swapped), caffe.TEST)
        stand_ins = {
            name: layer for name, layer in zip(self.net._layer_names, self.net.layers) if layer.type == "Python"
        }
        self._convolutions = {
            layer.name: stand_ins[layer.name] for layer in swapped.layer if stands_in_for(layer) == "Convolution"
        }
        weakref.finalize(self, _empty, list(stand_ins.values()))

    def load(self, weights: Weights) -> None:
        """`weights` are those of every layer of the definition."""
        changed = {name: _folded_weights(weights[name], weights, folded) for name, folded in self._folded.items()}
        assign({name: changed.get(name, weights[name]) for name in self.net.params}, self.net)
        for name, convolution in self._convolutions.items():
            slopes = None
            if rectifier := self._rectifiers.get(name):
                slopes = (
                    weights[rectifier.name][0]
                    if rectifier.type == "PReLU"
                    else np.array(rectifier.relu_param.negative_slope)
                )
            convolution.fix_for_inference(slopes)


def _empty(layers: list[Any]) -> None:
    """Caffe never frees a Python layer, whose two halves hold each other. This frees what is in them."""
    for layer in layers:
        vars(layer).clear()
        del layer.blobs[:]


def _fold(layers: list[Layer], feature: str) -> tuple[list[Layer], dict[str, _Folded]]:
    """The layers without those that can go into a convolution, and by convolution the ones that did."""
    folded = {}
    for index, layer in enumerate(layers):
        if layer.type != "Convolution" or not is_plain(layer) or layer.convolution_param.axis != 1:
            continue
        parts: list[Layer | None] = []
        for fits in _has_fixed_statistics, scales_channels:
            following = only_reader(layers, index, [feature])
            if following is not None and fits(following):
                layer.top[0] = following.top[0]
                parts.append(layers.pop(index + 1))
            else:
                parts.append(None)
        if parts != [None, None]:
            layer.convolution_param.bias_term = True
            folded[layer.name] = _Folded(*parts)
    return layers, folded


def _has_fixed_statistics(layer: Layer) -> bool:
    return layer.type == "BatchNorm" and not layer.batch_norm_param.HasField("use_global_stats")  # see `for_inference`


def _folded_weights(own: list[np.ndarray], weights: Weights, folded: _Folded) -> list[np.ndarray]:
    filters = own[0]
    gain, bias = np.ones(len(filters)), own[1].astype(float) if len(own) > 1 else np.zeros(len(filters))
    if folded.norm is not None:
        means, variances, (count,) = weights[folded.norm.name]
        share = 1 / count if count else 0
        gain = 1 / np.sqrt(share * variances.astype(float) + folded.norm.batch_norm_param.eps)
        bias = (bias - share * means) * gain
    if folded.scale is not None:
        factors, *shift = weights[folded.scale.name]
        gain, bias = gain * factors, bias * factors + sum(shift)
    return [filters * gain.astype(np.float32).reshape(-1, *[1] * (filters.ndim - 1)), bias]


def _take_out_rectifiers(swapped: Net) -> dict[str, str]:
    """Remove each rectifier that alone reads a convolution's stand-in. Returns their names by the convolutions'."""
    taken = {}
    for index in reversed(range(len(swapped.layer) - 1)):
        convolution, following = swapped.layer[index], swapped.layer[index + 1]
        is_pair = (stands_in_for(convolution), stands_in_for(following)) == ("Convolution", "Activation")
        if is_pair and only_reader(swapped.layer, index, []) is not None:
            taken[convolution.name] = following.name
            convolution.top[0] = following.top[0]
            del swapped.layer[index + 1]
    return taken
