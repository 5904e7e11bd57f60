"""A whole model as ONNX, checked against Caffe."""

from __future__ import annotations

import dataclasses
import json

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.model.onnx_graph import INPUT, translate
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.system.devices import on_device

TOLERANCE = 1e-4  # of an embedding's largest value, or absolute if that is below 1
_TRIAL_IMAGES = 3


def export(embedder: Embedder) -> tuple[bytes, float]:
    """The ONNX file, and the largest difference between its embeddings and Caffe's."""
    card, net = embedder.card, embedder.deployed.net
    preprocessing = card.preprocessing
    size = (_TRIAL_IMAGES, *preprocessing.loaded_shape)
    pixels = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)

    def run_and_translate() -> tuple[np.ndarray, onnx.ModelProto]:
        in_one_batch = DeployNet(net, preprocessing, card.feature, card.normalize, on_gpu=False)
        in_one_batch.batch_size = _TRIAL_IMAGES
        rows = in_one_batch.embed(pixels.__getitem__, np.arange(_TRIAL_IMAGES))
        return rows, translate(embedder.definition, net, card.feature, card.normalize)

    expected, model = on_device(embedder.gpu, run_and_translate)
    helper.set_model_props(model, _metadata(card))
    onnx.checker.check_model(model)
    content = model.SerializeToString()

    blob = np.empty((_TRIAL_IMAGES, *preprocessing.shape), np.float32)
    preprocessing.fill(blob, pixels)
    (found,) = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]).run(None, {INPUT: blob})
    difference = float(np.abs(found - expected).max() / max(1, np.abs(expected).max()))
    if not difference <= TOLERANCE:
        raise InputError(f"the ONNX model differs from Caffe by {difference:.2g}, over {TOLERANCE:g}; nothing written")
    return content, difference


def _metadata(card: ModelCard) -> dict[str, str]:
    order = "grey" if card.preprocessing.channels == 1 else "RGB" if card.preprocessing.rgb else "BGR"
    metadata = {
        "preprocessing": {**dataclasses.asdict(card.preprocessing), "channel_order": order},
        "normalize": card.normalize,
        "threshold": card.threshold and card.threshold.distance,
    }
    return {name: json.dumps(value) for name, value in metadata.items()}
