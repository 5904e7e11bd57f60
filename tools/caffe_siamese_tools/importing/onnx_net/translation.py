"""Going through a graph's nodes, and making a tower of their layers."""

from __future__ import annotations

import math
from collections import Counter
from pathlib import Path

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing.onnx_net.graph import Graph, name_of, operator_of, quoted
from caffe_siamese_tools.importing.onnx_net.operators import OPERATORS
from caffe_siamese_tools.importing.onnx_net.reference import Reference
from caffe_siamese_tools.importing.onnx_net.step import Blob, Draft, Step, plain_name
from caffe_siamese_tools.nets.graph import needed_for, rename_blob
from caffe_siamese_tools.nets.parts import Layer
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.nets.weights import Weights

_MAX_MAP_VALUES = 2**29  # of one image, in all tensors together: 2 GB


def refuse_unknown_operators(graph: Graph) -> None:
    """Name them all at once, each with its first node."""
    unknown: dict[str, str] = {}
    for node in graph.varying_nodes():
        if operator_of(node) not in OPERATORS:
            unknown.setdefault(operator_of(node), name_of(node))
    if unknown:
        listed = first_few([f"{quoted(kind)} (node {name})" for kind, name in unknown.items()], 20)
        raise InputError(
            f"{graph.path}: Caffe has no layers for {listed}; docs/onnx-import.md lists the operators that it has, "
            "and --feature can name an earlier tensor"
        )


def translate(graph: Graph, reference: Reference, feature: str) -> tuple[Tower, Weights]:
    values = sum(math.prod(shape[1:]) for shape in reference.shapes.values())
    if values > _MAX_MAP_VALUES:
        raise InputError(f"{graph.path}: makes {values:,} values of one image, wanted at most {_MAX_MAP_VALUES:,}")
    draft = Draft()
    draft.blobs[graph.image] = Blob(INPUT, graph.shape)
    for node in graph.varying_nodes():
        step = Step(graph, reference, draft, node)
        step.finish(OPERATORS[operator_of(node)](step))

    blob = draft.blobs[feature].name
    layers = needed_for(draft.layers, blob)
    if not layers:
        raise InputError(f"{graph.path}: {quoted(feature)} is the input itself; try --feature")
    if layers[-1].type == "Reshape":  # training would add a Flatten, which cuts a Reshape off from its gradient
        layers[-1].type = "Flatten"
        layers[-1].ClearField("reshape_param")
    weights = {layer.name: draft.weights[layer.name] for layer in layers if draft.weights[layer.name]}
    _rectify_in_place(layers)
    return Tower(plain_name(Path(graph.path).stem), layers, blob), weights


def _rectify_in_place(layers: list[Layer]) -> None:
    """That saves a map each time. It is safe after a layer whose gradient does not need its own result."""
    readers = Counter(blob for layer in layers for blob in layer.bottom)
    for index, (before, layer) in enumerate(zip(layers, layers[1:])):
        is_sum = before.type == "Eltwise" and before.eltwise_param.operation == before.eltwise_param.SUM
        if layer.type != "ReLU" or layer.relu_param.negative_slope < 0 or layer.bottom[:] != before.top[:]:
            continue
        if readers[layer.bottom[0]] == 1 and (is_sum or before.type in ("Convolution", "InnerProduct", "Scale")):
            rename_blob(layers[index : index + 2], layer.bottom[0], layer.top[0])
