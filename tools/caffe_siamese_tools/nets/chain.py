"""Building the tower of a built-in backbone."""

from __future__ import annotations

from typing import Any

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.backbones import BACKBONES
from caffe_siamese_tools.nets.parts import Layer, frozen, inner_product, layer
from caffe_siamese_tools.nets.tower import INPUT, STATISTICS_MEMORY, Tower


class Chain:
    """Layers in a row, each reading the one before."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.top = INPUT

    def add(self, new: Layer) -> str:
        self.layers.append(new)
        self.top = new.top[0]
        return self.top

    def in_place(self, kind: str, suffix: str, **fields: Any) -> None:
        self.add(layer(kind, f"{self.top}_{suffix}", [self.top], [self.top], **fields))

    def convolve(self, name: str, outputs: int, kernel: int, filler: str = "msra", **more: Any) -> None:
        fields = {"num_output": outputs, "kernel_size": [kernel], "weight_filler": {"type": filler}, **more}
        self.add(layer("Convolution", name, [self.top], convolution_param=fields))

    def pool(self, name: str) -> None:
        self.add(layer("Pooling", name, [self.top], pooling_param={"pool": "MAX", "kernel_size": 2, "stride": 2}))

    def standardize(self) -> None:
        """BatchNorm, its learnt scale and shift, and a ReLU."""
        memory = {"moving_average_fraction": STATISTICS_MEMORY}
        self.in_place("BatchNorm", "norm", param=frozen(3), batch_norm_param=memory)
        self.in_place("Scale", "scale", scale_param={"bias_term": True})
        self.in_place("ReLU", "relu")

    def connect_fully(self, name: str, outputs: int) -> None:
        self.add(inner_product(name, self.top, outputs))

    def join(self, name: str, blobs: list[str]) -> None:
        """Earlier blobs, flattened, side by side."""
        self.add(layer("Concat", name, [self.add(layer("Flatten", f"{blob}_flat", [blob])) for blob in blobs]))


def built_in(name: str, shape: tuple[int, int, int], embedding_size: int | None) -> Tower:
    """The tower of one of the BACKBONES, for images of `shape`: `built_in("lenet", (1, 28, 28), 64)`."""
    backbone, chain = BACKBONES[name], Chain()
    least = backbone.defaults.least_side
    if min(shape[1:]) < least:
        raise InputError(f"found images of {shape[1]} x {shape[2]}, but {name} wants sides of at least {least}")
    backbone.trunk(chain, min(shape[1:]))
    chain.connect_fully("feat", embedding_size or backbone.embedding_size)
    return Tower(name, chain.layers, chain.top)
