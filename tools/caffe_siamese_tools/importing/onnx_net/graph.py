"""An ONNX graph with one image as its input, and which of its tensors depend on that image."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Sequence

from onnx import AttributeProto

Node = Any  # a NodeProto
_READ_ONLY_THE_SHAPE = ("Shape", "Size")
_HIDDEN_INPUTS = (AttributeProto.GRAPH, AttributeProto.GRAPHS, AttributeProto.SPARSE_TENSOR)


def quoted(name: str) -> str:
    """A name from the file, fit for a message."""
    return repr(name if len(name) <= 100 else f"{name[:100]}...")


def operator_of(node: Node) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def name_of(node: Node) -> str:
    """Many files leave their nodes unnamed."""
    return quoted(node.name or next(iter(node.output), ""))


def where(path: str, node: Node) -> str:
    return f"{path}: node {name_of(node)} ({operator_of(node)[:100]})"


@dataclass(frozen=True)
class Graph:
    path: str
    opset: int
    image: str  # the input's name
    shape: tuple[int, ...]  # of the input, channels first; a batch that the file leaves open is 1
    nodes: Sequence[Node]
    initializers: dict[str, Any]  # TensorProto by name
    outputs: dict[str, tuple[int, ...]]  # with their stated shapes; 0 stands for an open side

    def varying_nodes(self) -> list[Node]:
        """Those whose results depend on the pixels, and so need layers. The others work out weights and shapes."""
        varying, nodes = {self.image}, []
        for node in self.nodes:
            reads_pixels = node.op_type not in _READ_ONLY_THE_SHAPE and not varying.isdisjoint(node.input)
            if reads_pixels or any(attribute.type in _HIDDEN_INPUTS for attribute in node.attribute):
                nodes.append(node)
                varying.update(filter(None, node.output))
        return nodes

    def varying_tensors(self) -> list[str]:
        """In the order in which they are made."""
        return [self.image, *(name for node in self.varying_nodes() for name in node.output if name)]

    def up_to(self, *tensors: str) -> Graph:
        """Without what the `tensors` do not depend on."""
        wanted, nodes = set(tensors), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.output):
                nodes.append(node)
                wanted.update(filter(None, node.input))
        initializers = {name: value for name, value in self.initializers.items() if name in wanted}
        return replace(self, nodes=nodes[::-1], initializers=initializers)
