"""The share of a training step that our layers take, copies between host and GPU included.

tools/run python benchmarks/layer_share.py DATA
tools/run python benchmarks/layer_share.py DATA --resnet50 deploy.prototxt --gpu 0
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, Callable

from caffe_siamese import gpu
from caffe_siamese.data.prefetching import TRIAL_BATCHES
from caffe_siamese_tools.system.devices import use_device
from caffe_siamese_tools.system.pycaffe import caffe
from common import verdict

WARM_UP_STEPS = TRIAL_BATCHES + 2


class Clock:
    """Times calls into Caffe."""

    def wait(self) -> None:
        """Return once the device has finished all it was given."""

    def upload(self, blob: Any, part: str) -> None:
        """Do now the copy that the next native layer to read a blob's data or diff would pay for."""

    def seconds(self, job: Callable[[], object]) -> float:
        self.wait()
        start = time.perf_counter()
        job()
        self.wait()
        return time.perf_counter() - start


class GpuClock(Clock):
    def wait(self) -> None:
        gpu.wait()

    def upload(self, blob: Any, part: str) -> None:
        getattr(blob, f"_gpu_{part}_ptr")


def time_our_layers(net: Any, clock: Clock) -> dict[str, float]:
    """Seconds that each Python layer takes in one forward and backward, run a layer at a time."""
    layers, blobs = list(net.layers), list(net._blobs)
    natives = [index for index, layer in enumerate(layers) if layer.type != "Python"]
    read_by_native = {blob for index in natives for blob in net._bottom_ids(index)}
    made_by_native = {blob for index in natives for blob in net._top_ids(index)}

    def forward(index: int) -> None:
        net._forward(index, index)
        for blob in read_by_native.intersection(net._top_ids(index)):
            clock.upload(blobs[blob], "data")

    def backward(index: int) -> None:
        net._backward(index, index)
        # Reading a bottom also made the GPU's copy of it stale.
        for blob in made_by_native.intersection(net._bottom_ids(index)):
            clock.upload(blobs[blob], "data")
            clock.upload(blobs[blob], "diff")

    seconds: dict[str, float] = defaultdict(float)
    names = list(net._layer_names)
    for index in range(len(layers)):
        if index in natives:
            net._forward(index, index)
        else:
            seconds[names[index]] += clock.seconds(partial(forward, index))
    for index in reversed(range(len(layers))):
        if index in natives:
            net._backward(index, index)
        else:
            seconds[names[index]] += clock.seconds(partial(backward, index))
    return seconds


def generate(run: str, backbone: str, args: argparse.Namespace) -> None:
    command = ["caffe-siamese", "generate", args.data, "--out", run, "--layout", "identity2verify"]
    command += ["--backbone", backbone, "--batch-size", str(args.batch_size)]
    command += ["--iterations", "1000000"]  # so that no test or snapshot falls in a timed step
    if args.gpu is not None:
        command += ["--gpu", str(args.gpu)]
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    if status:
        sys.exit(status)  # it has said why


def print_shares(title: str, solver: Any, clock: Clock, count: int) -> float:
    """Print each of our layers' median time and share of a step, and return their total share in percent."""
    solver.step(WARM_UP_STEPS)
    steps, passes = [], []
    for _ in range(count):
        steps.append(clock.seconds(partial(solver.step, 1)))
        passes.append(time_our_layers(solver.net, clock))

    step = statistics.median(steps)
    ours = {name: statistics.median(each[name] for each in passes) for name in passes[0]}
    total = sum(ours.values())
    print(f"\n| {title} | ms | share |\n|---|---|---|")
    for name, seconds in {**ours, "our layers": total, "whole step": step}.items():
        print(f"| {name} | {seconds * 1e3:.3f} | {seconds / step:.2%} |")
    return 100 * total / step


def measure(title: str, backbone: str, args: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as run:
        generate(run, backbone, args)
        use_device(args.gpu)
        solver = caffe.get_solver(str(Path(run, "solver.prototxt")))
        clock = Clock() if args.gpu is None else GpuClock()
        return print_shares(f"{title}, {args.batch_size} images", solver, clock, args.steps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="anything that `caffe-siamese generate` reads")
    parser.add_argument("--resnet50", metavar="PROTOTXT", help="a ResNet-50 to measure after LeNet")
    parser.add_argument("--gpu", type=int, metavar="ID")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=15)
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    measure("LeNet", "lenet", args)
    if args.resnet50 is None:
        return 0
    share = measure("ResNet-50", args.resnet50, args)
    return 0 if verdict("ResNet-50, percent of a step", share, under=5) else 1


if __name__ == "__main__":
    sys.exit(main())
