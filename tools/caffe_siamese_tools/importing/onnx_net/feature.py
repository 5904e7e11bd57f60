"""Choosing the tensor of an ONNX graph to embed with."""

from __future__ import annotations

import math

from caffe_siamese.errors import InputError, first_few
from caffe_siamese.maths.normalize import unit_rows
from caffe_siamese_tools.importing.heads import Heads
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.importing.onnx_net.graph import Graph, quoted
from caffe_siamese_tools.importing.onnx_net.reference import Reference
from caffe_siamese_tools.importing.survey import Survey
from caffe_siamese_tools.nets.parts import Layer, layer, net_of

# The layer types by which `Heads` knows a classifier.
_AS_IN_CAFFE = {
    "ArgMax": "ArgMax",
    "Conv": "Convolution",
    "Gemm": "InnerProduct",
    "LogSoftmax": "Softmax",
    "MatMul": "InnerProduct",
    "Softmax": "Softmax",
}
_IMAGENET_CLASSES = (1000, 1001)  # with and without one for the background
_KEEP_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_END_A_NORMALIZATION = ("Div", "LpNormalization", "Mul")


def choose_feature(graph: Graph, asked: str | None) -> tuple[str, str]:
    """The tensor, and why it was chosen."""
    made = graph.varying_tensors()[1:]
    if asked:
        if asked not in made:
            last = first_few([quoted(name) for name in made[::-1]], 8) or "none"
            raise InputError(f"{graph.path}: makes no tensor {quoted(asked)} from the image; its last are {last}")
        return asked, "as asked"
    outputs = [name for name in made if name in graph.outputs]
    if not outputs:
        raise InputError(f"{graph.path}: no output is made from the image")
    outline = NetFile(graph.path, net_of("", _outline(graph.up_to(*outputs))), Survey("", graph.path), was_old=False)
    guess = Heads(outline, outline.layers).before_classifier()
    if guess and guess.blob in made:
        return guess.blob, guess.reason
    if len(outputs) == 1:
        return outputs[0], "the net's output"
    return outputs[-1], f"the last of the outputs {first_few([quoted(name) for name in outputs])} (see --feature)"


def _outline(graph: Graph) -> list[Layer]:
    """The graph's wiring as layers without settings, so that it is guessed at as a prototxt is."""
    varying, layers = set(graph.varying_tensors()), []
    for node in graph.varying_nodes():
        bottoms = [name for name in node.input if name in varying]
        layers.append(layer(_AS_IN_CAFFE.get(node.op_type, "Power"), node.name or node.op_type, bottoms, node.output))
    # PyTorch's classifiers end without a softmax. Only their number of outputs tells them from an embedding.
    for name, shape in graph.outputs.items():
        if name in varying and math.prod(shape[1:]) in _IMAGENET_CLASSES:
            layers.append(layer("Softmax", "scores", [name], []))
    return layers


def possibly_normalized(graph: Graph, tensor: str) -> list[str]:
    """The tensors of which `tensor` might be the L2 normalisation."""
    varying = set(graph.varying_tensors()[1:])
    for node in reversed(graph.varying_nodes()):
        if tensor not in node.output:
            continue
        if node.op_type in _END_A_NORMALIZATION:
            return [name for name in node.input if name in varying]
        if node.op_type not in _KEEP_VALUES:
            break
        tensor = node.input[0]
    return []


def without_normalization(reference: Reference, tensor: str, candidates: list[str]) -> str | None:
    """The candidate that `tensor` is at unit length. Exporters spell that in many ways, so the values decide."""
    found = reference.results[tensor]
    for name in candidates:
        raw = reference.results.get(name)
        if raw is not None and raw.shape == found.shape and Reference.differences(unit_rows(raw), found).max() < 1e-4:
            return name
    return None
