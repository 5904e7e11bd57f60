"""Well-known nets, built from the tables in their papers, as deploy prototxt."""

from __future__ import annotations

from typing import Any

from caffe_siamese_tools.nets.chain import Chain
from caffe_siamese_tools.nets.imagenet import residual_block
from caffe_siamese_tools.nets.tower import Tower


class _Blocks(Chain):
    def block(self, outputs: int, kernel: int, stride: int = 1, activation: str | None = None, **more: Any) -> None:
        name = f"conv{len(self.layers)}"
        self.unit(name, f"{name}_norm", outputs, kernel, stride, activation, **more)

    def bottlenecks(self, channels: int, table: list[tuple[int, int, int, int]], activation: str) -> None:
        """Inverted residuals. A row of `table` has their expansion, outputs, count and first stride."""
        for expansion, outputs, count, first_stride in table:
            for stride in [first_stride] + [1] * (count - 1):
                shortcut, wide = self.top, expansion * channels
                if expansion > 1:
                    self.block(wide, 1, 1, activation)
                self.block(wide, 3, stride, activation, group=wide)
                self.block(outputs, 1)
                if stride == 1 and outputs == channels:
                    self.add_shortcut(f"sum{len(self.layers)}", shortcut)
                channels = outputs

    def finish(self, name: str, average: bool = True) -> Tower:
        if average:
            self.average("average")
        self.connect_fully("feat", 128)
        return Tower(name, self.layers, self.top)


def mobilefacenet() -> Tower:
    """Chen, Liu, Gao and Han (2018), for 112 x 112."""
    net = _Blocks()
    net.block(64, 3, 2, "PReLU")
    net.block(64, 3, 1, "PReLU", group=64)
    net.bottlenecks(64, [(2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1)], "PReLU")
    net.block(512, 1, 1, "PReLU")
    net.block(512, 7, pad=[0], group=512)
    return net.finish("MobileFaceNet", average=False)


def resnet18() -> Tower:
    """He, Zhang, Ren and Sun (2016), with the pooling of their Caffe models."""
    net = _Blocks()
    net.block(64, 7, 2, "ReLU")
    net.pool("pool", kernel_size=3)
    channels = 64
    for outputs, stride in [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]:
        residual_block(net, f"block{len(net.layers)}", channels, [(outputs, 3, stride), (outputs, 3, 1)], stride)
        channels = outputs
    return net.finish("ResNet-18")


def resnet50() -> Tower:
    """He, Zhang, Ren and Sun (2016). As in their Caffe model, a block strides in its first convolution."""
    net = _Blocks()
    net.block(64, 7, 2, "ReLU")
    net.pool("pool", kernel_size=3)
    channels = 64
    for width, count, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in [first_stride] + [1] * (count - 1):
            units = [(width, 1, stride), (width, 3, 1), (4 * width, 1, 1)]
            residual_block(net, f"block{len(net.layers)}", channels, units, stride)
            channels = 4 * width
    return net.finish("ResNet-50")


def mobilenet_v1() -> Tower:
    """Howard and others (2017)."""
    net, channels = _Blocks(), 32
    net.block(channels, 3, 2, "ReLU")
    for outputs, stride in [
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ]:
        net.block(channels, 3, stride, "ReLU", group=channels)
        net.block(channels := outputs, 1, 1, "ReLU")
    return net.finish("MobileNet")


def mobilenet_v2() -> Tower:
    """Sandler and others (2018), with the plain ReLU that its Caffe ports have."""
    net = _Blocks()
    net.block(32, 3, 2, "ReLU")
    table = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    net.bottlenecks(32, table, "ReLU")
    net.block(1280, 1, 1, "ReLU")
    return net.finish("MobileNetV2")
