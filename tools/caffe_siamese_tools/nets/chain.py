"""Building the tower of a built-in backbone."""

from __future__ import annotations

from typing import Any

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.backbones import BACKBONES, OFFLINE_BACKBONE
from caffe_siamese_tools.nets.parts import Layer, batch_norm, inner_product, layer
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.system.pycaffe import pb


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

    def pool(self, name: str, **more: Any) -> None:
        fields = {"pool": "MAX", "kernel_size": 2, "stride": 2, **more}
        self.add(layer("Pooling", name, [self.top], pooling_param=fields))

    def pool_rounding_down(self, name: str) -> None:
        """PyTorch's padded 3 x 3 pooling with a stride of 2. Caffe's rounds up, and makes a row and a column more.

        OpenCV cannot read `round_mode`. So those are cropped off, to the size that a 2 x 2 pooling gives.
        """
        source = self.top
        self.pool(f"{name}_size")
        size, self.top = self.top, source
        self.pool(f"{name}_whole", kernel_size=3, pad=1)
        self.add(layer("Crop", name, [self.top, size]))

    def average(self, name: str) -> None:
        """Over the whole map."""
        self.add(layer("Pooling", name, [self.top], pooling_param={"pool": "AVE", "global_pooling": True}))

    def standardize(self, name: str | None = None, activation: str | None = "ReLU") -> None:
        """BatchNorm under this `name`, its learnt scale and shift, and perhaps an activation."""
        self.add(batch_norm(name or f"{self.top}_norm", self.top, self.top))
        self.in_place("Scale", "scale", scale_param={"bias_term": True})
        if activation == "ReLU6":  # not in place, since Clip's gradient reads its input
            self.add(layer("Clip", f"{self.top}_relu6", [self.top], clip_param={"min": 0, "max": 6}))
        elif activation:
            self.in_place(activation, activation.lower())

    def unit(
        self, name: str, norm: str, outputs: int, kernel: int, stride: int, activation: str | None = None, **more: Any
    ) -> None:
        """A padded convolution, and `standardize` under the name `norm`."""
        self.convolve(name, outputs, kernel, **{"pad": [kernel // 2], "stride": [stride], "bias_term": False, **more})
        self.standardize(norm, activation)

    def add_shortcut(self, name: str, shortcut: str) -> None:
        self.add(layer("Eltwise", name, [shortcut, self.top]))

    def connect_fully(self, name: str, outputs: int) -> None:
        self.add(inner_product(name, self.top, outputs))

    def join(self, name: str, blobs: list[str]) -> None:
        """Earlier blobs, flattened, side by side."""
        self.add(layer("Concat", name, [self.add(layer("Flatten", f"{blob}_flat", [blob])) for blob in blobs]))


def can_build_published() -> bool:
    """The 1.0 release lacks Clip, and a solver that loads weights."""
    return hasattr(pb.LayerParameter(), "clip_param")


def built_in(name: str, shape: tuple[int, int, int], embedding_size: int | None) -> Tower:
    """The tower of one of the BACKBONES, for images of `shape`: `built_in("lenet", (1, 28, 28), 64)`."""
    backbone, chain = BACKBONES[name], Chain()
    least = backbone.defaults.least_side
    if min(shape[1:]) < least:
        raise InputError(f"found images of {shape[1]} x {shape[2]}, but {name} wants sides of at least {least}")
    if backbone.published and not can_build_published():
        raise InputError(f"{name} needs BVLC Caffe of August 2018 or later; give --backbone {OFFLINE_BACKBONE}")
    backbone.trunk(chain, min(shape[1:]))
    if size := embedding_size or backbone.embedding_size:
        chain.connect_fully("feat", size)
    else:
        chain.add(layer("Flatten", "feat", [chain.top]))
    return Tower(name, chain.layers, chain.top)
