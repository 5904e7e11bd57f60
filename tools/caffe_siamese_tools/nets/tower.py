"""The tower: the layers from an image to its embedding, written once for the train, test and deploy nets."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Sequence

from caffe_siamese_tools.nets.graph import unused_name
from caffe_siamese_tools.nets.parts import Layer, Net, batch_norm, input_layer, net_of, to_text
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text

INPUT = "data"
CENTRING = "embedding_norm"


@dataclass
class Tower:
    name: str
    layers: list[Layer]  # they read the blob INPUT
    feature: str
    dropout: list[Layer] = field(default_factory=list)  # of the feature, for a classifier only

    def append(self, head: Layer) -> None:
        self.layers.append(head)
        self.feature = head.top[0]

    def centre_feature(self) -> None:
        """End in a BatchNorm, as ArcFace's own nets do, unless it does already.

        Otherwise Adam turns every centre away from the embeddings' common direction, and the net collapses.
        """
        kinds = [each.type for each in self.layers if each.type not in ("Scale", "Flatten", "Dropout")]
        if kinds[-1:] != ["BatchNorm"]:
            name = self.unused(CENTRING)
            self.append(batch_norm(name, self.feature, name))

    def deploy(self, shape: Sequence[int], batch: int = 1) -> Net:
        """The net for images of `shape`."""
        source = input_layer(INPUT, [batch, *shape])
        if any(each.name == INPUT for each in self.layers):  # Caffe would load that layer's weights into this one
            source.name = self.unused(INPUT)
        return net_of(self.name, [source, *self.layers])

    def build(self, shape: Sequence[int]) -> Any:
        return load_net_text(to_text(self.deploy(shape)), caffe.TEST)

    def names(self) -> set[str]:
        """Those of its layers and blobs."""
        return {INPUT} | {used for each in self.layers for used in (each.name, *each.top)}

    def unused(self, name: str) -> str:
        """`name`, altered if the tower has a layer or a blob so called."""
        return unused_name(name, self.names())
