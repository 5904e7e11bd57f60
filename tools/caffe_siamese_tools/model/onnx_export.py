"""A whole model as ONNX, checked against Caffe."""

from __future__ import annotations

import dataclasses
import json

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Model
from caffe_siamese_tools.model.embedding import embed
from caffe_siamese_tools.model.onnx_graph import INPUT, translate
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.system.pycaffe import pb

TOLERANCE = 1e-4  # of an embedding's largest value, or absolute if that is below 1
_TRIAL_IMAGES = 3


def export(model: Model) -> tuple[bytes, float]:
    """The ONNX file, and the largest difference between its embeddings and Caffe's."""
    preprocessing = model.card.preprocessing
    size = _TRIAL_IMAGES, preprocessing.height, preprocessing.width, preprocessing.channels
    pixels = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    expected = embed(model.net, model.card, pixels.__getitem__, np.arange(_TRIAL_IMAGES))
    content = _translate(model).SerializeToString()
    blob = np.empty((_TRIAL_IMAGES, *preprocessing.shape), np.float32)
    preprocessing.fill(blob, pixels)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {INPUT: blob})
    difference = float(np.abs(found - expected).max() / max(1, np.abs(expected).max()))
    if not difference <= TOLERANCE:
        raise InputError(f"the ONNX model differs from Caffe by {difference:.2g}, over {TOLERANCE:g}; nothing written")
    return content, difference


def _translate(model: Model) -> onnx.ModelProto:
    card = model.card
    result = translate(
        parse(model.deploy, pb.NetParameter(), "deploy.prototxt"), model.net, card.feature, card.normalize
    )
    order = "BGR" if card.preprocessing.channels == 3 else "grey"
    metadata = {
        "preprocessing": {**dataclasses.asdict(card.preprocessing), "channel_order": order},
        "normalize": card.normalize,
        "threshold": card.threshold and card.threshold.distance,
    }
    helper.set_model_props(result, {name: json.dumps(value) for name, value in metadata.items()})
    onnx.checker.check_model(result)
    return result
