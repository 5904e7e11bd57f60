"""A deploy net as an ONNX graph."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper

from caffe_siamese.errors import InputError, first_few
from caffe_siamese.maths.normalize import MIN_NORM
from caffe_siamese_tools.model.onnx_operators import OPERATORS, Graph, Step
from caffe_siamese_tools.nets.graph import needed_for
from caffe_siamese_tools.nets.parts import Net

OPSET, IR_VERSION = 13, 7  # of 2020, so that old runtimes read it
INPUT, OUTPUT = "data", "embedding"


def translate(definition: Net, net: Any, feature: str, normalize: bool) -> onnx.ModelProto:
    """`net` is the `caffe.Net` of `definition`. It must have run on a batch of several images, to know its shapes."""
    graph, refused = Graph(), []
    values = {net.inputs[0]: INPUT}
    for layer in needed_for(definition.layer, feature):
        if not layer.bottom:
            continue
        try:
            if layer.type not in OPERATORS:
                raise InputError(f"{layer.name!r} ({layer.type})")
            value = OPERATORS[layer.type](Step(graph, layer, [values[name] for name in layer.bottom], net))
        except InputError as error:
            refused.append(str(error))
            value = INPUT
        values.update(dict.fromkeys(layer.top, value))
    if refused:
        raise InputError(f"cannot export the layer {first_few(refused, 20)}; export covers {', '.join(OPERATORS)}")
    rows = graph.add("Flatten", values[feature])
    if normalize:
        graph.add("Div", rows, graph.add("Max", graph.add("ReduceL2", rows, axes=[1]), np.array(MIN_NORM)))
    graph.nodes[-1].output[0] = OUTPUT
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in [
            (INPUT, net.blobs[net.inputs[0]].data.shape[1:]),
            (OUTPUT, [net.blobs[feature].data[0].size]),
        ]
    )
    return helper.make_model(
        helper.make_graph(graph.nodes, definition.name or "net", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="caffe-siamese",
    )
