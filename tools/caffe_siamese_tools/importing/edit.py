"""One layer under rewrite, with all that a rewrite may ask and say."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.blob_shapes import BlobShapes
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, python_param


@dataclass
class Edit:
    layer: Layer  # changed in place
    where: str  # its file, line and name
    shapes: BlobShapes  # of the blobs that are made before it
    names: set[str]  # of all the net's layers and blobs
    inserted: list[Layer] = field(default_factory=list)  # new layers, which go before it
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")

    def new_name(self, name: str) -> str:
        """`name`, altered if a layer or a blob has it."""
        return graph.unused_name(name, self.names)

    def insert(self, kind: str, name: str, bottoms: list[str], tops: list[str], **fields: Any) -> None:
        """Put a new layer before this one, in the same phases."""
        new = type(self.layer)(type=kind, name=name, bottom=bottoms, top=tops, **fields)
        new.include.extend(self.layer.include)
        new.exclude.extend(self.layer.exclude)
        self.inserted.append(new)

    def make_python(self, kind: str, options: Mapping[str, Any], *used_up: str) -> None:
        """Turn the layer into one of ours, and clear the fields that `options` replace."""
        self.changes.append(f"{self.layer.type} is now the Python layer caffe_siamese.{kind}")
        self.layer.type = "Python"
        for name, value in python_param(kind, options).items():
            setattr(self.layer.python_param, name, value)
        for name in used_up:
            self.layer.ClearField(name)
