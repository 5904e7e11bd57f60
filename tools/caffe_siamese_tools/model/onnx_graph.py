"""A deploy net as an ONNX graph."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper

from caffe_siamese.errors import InputError, first_few
from caffe_siamese.maths.normalize import MIN_NORM
from caffe_siamese_tools.model.onnx_operators import OPERATORS
from caffe_siamese_tools.model.onnx_operators.step import Graph, Step
from caffe_siamese_tools.nets.graph import needed_for
from caffe_siamese_tools.nets.parts import Layer, Net

OPSET, IR_VERSION = 13, 7  # of 2020, so that old runtimes read it
INPUT, OUTPUT = "data", "embedding"


def translate(definition: Net, net: Any, feature: str, normalize: bool) -> onnx.ModelProto:
    """`net` is the `caffe.Net` of `definition`, which gives the weights and shapes. The graph takes any batch size."""
    batch, *image_shape = net.blobs[net.inputs[0]].shape
    embedding_size = net.blobs[feature].count // batch

    graph = Graph()
    rows = _add_layers(graph, needed_for(definition.layer, feature), net, feature)
    rows = graph.add("Reshape", rows, np.array([-1, embedding_size]))
    if normalize:
        lengths = graph.add("ReduceL2", rows, axes=[1])
        graph.add("Div", rows, graph.add("Max", lengths, np.array(MIN_NORM)))
    graph.nodes[-1].output[0] = OUTPUT
    # A blob that only lends its shape leaves a constant unused, of which runtimes warn.
    used = {name for node in graph.nodes for name in node.input}
    constants = [constant for constant in graph.constants if constant.name in used]

    images = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["batch", *image_shape])
    embeddings = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, ["batch", embedding_size])
    return helper.make_model(
        helper.make_graph(graph.nodes, definition.name or "net", [images], [embeddings], constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="caffe-siamese",
    )


def _add_layers(graph: Graph, layers: list[Layer], net: Any, feature: str) -> str:
    """Returns the ONNX name of `feature`. All the layers that cannot be exported are refused in one message."""
    values = {net.inputs[0]: INPUT}  # the ONNX name of each blob's latest value
    needed = {feature, *(blob for layer in layers for blob in layer.bottom)}
    refused = []
    for layer in layers:
        if layer.type == "Input":
            continue
        try:
            outputs = _add_layer(Step(graph, layer, [values[blob] for blob in layer.bottom], net), needed)
        except InputError as error:
            refused.append(str(error))
            outputs = [INPUT] * len(layer.top)  # any value will do to go on looking
        values.update(zip(layer.top, outputs))
    if refused:
        raise InputError(f"cannot export the layer {first_few(refused, 20)}; see docs/onnx-layers.md")
    return values[feature]


def _add_layer(step: Step, needed: set[str]) -> list[str]:
    layer = step.layer
    if layer.type not in OPERATORS:
        raise InputError(f"{layer.name!r} ({layer.type})")
    result = OPERATORS[layer.type](step)
    outputs = [result] if isinstance(result, str) else result
    for top in layer.top[len(outputs) :]:  # such as the mask of a Pooling
        step.require(top not in needed, f"whose top {top!r} is used")
    return outputs
