"""A mean image as a layer of the tower, so that it ships inside the caffemodel and the ONNX file."""

from __future__ import annotations

import numpy as np

from caffe_siamese.data.messages import read_mean_file
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import frozen, layer
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.nets.weights import Weights


def subtract_mean_image(tower: Tower, path: str, preprocessing: Preprocessing) -> Weights:
    """Put a Bias layer in front of `tower`, and return its weights: the mean, cropped and scaled like an image."""
    mean = read_mean_file(path)
    if mean.shape[2] == 2 * preprocessing.channels:  # of pairs stacked as channels
        mean = mean[..., : preprocessing.channels]
    wanted = preprocessing.loaded_shape
    if mean.shape != wanted:
        raise InputError(f"{path}: found a mean image of shape {mean.shape}, wanted {wanted}; or give --mean")
    bias = np.empty((1, *preprocessing.shape), np.float32)
    preprocessing.fill(bias, -mean[None])
    name = tower.unused("centred")
    graph.rename_blob(tower.layers, INPUT, name)
    tower.layers.insert(0, layer("Bias", name, [INPUT], param=frozen(1), bias_param={"axis": 1, "num_axes": 3}))
    return {name: [bias[0]]}
