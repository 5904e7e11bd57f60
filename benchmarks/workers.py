"""Images per second of `train` with two workers, against the best setting of one process.

    tools/run python benchmarks/workers.py

It also prints what an estimate for more machines needs: the bytes exchanged, and the time of the part of a
step that every worker repeats.
"""

from __future__ import annotations

import json
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.training.health import Gauge
from caffe_siamese_tools.training.parallel.launch import join_group
from caffe_siamese_tools.training.solver import Solver
from common import verdict
from cpu_speed import CASES, write_run

# The net, the batch, the steps to time, and the target if there is one.
ROWS = [
    ("lenet", 32, 400, None),
    ("lenet", 128, 200, None),
    ("convnet", 64, 120, 1.8),
    ("convnet", 256, 40, 1.8),
    ("MobileFaceNet", 32, 12, 1.8),
]


def measure(threads: int, path: str, steps: int) -> None:
    """In each rank: print the seconds of a step, and the bytes of its gradients."""
    workers, definition = join_group(), RunFolder(path).read_definition()
    cv2.setNumThreads(threads)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(threads):
        solver = Solver(definition, Path(scratch), workers, native=False)
        solver.join_workers()
        gauge, marks = Gauge(solver.net, definition.train.parsed, workers), []
        for _ in range(3 + steps):
            solver.step()
            gauge.read()
            marks.append(time.perf_counter())
    if workers.rank == 0:
        print(json.dumps([np.median(np.diff(marks)), sum(a.nbytes for each in solver.average.values() for a in each)]))


def main() -> int:
    def timed(run: RunFolder, steps: int, threads: int, *launcher: str) -> list[float]:
        command = [*launcher, sys.executable, __file__, str(threads), str(run.path), str(steps)]
        return json.loads(subprocess.check_output(command))

    mpiexec, gains = f"{sysconfig.get_path('scripts')}/mpiexec", []
    print(
        "| net, batch | 1 thread | 2 threads | 2 workers | speed-up | MB a step | ms not shared |\n" + "|---" * 7 + "|"
    )
    for name, batch, steps, target in ROWS:
        with tempfile.TemporaryDirectory() as folder:
            run = write_run(CASES[name]._replace(batch=batch), Path(folder))
            rounds = [
                [timed(run, steps, 1), timed(run, steps, 2), timed(run, steps, 1, mpiexec, "-n", "2")] for _ in range(3)
            ]
        (one, size), (threaded, _), (two, _) = np.median(rounds, axis=0)
        rates, gain = (
            " | ".join(f"{batch / seconds:,.0f}" for seconds in (one, threaded, two)),
            min(one, threaded) / two,
        )
        print(
            f"| {name}, {batch} | {rates} | {gain:.2f}x | {size / 1e6:.1f} | {1000 * (2 * two - one):.1f} |", flush=True
        )
        if target:
            gains.append((f"{name}, {batch}", gain, target))
    met = [verdict(name, gain, at_least=target) for name, gain, target in gains]
    return 0 if all(met) else 1


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    else:
        sys.exit(main())
