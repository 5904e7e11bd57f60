"""The built-in backbones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import Layer, frozen, inner_product, layer
from caffe_siamese_tools.nets.tower import INPUT, STATISTICS_MEMORY, Tower


class _Chain:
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


def _lenet(chain: _Chain, side: int) -> None:
    """The trunk of Caffe's siamese example."""
    for number, outputs in enumerate((20, 50), 1):
        chain.convolve(f"conv{number}", outputs, 5, "xavier")
        chain.pool(f"pool{number}")
    chain.add(inner_product("ip1", chain.top, 500))
    chain.in_place("ReLU", "relu")


def _deepid2(chain: _Chain, side: int) -> None:
    """Sun, Chen, Wang and Tang 2014: the feature reads both the third pooling and the fourth convolution."""
    for number, (outputs, kernel) in enumerate([(20, 4), (40, 3), (60, 3), (80, 2)], 1):
        chain.convolve(f"conv{number}", outputs, kernel)
        chain.in_place("ReLU", "relu")
        if number < 4:
            chain.pool(f"pool{number}")
    scales = [chain.add(layer("Flatten", f"{top}_flat", [top])) for top in ("pool3", "conv4")]
    chain.add(layer("Concat", "scales", scales))


def _convnet(chain: _Chain, side: int) -> None:
    """Stages that each halve the map, down to about 4 x 4, then one more convolution.

    Caffe's BatchNorm and ReLU are slow on a large map, so a stage pools first. A large image is also strided.
    """
    stage = 1
    while side > 5:
        step = 2 if stage == 1 and side >= 40 else 1
        outputs = min(16 << stage, 256)
        chain.convolve(f"conv{stage}", outputs, 2 * step + 1, pad=[step], stride=[step], bias_term=False)
        chain.pool(f"pool{stage}")
        chain.standardize()
        stage, side = stage + 1, -(-side // (2 * step))
    chain.convolve(f"conv{stage}", 128, 3, pad=[1], bias_term=False)
    chain.standardize()


@dataclass(frozen=True)
class Backbone:
    trunk: Callable[[_Chain, int], None]
    embedding_size: int
    least_side: int


BACKBONES = {
    "lenet": Backbone(_lenet, 64, 16),
    "deepid2": Backbone(_deepid2, 160, 24),
    "convnet": Backbone(_convnet, 128, 4),
}


def built_in(name: str, shape: tuple[int, int, int], embedding_size: int | None) -> Tower:
    backbone, chain = BACKBONES[name], _Chain()
    if min(shape[1:]) < backbone.least_side:
        raise InputError(
            f"found images of {shape[1]} x {shape[2]}, but {name} wants sides of at least {backbone.least_side}"
        )
    backbone.trunk(chain, min(shape[1:]))
    chain.add(inner_product("feat", chain.top, embedding_size or backbone.embedding_size))
    return Tower(name, chain.layers, chain.top)
