"""Equal error rate against training time on Fashion-MNIST: our defaults and the peers, one thread each.

    tools/run pip install -r benchmarks/requirements.txt
    tools/run python benchmarks/time_to_accuracy.py --plot docs/time_to_accuracy.png

Only the training steps are timed, for every contender alike. Runs go side by side, one to a core.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Callable

import numpy as np
from threadpoolctl import threadpool_limits

import contenders
from caffe_siamese.data.dataset import LabelledSet
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.system import count_cores
from caffe_siamese_tools.cli.commands import FASHION_MNIST
from caffe_siamese_tools.evaluation.all_pairs import all_pairs_curve
from common import verdict

SEEDS = 1, 2, 3
TEST_IMAGES = 2048
OURS = "caffe-siamese, defaults"
# Each peer, and how many times sooner we mean to reach its final error.
PEERS: dict[str, tuple[Callable[..., contenders.Contender], float]] = {
    "Caffe's siamese example": (contenders.caffe_example, 100),
    "native loss, tuned": (contenders.native_tuned, 10),
    "pytorch-metric-learning, triplet": (contenders.metric_learning, 3),
    "pytorch-metric-learning, SupCon": (partial(contenders.metric_learning, loss="SupConLoss", batch_size=64), 3),
}


def trace(
    make: Callable[..., contenders.Contender], seed: int, scored: LabelledSet | None = None, **changes: Any
) -> np.ndarray:
    """Rows of (seconds trained, equal error rate), at steps a fifth apart."""
    if scored is None:
        test = open_dataset(FASHION_MNIST, use="test")
        assert isinstance(test, LabelledSet)
        scored = test.with_images(np.arange(TEST_IMAGES))
    pixels = np.array([scored.store.fetch(item) for item in scored.items])[..., None]
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        contender = make(seed, Path(scratch), **changes)
        contender.step()  # loads libraries and compiled kernels, which is start-up and not training
        rows, seconds, done = [], 0.0, 1
        for mark in np.unique(np.ceil(contender.steps / 1.2 ** np.arange(24)).astype(int)).tolist():
            start = time.perf_counter()
            for _ in range(mark - done):
                contender.step()
            seconds, done = seconds + time.perf_counter() - start, mark
            error = all_pairs_curve(contender.embed(pixels), scored.labels).equal_error_rate()
            rows.append([seconds * done / (done - 1), error])
    return np.array(rows)


def seconds_to(curve: np.ndarray, error: float) -> float:
    """When `curve` first gets down to `error`, between its two nearest points."""
    below = np.flatnonzero(curve[:, 1] <= error)
    if not below.size:
        return np.inf
    around = curve[max(below[0] - 1, 0) : below[0] + 1][::-1]
    return float(np.interp(error, around[:, 1], around[:, 0]))


def plot(traces: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter, ScalarFormatter

    figure = Figure(figsize=(7.5, 4), layout="tight")
    axes = figure.subplots()
    for (name, runs), color in zip(traces.items(), ("#666666", "#d55e00", "#009e73", "#cc79a7", "#0072b2")):
        seconds, errors = runs.mean(axis=0).T
        axes.semilogx(seconds, errors, label=name, color=color, linewidth=2.5 if name == OURS else 1.5)
        axes.fill_between(seconds, runs[..., 1].min(axis=0), runs[..., 1].max(axis=0), color=color, alpha=0.15)
    axes.set(xlabel="seconds of training, one thread", ylabel="equal error rate on test pairs", ylim=(0.05, 0.2))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower center", ncol=3, bbox_to_anchor=(0.5, 1), fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--plot", metavar="FILE.png")
    options = parser.parse_args()
    makers = {**{name: make for name, (make, _) in PEERS.items()}, OURS: contenders.ours}
    with ProcessPoolExecutor(count_cores(), get_context("spawn")) as pool:
        jobs = {name: [pool.submit(trace, make, seed) for seed in SEEDS] for name, make in makers.items()}
        traces = {name: np.array([job.result() for job in runs]) for name, runs in jobs.items()}
    curves, met = {name: runs.mean(axis=0) for name, runs in traces.items()}, []
    for name, runs in traces.items():
        finals = ", ".join(f"{error:.2%}" for error in runs[:, -1, 1])
        print(f"{name}: {curves[name][-1, 1]:.2%} ({finals}) after {curves[name][-1, 0]:.1f} s")
        print(
            "  "
            + ", ".join(f"{error:.1%} at {seconds_to(curves[name], error):.1f} s" for error in (0.095, 0.086, 0.077))
        )
    for name, (_, target) in PEERS.items():
        error = curves[name][-1, 1]
        theirs, ours = seconds_to(curves[name], error), seconds_to(curves[OURS], error)
        met.append(
            verdict(
                f"{name} reaches {error:.2%} in {theirs:.1f} s, ours in {ours:.1f} s; times sooner",
                theirs / ours,
                at_least=target,
            )
        )
    if options.plot:
        plot(traces, options.plot)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
