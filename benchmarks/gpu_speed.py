"""Whole training steps on a GPU, against PyTorch, and our layers' share of one. It needs a GPU build of both.

    python benchmarks/gpu_speed.py [GPU]

Our step is all that `train` does in one: drawing and distorting the batch, the net, the loss, Adam, the running average
and reading the loss. PyTorch's DataLoader is given the same cached images and the same code to distort them, and a
worker on every core. The targets are for an H100 or H200.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import published_nets
from caffe_siamese.data.feed import Feed
from caffe_siamese.data.prefetching import MOST_HELPERS
from caffe_siamese.system import count_cores
from caffe_siamese.threads import single_threaded
from caffe_siamese.workers import ALONE
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.devices import use_device
from caffe_siamese_tools.system.pycaffe import caffe
from caffe_siamese_tools.training.health import Gauge
from caffe_siamese_tools.training.solver import Solver
from common import verdict
from cpu_speed import CASES, Case, Step, write_run
from layer_share import GpuClock, print_shares

RESNET = Case(published_nets.resnet50(), (3, 224, 224), 64)
ROWS = [  # with the target in ms, if there is one
    ("lenet", CASES["lenet"], None),
    ("convnet", CASES["convnet"], None),
    ("convnet", CASES["convnet"]._replace(batch=512), 10),
    ("ResNet-50", RESNET, 70),
    ("MobileFaceNet", CASES["MobileFaceNet"]._replace(batch=128), 60),
]
WARM_UP_STEPS = 36  # past the first steps, in each of which the average is updated, and all that a loader holds ready
ROUNDS, STEPS_PER_ROUND = 3, 16


def milliseconds(step: Step) -> float:
    """The median round's mean. Within a round the host may run ahead of the GPU, as it does in training."""

    def repeat(count: int) -> None:
        for _ in range(count):
            step()

    repeat(WARM_UP_STEPS)
    rounds = [GpuClock().seconds(partial(repeat, STEPS_PER_ROUND)) for _ in range(ROUNDS)]
    return 1e3 * statistics.median(rounds) / STEPS_PER_ROUND


def time_ours(run: RunFolder) -> tuple[float, Feed]:
    definition = run.read_definition()
    solver = Solver(definition, run.path, ALONE, native=True)
    gauge = Gauge(solver.net, definition.train.parsed, ALONE)

    def step() -> None:
        solver.step()
        gauge.read()

    with closing(solver.net.layers[0].prefetcher):
        return milliseconds(step), solver.feed


class Batches:
    """A feed as a PyTorch dataset."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        images = np.empty((self._feed.count, *self._feed.options.shape), np.float32)
        return images, self._feed.fill(number, images)


def time_torch(case: Case, feed: Feed, device: str) -> tuple[float, float]:
    """With its DataLoader, and with one batch that stays on the GPU."""
    import torch

    from torch_tower import trainer

    train = trainer(case.tower, case.shape, device)
    workers = min(count_cores(), MOST_HELPERS)
    with single_threaded():
        batches = iter(torch.utils.data.DataLoader(Batches(feed), None, num_workers=workers, pin_memory=True))

    def next_batch() -> tuple[Any, Any]:
        images, labels = (tensor.to(device, non_blocking=True) for tensor in next(batches))
        return images.contiguous(memory_format=torch.channels_last), labels

    return milliseconds(lambda: train(*next_batch())), milliseconds(partial(train, *next_batch()))


def share_of_resnet(**options: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run = write_run(RESNET, Path(folder), **options)
        solver = caffe.get_solver(str(run.solver))
        with closing(solver.net.layers[0].prefetcher):
            return print_shares(f"ResNet-50, {RESNET.batch} images, {options['layout']}", solver, GpuClock(), 15)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gpu", type=int, nargs="?", default=0, metavar="GPU")
    device = parser.parse_args().gpu
    use_device(device)

    print("| Net | Batch | Our ms | PyTorch with its DataLoader | PyTorch with no data |\n|---|---|---|---|---|")
    verdicts = []
    for name, case, target in ROWS:
        with tempfile.TemporaryDirectory() as folder:
            ours, feed = time_ours(write_run(case, Path(folder)))
            loading, bound = time_torch(case, feed, f"cuda:{device}")
        print(f"| {name} | {case.batch} | {ours:.1f} | {loading:.1f} | {bound:.1f} |", flush=True)
        if target:
            verdicts.append(partial(verdict, f"{name} at {case.batch}, ms a step", ours, under=target))
    for layout in "all-pairs", "identity2verify":
        share = share_of_resnet(layout=layout)
        verdicts.append(partial(verdict, f"Our layers' percent of a ResNet-50 step, {layout}", share, under=5))
    print()
    met = [judge() for judge in verdicts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
