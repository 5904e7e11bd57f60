"""The ImageNet weights of a built-in backbone, as the blobs of its Caffe layers."""

from __future__ import annotations

import numpy as np

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.hub import PublishedFile
from caffe_siamese_tools.nets import imagenet
from caffe_siamese_tools.nets.backbones import OFFLINE_BACKBONE
from caffe_siamese_tools.nets.tower import Tower
from caffe_siamese_tools.nets.weights import Weights

SCALE = 0.0174  # about one over ImageNet's spread


def usual_mean(channels: int, rgb: bool) -> tuple[float, ...]:
    if channels == 1:
        return (round(float(np.mean(imagenet.MEAN)), 1),)
    return imagenet.MEAN if rgb else imagenet.MEAN[::-1]


def published_weights(file: PublishedFile, tower: Tower, preprocessing: Preprocessing) -> Weights:
    """For the layers of `tower` that `file` has, fitted to pixels as `preprocessing` makes them."""
    from safetensors.numpy import load

    advice = f"with no network, give --backbone {OFFLINE_BACKBONE}, or copy the Hub's cache from a machine that has it"
    tensors = load(file.download(advice))
    weights: Weights = {}
    for before, layer in zip([None, *tower.layers], tower.layers):
        if layer.type == "Convolution":
            weights[layer.name] = [tensors[f"{layer.name}.weight"]]
        elif layer.type == "BatchNorm":  # the last blob counts the batches
            weights[layer.name] = [tensors[f"{layer.name}.running_{part}"] for part in ("mean", "var")] + [np.ones(1)]
        elif layer.type == "Scale" and before is not None:
            weights[layer.name] = [tensors[f"{before.name}.{part}"] for part in ("weight", "bias")]
    first = weights[tower.layers[0].name]
    first[0] = _for_pixels(first[0], preprocessing)
    return weights


def _for_pixels(filters: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """The order of the colours and their spreads go into the first filters. So the net takes Caffe's usual input."""
    filters = filters / np.array(imagenet.SPREAD)[:, None, None]
    if preprocessing.channels == 1:
        filters = filters.sum(axis=1, keepdims=True)
    elif not preprocessing.rgb:
        filters = filters[:, ::-1]
    return filters / preprocessing.factors
