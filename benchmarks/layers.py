"""Forward + backward of our layers against Caffe's own, inside a net, with every check on.

tools/run python benchmarks/layers.py
NUMBA_NUM_THREADS=1 tools/run python benchmarks/layers.py     # one thread
"""

from __future__ import annotations

import statistics
import sys
from typing import Any, Callable

import numpy as np

from caffe_siamese_tools.system.pycaffe import caffe, load_net_text
from common import side_by_side, verdict

SHAPES = [(64, 2), (128, 160), (256, 512), (1024, 512), (4096, 512), (4096, 2048)]
PYTHON = 'type: "Python" python_param {{ module: "caffe_siamese" layer: "{}" }}'
LOSS = 'layer {{ name: "loss" {} bottom: "a" bottom: "b" bottom: "sim" top: "loss" loss_weight: 1 }}'


def net_of(layers: str, **inputs: np.ndarray) -> Any:
    tops = " ".join(f'top: "{name}"' for name in inputs)
    shapes = " ".join(f"shape {{ dim: {list(array.shape)} }}" for array in inputs.values())
    source = f'layer {{ name: "in" type: "Input" {tops} input_param {{ {shapes} }} }}'
    net = load_net_text(f"force_backward: true {source} {layers}", caffe.TRAIN)
    for name, array in inputs.items():
        net.blobs[name].data[...] = array
    return net


def stepper(net: Any) -> Callable[[], None]:
    """One forward and backward, without the bookkeeping of pycaffe's own `forward`."""
    last, forward, backward = len(net.layers) - 1, net._forward, net._backward

    def step() -> None:
        forward(1, last)
        backward(last, 1)

    return step


def contrastive_loss(pairs: int, width: int) -> list[Callable[[], None]]:
    """Half the pairs are same; of the different ones, about half lie inside the margin."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(scale=(2 * width) ** -0.5, size=(2, pairs, width))
    sim = rng.permutation(pairs) % 2
    kinds = 'type: "ContrastiveLoss"', PYTHON.format("ContrastiveLoss")
    return [stepper(net_of(LOSS.format(kind), a=a, b=b, sim=sim)) for kind in kinds]


def identity2verify(pairs: int, width: int) -> list[Callable[[], None]]:
    """The native pair only moves the features; ours also compares the labels."""
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(2 * pairs, width)), rng.integers(3, size=2 * pairs)
    native = f"""
        layer {{ name: "wide" type: "Reshape" bottom: "rows" top: "wide"
                 reshape_param {{ shape {{ dim: [-1, {2 * width}] }} }} }}
        layer {{ name: "pairs" type: "Slice" bottom: "wide" top: "a" top: "b" }}"""
    ours = f"""layer {{ name: "pairs" {PYTHON.format("Identity2Verify")}
                        bottom: "rows" bottom: "labels" top: "a" top: "b" top: "sim" }}"""
    return [stepper(net_of(layers, rows=rows, labels=labels)) for layers in (native, ours)]


def compare(title: str, make: Callable[[int, int], list[Callable[[], None]]]) -> list[float]:
    print(f"\n| {title} | native, us | ours, us | speed-up |\n|---|---|---|---|")
    ratios = []
    for pairs, width in SHAPES:
        native, ours = side_by_side(make(pairs, width))
        ratios.append(native / ours)
        print(f"| {pairs} x {width} | {native * 1e6:.1f} | {ours * 1e6:.1f} | {ratios[-1]:.2f}x |")
    return ratios


def main() -> int:
    loss, split = compare("ContrastiveLoss", contrastive_loss), compare("Identity2Verify", identity2verify)
    met = [
        verdict("ContrastiveLoss, geometric mean", statistics.geometric_mean(loss), at_least=2),
        verdict("ContrastiveLoss, worst shape", min(loss), at_least=1),
        verdict("Identity2Verify, worst shape from 256 x 512", min(split[2:]), at_least=1),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
