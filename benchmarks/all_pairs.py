"""Forward + backward of L2Normalize and AllPairsContrastiveLoss against pytorch-metric-learning's ContrastiveLoss.

tools/run pip install -r benchmarks/requirements.txt
tools/run python benchmarks/all_pairs.py [--threads N]
"""

from __future__ import annotations

import argparse
import resource
import sys
from pathlib import Path
from typing import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from caffe_siamese.system import count_cores
from common import side_by_side, verdict
from layers import PYTHON, stepper

SHAPES = [(128, 64), (256, 128), (512, 512), (1024, 512), (4096, 512)]
LAYERS = f"""
    layer {{ name: "unit" {PYTHON.format("L2Normalize")} bottom: "rows" top: "unit" }}
    layer {{ name: "loss" {PYTHON.format("AllPairsContrastiveLoss")}
             bottom: "unit" bottom: "labels" top: "loss" loss_weight: 1 }}"""


def batch(count: int, width: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Ten identities, `spread` around their centres. About half the different pairs lie inside the margin."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(count) % 10
    rows = (1 + spread**2) ** 0.5 + rng.normal(size=(10, width))[labels] + rng.normal(0, spread, (count, width))
    return rows.astype(np.float32), labels


def ours(rows: np.ndarray, labels: np.ndarray) -> Callable[[], None]:
    return stepper(LAYERS, rows=rows, labels=labels)


def theirs(rows: np.ndarray, labels: np.ndarray, threads: int) -> Callable[[], None]:
    import torch  # only now, to keep it out of the memory figure
    from pytorch_metric_learning.losses import ContrastiveLoss

    torch.set_num_threads(threads)
    loss, features, identities = ContrastiveLoss(), torch.tensor(rows, requires_grad=True), torch.tensor(labels)

    def step() -> None:
        features.grad = None
        loss(features, identities).backward()

    return step


def extra_megabytes(count: int, width: int) -> float:
    """Peak resident memory of a net and three steps, over what the process held before. Call this first."""
    ours(*batch(16, 4, 1))()  # loads the kernels
    data = batch(count, width, 1)
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    step = ours(*data)
    for _ in range(3):
        step()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6


def compare(title: str, spread: float, threads: int) -> list[float]:
    print(f"\n| {title} | pytorch-metric-learning, ms | ours, ms | speed-up |\n|---|---|---|---|")
    ratios = []
    for count, width in SHAPES:
        data = batch(count, width, spread)
        peer, own = side_by_side([theirs(*data, threads), ours(*data)], rounds=3 if count > 1024 else 5)
        ratios.append(peer / own)
        print(f"| {count} x {width} | {peer * 1e3:.2f} | {own * 1e3:.2f} | {ratios[-1]:.1f}x |", flush=True)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=count_cores(), help="for both sides (default: one per core)")
    threads = parser.parse_args().threads
    with threadpool_limits(threads):
        memory = extra_megabytes(*SHAPES[-1])
        # Rows that nearly coincide take our slower, exact path: here a tenth of all pairs.
        ratios = compare("Spread rows", 1, threads) + compare("Rows that nearly coincide", 1e-3, threads)
    met = [
        verdict(f"Speed-up on {threads} threads, worst shape", min(ratios), at_least=2),
        verdict("Extra peak memory at 4096 x 512, MB", memory, under=300),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
