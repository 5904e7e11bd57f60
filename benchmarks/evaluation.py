"""Scoring all pairs against distances + scikit-learn, its memory, and how soon the command line answers.

tools/run python benchmarks/evaluation.py speed
tools/run python benchmarks/evaluation.py memory        # minutes: 5 billion pairs
tools/run python benchmarks/evaluation.py latency RUN   # any trained run
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from caffe_siamese.data.dataset import LabelledSet, numbered
from caffe_siamese.data.files import Files
from caffe_siamese_tools.evaluation import scores
from common import side_by_side, verdict


def clusters(count: int, identities: int) -> tuple[LabelledSet, np.ndarray]:
    """Unit embeddings of 64 values, with an equal error rate of some percent."""
    rng = np.random.default_rng(0)
    labels = rng.integers(identities, size=count)
    rows = (rng.normal(size=(identities, 64))[labels] + rng.normal(scale=1.2, size=(count, 64))).astype(np.float32)
    return numbered("clusters", Files("", []), labels), rows / np.linalg.norm(rows, axis=1, keepdims=True)


def every_figure(dataset: LabelledSet, rows: np.ndarray) -> dict[str, Any]:
    return scores.score(dataset, rows, scores.curve_of(dataset, rows))


def with_scikit_learn(dataset: LabelledSet, rows: np.ndarray) -> float:
    """The equal error rate alone."""
    from sklearn.metrics import euclidean_distances, roc_curve

    labels, upper = np.asarray(dataset.labels), ~np.tri(len(rows), dtype=bool)
    far, tar, _ = roc_curve((labels[:, None] == labels)[upper], -euclidean_distances(rows)[upper])
    return float(np.interp(1, far + tar, far))


def speed(count: int) -> list[bool]:
    met = []
    for identities in (10, count // 10):
        print(f"{count:,} embeddings of {identities:,} identities")
        data = clusters(count, identities)
        whole, curve = side_by_side([partial(every_figure, *data), partial(scores.curve_of, *data)], rounds=3)
        start = time.perf_counter()
        exact = with_scikit_learn(*data)
        theirs, figures = time.perf_counter() - start, every_figure(*data)
        print(f"ROC alone {curve:.2f} s, scikit-learn {theirs:.1f} s")
        met += [
            verdict("seconds for every figure", whole, under=2),
            verdict("ROC, times as fast as scikit-learn", theirs / curve, at_least=10),
            verdict("error bound", figures["error_bound"], under=1e-4),
            verdict("difference from scikit-learn's EER", abs(figures["eer"] - exact), under=1e-4),
        ]
    return met


def memory(count: int) -> list[bool]:
    start = time.perf_counter()
    figures = every_figure(*clusters(count, 100))
    print(f"{count:,} embeddings: {time.perf_counter() - start:.0f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return [verdict("peak GB", peak, under=1), verdict("error bound", figures["error_bound"], under=1e-4)]


def latency(run: str) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        image = str(Path(folder, "image.jpg"))
        cv2.imwrite(image, np.random.default_rng(0).integers(256, size=(250, 250, 3), dtype=np.uint8))
        jobs = [
            partial(subprocess.check_output, [sys.executable, "-m", "caffe_siamese_tools", *arguments])
            for arguments in (["--help"], ["compare", run, image, image])
        ]
        help, compare = side_by_side(jobs, rounds=5)
    return [verdict("seconds for --help", help, under=0.3), verdict("seconds for compare", compare, under=1.5)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("speed", "memory", "latency"))
    parser.add_argument("run", nargs="?", default="runs/demo")
    parser.add_argument("--count", type=int, help="of embeddings")
    options = parser.parse_args()
    if options.part == "latency":
        return not all(latency(options.run))
    return not all(speed(options.count or 10_000) if options.part == "speed" else memory(options.count or 100_000))


if __name__ == "__main__":
    sys.exit(main())
