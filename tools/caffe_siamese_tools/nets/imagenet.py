"""The trunks of the nets that come with ImageNet weights. Layers bear the names that those weights have in timm."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe_siamese_tools.nets.chain import Chain

# The pixels that they were trained on, in RGB order and from 0 to 255.
MEAN, SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

# Of MobileNetV2's stages: the expansion, the outputs, the number of blocks, and the first block's stride.
_INVERTED_RESIDUALS = (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)


def resnet14(chain: Chain, side: int) -> None:
    """ResNet-18 without its last stage. The map is not averaged, so the embedding knows where each feature lies."""
    _resnet(chain, (2, 2, 2), has_bottlenecks=False)


def resnet18(chain: Chain, side: int) -> None:
    _resnet(chain, (2, 2, 2, 2), has_bottlenecks=False)
    chain.average("average")


def resnet50(chain: Chain, side: int) -> None:
    _resnet(chain, (3, 4, 6, 3), has_bottlenecks=True)
    chain.average("average")


def _resnet(chain: Chain, blocks: tuple[int, ...], has_bottlenecks: bool) -> None:
    """He, Zhang, Ren and Sun (2016), with a bottleneck's stride in its 3 x 3 convolution."""
    chain.unit("conv1", "bn1", 64, 7, 2, "ReLU")
    chain.pool_rounding_down("maxpool")
    channels = 64
    for stage, count in enumerate(blocks):
        for block in range(count):
            width, stride = 64 << stage, 2 if stage and not block else 1
            units = [(width, 3, stride), (width, 3, 1)]
            if has_bottlenecks:
                units = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            residual_block(chain, f"layer{stage + 1}.{block}", channels, units, stride)
            channels = units[-1][0]


def residual_block(chain: Chain, name: str, channels: int, units: list[tuple[int, int, int]], stride: int) -> None:
    """Each of `units` is a convolution's outputs, kernel and stride."""
    shortcut = source = chain.top
    if stride > 1 or units[-1][0] != channels:
        chain.unit(f"{name}.downsample.0", f"{name}.downsample.1", units[-1][0], 1, stride)
        shortcut, chain.top = chain.top, source
    for number, unit in enumerate(units, 1):
        chain.unit(f"{name}.conv{number}", f"{name}.bn{number}", *unit, "ReLU" if number < len(units) else None)
    chain.add_shortcut(name, shortcut)
    chain.in_place("ReLU", "relu")


def mobilenetv2(chain: Chain, side: int) -> None:
    """Sandler, Howard, Zhu, Zhmoginov and Chen (2018)."""
    chain.unit("conv_stem", "bn1", 32, 3, 2, "ReLU6")
    chain.unit("blocks.0.0.conv_dw", "blocks.0.0.bn1", 32, 3, 1, "ReLU6", group=32)
    chain.unit("blocks.0.0.conv_pw", "blocks.0.0.bn2", 16, 1, 1)
    channels = 16
    for stage, (expansion, outputs, count, stride) in enumerate(_INVERTED_RESIDUALS, 1):
        for block in range(count):
            name, shortcut, wide = f"blocks.{stage}.{block}", chain.top, expansion * channels
            chain.unit(f"{name}.conv_pw", f"{name}.bn1", wide, 1, 1, "ReLU6")
            chain.unit(f"{name}.conv_dw", f"{name}.bn2", wide, 3, 1 if block else stride, "ReLU6", group=wide)
            chain.unit(f"{name}.conv_pwl", f"{name}.bn3", outputs, 1, 1)
            if block:
                chain.add_shortcut(name, shortcut)
            channels = outputs
    chain.unit("conv_head", "bn2", 1280, 1, 1, "ReLU6")
    chain.average("average")
