"""What every operator works with: the layers so far, and the node to add layers for."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Sequence

import numpy as np
from onnx import helper

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.onnx_net.graph import Graph, Node, quoted, where
from caffe_siamese_tools.importing.onnx_net.reference import Reference
from caffe_siamese_tools.nets.graph import unused_name
from caffe_siamese_tools.nets.parts import Layer, layer
from caffe_siamese_tools.nets.tower import INPUT
from caffe_siamese_tools.nets.weights import Weights


def plain_name(name: str) -> str:
    """A name from the file as one for Caffe: "/layer1/conv/Conv_output_0" becomes "layer1/conv/Conv"."""
    return re.sub(r"[^\w./-]", "_", re.sub("_output_0$", "", name), flags=re.ASCII)[-60:].strip("/") or "unnamed"


@dataclass(frozen=True)
class Blob:
    """The first number of its shape is the trial's batch size, which must never get into a layer."""

    name: str
    shape: tuple[int, ...]
    # A reader that pads, broadcasts or reshapes by itself takes these instead, and the layers in between fall away.
    unpadded: tuple[Blob, list[int]] | None = None  # with the zeros above, left, below and right
    unexpanded: Blob | None = None
    unshaped: Blob | None = None


@dataclass
class Draft:
    layers: list[Layer] = field(default_factory=list)
    weights: Weights = field(default_factory=dict)
    blobs: dict[str, Blob] = field(default_factory=dict)  # by the name of the ONNX tensor
    names: set[str] = field(default_factory=lambda: {INPUT})


class Step:
    """One node. ONNX Runtime has run it, so its inputs and attributes are known to be valid."""

    def __init__(self, graph: Graph, reference: Reference, draft: Draft, node: Node) -> None:
        self.node, self.opset, self.draft = node, graph.opset, draft
        self._where, self._reference = where(graph.path, node), reference
        self._attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        self._stem = plain_name(node.output[0])
        self._layers_before = len(draft.layers)

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise InputError(f"{self._where}: {otherwise}")

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self._attributes.get(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def operand(self, index: int) -> Blob | np.ndarray:
        """An input, whether or not it depends on the pixels."""
        name = self.node.input[index]
        return self.draft.blobs[name] if name in self.draft.blobs else self._reference.constant(name)

    def blob(self, index: int) -> Blob:
        value = self.operand(index)
        self.require(isinstance(value, Blob), f"wanted its input {quoted(self.node.input[index])} made from the image")
        assert isinstance(value, Blob)
        return value

    @property
    def x(self) -> Blob:
        return self.blob(0)

    @property
    def maps(self) -> Blob:
        """The first input, for an operator that wants it to have channels, a height and a width."""
        self.require(len(self.x.shape) == 4, f"found an input of shape {self.x.shape}, wanted four axes")
        return self.x

    def constant(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """An input that does not depend on the pixels. Older opsets may have it as an `attribute`."""
        if index >= len(self.node.input) or not self.node.input[index]:
            return self.attribute(attribute, default)
        value = self.operand(index)
        self.require(not isinstance(value, Blob), f"wanted a constant for its input {quoted(self.node.input[index])}")
        return value

    def output_shape(self, index: int = 0) -> tuple[int, ...]:
        """Empty for an output that nothing reads."""
        return self._reference.shapes.get(self.node.output[index], ())

    def axis(self, index: int) -> int:
        """An axis of the first input, which ONNX lets one count from the end."""
        axis = int(index) % len(self.x.shape)
        self.require(axis, "works along the batch, wanted each image by itself")
        return axis

    def add(
        self,
        kind: str,
        *bottoms: Blob,
        shape: Sequence[int] | None = None,
        weights: Sequence[np.ndarray] = (),
        **fields: Any,
    ) -> Blob:
        """Add a layer, and return its top. That has the `shape` of the first bottom unless another is given."""
        name = self.unused(kind.lower())
        self.draft.layers.append(layer(kind, name, [bottom.name for bottom in bottoms], **fields))
        self.draft.weights[name] = [np.asarray(array, np.float32) for array in weights]
        return Blob(name, tuple(shape or bottoms[0].shape))

    def unused(self, suffix: str) -> str:
        return unused_name(f"{self._stem}_{suffix}", self.draft.names)

    def finish(self, result: Blob | list[Blob]) -> None:
        """Record the blobs that hold the node's outputs."""
        results = [self._named_as_in_the_file(result)] if isinstance(result, Blob) else result
        for index, name in enumerate(self.node.output):
            if name in self._reference.shapes:
                self.require(index < len(results), f"Caffe cannot make its output {quoted(name)}")
                found, wanted = results[index].shape, self.output_shape(index)
                self.require(found == wanted, f"Caffe would give shape {found}, wanted {wanted}")
                self.require(0 not in wanted, f"gives the empty shape {wanted}; the images may be too small")
                self.draft.blobs[name] = results[index]

    def _named_as_in_the_file(self, result: Blob) -> Blob:
        added = self.draft.layers[self._layers_before :]
        if not added or added[-1].name != result.name:
            return result
        name = added[-1].name = added[-1].top[0] = unused_name(self._stem, self.draft.names)
        self.draft.weights[name] = self.draft.weights.pop(result.name)
        return replace(result, name=name)
