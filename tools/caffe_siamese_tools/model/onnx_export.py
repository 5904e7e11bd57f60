"""A whole model as ONNX, checked against Caffe."""

from __future__ import annotations

import dataclasses
import json

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from caffe_siamese.errors import InputError, first_few
from caffe_siamese.maths.normalize import MIN_NORM
from caffe_siamese_tools.model.embedder import Model
from caffe_siamese_tools.model.embedding import embed
from caffe_siamese_tools.model.onnx_operators import OPERATORS, Graph, Step
from caffe_siamese_tools.nets.graph import needed_for
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.system.pycaffe import pb

OPSET, IR_VERSION = 13, 7  # of 2020, so that old runtimes read it
TOLERANCE = 1e-4  # of an embedding's largest value, or absolute if that is below 1
INPUT, OUTPUT = "data", "embedding"
_TRIAL_IMAGES = 3


def export(model: Model) -> tuple[bytes, float]:
    """The ONNX file, and the largest difference between its embeddings and Caffe's."""
    preprocessing = model.card.preprocessing
    size = _TRIAL_IMAGES, preprocessing.height, preprocessing.width, preprocessing.channels
    pixels = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    expected = embed(model.net, model.card, pixels.__getitem__, np.arange(_TRIAL_IMAGES))
    content = _translate(model, expected.shape[1]).SerializeToString()
    blob = np.empty((_TRIAL_IMAGES, *preprocessing.shape), np.float32)
    preprocessing.fill(blob, pixels)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {INPUT: blob})
    difference = float(np.abs(found - expected).max() / max(1, np.abs(expected).max()))
    if not difference <= TOLERANCE:
        raise InputError(f"the ONNX model differs from Caffe by {difference:.2g}, over {TOLERANCE:g}; nothing written")
    return content, difference


def _translate(model: Model, width: int) -> onnx.ModelProto:
    card, graph, refused = model.card, Graph(), []
    definition = parse(model.deploy, pb.NetParameter(), "deploy.prototxt")
    values = {model.net.inputs[0]: INPUT}
    for layer in needed_for(definition.layer, card.feature):
        if not layer.bottom:
            continue
        try:
            if layer.type not in OPERATORS:
                raise InputError(f"{layer.name!r} ({layer.type})")
            value = OPERATORS[layer.type](Step(graph, layer, [values[name] for name in layer.bottom], model.net))
        except InputError as error:
            refused.append(str(error))
            value = INPUT
        values.update(dict.fromkeys(layer.top, value))
    if refused:
        raise InputError(f"cannot export the layer {first_few(refused, 20)}; export covers {', '.join(OPERATORS)}")
    rows = graph.add("Flatten", values[card.feature])
    if card.normalize:
        graph.add("Div", rows, graph.add("Max", graph.add("ReduceL2", rows, axes=[1]), np.array(MIN_NORM)))
    graph.nodes[-1].output[0] = OUTPUT
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in [(INPUT, card.preprocessing.shape), (OUTPUT, [width])]
    )
    result = helper.make_model(
        helper.make_graph(graph.nodes, definition.name or "net", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="caffe-siamese",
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
