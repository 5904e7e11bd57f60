"""What every operator works with: the graph so far, and the layer to add to it."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from onnx import helper, numpy_helper

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import Layer


class Graph:
    """ONNX nodes in the making. Each value gets a name of its own, as ONNX has nothing in place."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add a node and return the name of its output. An array among `inputs` becomes a constant."""
        (output,) = self.add_with_outputs(1, operator, *inputs, **attributes)
        return output

    def add_with_outputs(self, count: int, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        node = f"{operator}_{len(self.nodes)}"
        outputs = [node] if count == 1 else [f"{node}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, node, **attributes))
        return outputs

    def constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        dtype = np.int64 if array.dtype.kind == "i" else np.float32
        self.constants.append(numpy_helper.from_array(array.astype(dtype), name))
        return name


class Step:
    """One layer of a net: its inputs in the graph, its weights, and its blobs' shapes.

    The shapes are those of one batch size, so their first number must never get into the graph.
    """

    def __init__(self, graph: Graph, layer: Layer, inputs: list[str], net: Any) -> None:
        self.add, self.add_with_outputs, self.constant = graph.add, graph.add_with_outputs, graph.constant
        self.layer = layer
        self.inputs = inputs
        self.weights = [blob.data for blob in net.params.get(layer.name, ())]
        self.bottom_shapes = [tuple(net.blobs[blob].shape) for blob in layer.bottom]
        self.top_shapes = [tuple(net.blobs[blob].shape) for blob in layer.top]

    @property
    def x(self) -> str:
        """The first bottom's value."""
        return self.inputs[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The first bottom's shape."""
        return self.bottom_shapes[0]

    def axis(self, index: int) -> int:
        """An axis of the first bottom, which Caffe lets one count from the end."""
        return index % len(self.shape)

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise InputError(f"{self.layer.name!r} ({self.layer.type} {otherwise})")

    def affine(self, x: str, scale: float, shift: float = 0.0) -> str:
        """scale * x + shift, without idle nodes."""
        if scale != 1:
            x = self.add("Mul", x, np.array(float(scale)))
        if shift != 0:
            x = self.add("Add", x, np.array(float(shift)))
        return x

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """As in Caffe, 0 keeps an axis's size and -1 takes what is left."""
        return self.add("Reshape", x, np.array(shape, np.int64))
