"""Reading an ONNX file, and refusing one that is not a floating-point net of one image."""

from __future__ import annotations

import math
import os
import re
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import version_converter

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing.onnx_net.graph import Graph, Node, quoted, where
from caffe_siamese_tools.importing.onnx_net.tensors import load_as_float32
from caffe_siamese_tools.importing.survey import MAX_LAYERS
from caffe_siamese_tools.nets.weights import MAX_BYTES

MAX_INPUT_VALUES = 2**25
_OLDEST_OPSET = 7  # that ONNX Runtime runs
_QUANTISED = re.compile("quantize|qlinear|qgemm|integer|nbits", re.IGNORECASE)
_CHANNELS_FIRST = [0, 3, 1, 2]


def read_graph(path: str, size: tuple[int, int] | None, notes: list[str]) -> Graph:
    model = _parse(path)
    _check_nodes(model.graph, path)
    load_as_float32(model.graph, path)
    if _opset(model) < _OLDEST_OPSET:
        model = _upgraded(model, path)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in initializers]  # old files list weights too
    if len(inputs) != 1:
        names = first_few([quoted(value.name) for value in inputs]) or "none"
        raise InputError(f"{path}: wanted one input, the image, but found {names}")
    (image,), nodes = inputs, list(model.graph.node)

    stated = _stated_shape(image) or (0, 0, 0, 0)
    if len(stated) == 4 and _drop_leading_transpose(nodes, image.name):
        stated = tuple(stated[axis] for axis in _CHANNELS_FIRST)
        notes.append(f"{path}: takes images with the channels last; the converted net takes them in Caffe's order")
    shape = _input_shape(stated, size, f"{path}: the input {quoted(image.name)}")
    if all(stated[2:]) and shape[2:] != stated[2:]:
        notes.append(f"{path}: was made for images of {stated[2]} x {stated[3]}, and now gets {shape[2]} x {shape[3]}")
    outputs = {value.name: _stated_shape(value) for value in model.graph.output}
    return Graph(path, _opset(model), image.name, shape, nodes, initializers, outputs)


def _parse(path: str) -> Any:
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise InputError(f"{path}: is larger than the 2 GB that an ONNX file can be")
        if not os.path.isfile(path):
            raise InputError(f"{path}: is not a plain file; wanted an ONNX model")
        with open(path, "rb") as file:
            data = file.read()
        if data.startswith(b"version https://git-lfs"):
            raise InputError(f"{path}: found a Git LFS pointer, wanted the model itself; fetch it with 'git lfs pull'")
        model = onnx.ModelProto.FromString(data)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (DecodeError, UnicodeDecodeError):
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.output and _opset(model)):
        raise InputError(f"{path}: is cut short, or not an ONNX model")
    return model


def _opset(model: Any) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def _check_nodes(graph: Any, path: str) -> None:
    if len(graph.node) > MAX_LAYERS:
        raise InputError(f"{path}: found {len(graph.node):,} nodes, wanted at most {MAX_LAYERS:,}")
    made = {value.name for value in (*graph.input, *graph.initializer)}
    for node in graph.node:
        # Protobuf hands over as bytes what is not UTF-8.
        if not all(isinstance(text, str) for text in (node.name, node.op_type, node.domain, *node.input, *node.output)):
            raise InputError(f"{path}: is damaged: a node has a name that is not text")
        if _QUANTISED.search(node.op_type):
            raise InputError(f"{where(path, node)}: the model is quantised; wanted its floating-point version")
        for name in filter(None, node.input):
            if name not in made:
                raise InputError(f"{where(path, node)}: reads {quoted(name)}, which nothing before it makes")
        for name in filter(None, node.output):
            if name in made:
                raise InputError(f"{where(path, node)}: makes {quoted(name)}, which is already made")
            made.add(name)


def _upgraded(model: Any, path: str) -> Any:
    try:
        return version_converter.convert_version(model, _OLDEST_OPSET)
    except Exception:  # its errors have no common class, and speak of its own source
        raise InputError(
            f"{path}: has opset {_opset(model)}, and cannot be upgraded; export it with {_OLDEST_OPSET} or later"
        ) from None


def _stated_shape(value: Any) -> tuple[int, ...]:
    return tuple(max(0, side.dim_value) for side in value.type.tensor_type.shape.dim)


def _drop_leading_transpose(nodes: list[Node], image: str) -> bool:
    """Nets from TensorFlow start by moving the channels to where Caffe has them anyway. Returns whether this did."""
    readers = [node for node in nodes if image in node.input]
    moves = [
        node.op_type == "Transpose" and [a.ints[:] for a in node.attribute] == [_CHANNELS_FIRST] for node in readers
    ]
    if not readers or not all(moves):
        return False
    for node in readers:
        node.op_type = "Identity"
        node.ClearField("attribute")
    return True


def _input_shape(stated: tuple[int, ...], size: tuple[int, int] | None, what: str) -> tuple[int, ...]:
    if len(stated) != 4 or stated[1] not in (0, 1, 3):
        found = " x ".join(str(side or "any") for side in stated[:8])
        raise InputError(f"{what} has shape {found}, wanted batch x 1 or 3 channels x height x width")
    shape = (stated[0] or 1, stated[1] or 3, *(size or stated[2:]))
    if min(shape) < 1:
        raise InputError(f"{what} has no fixed height and width; give --size")
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise InputError(f"{what} has shape {shape}, wanted at most {MAX_INPUT_VALUES:,} values")
    return shape
