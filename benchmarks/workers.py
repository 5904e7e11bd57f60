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

import numpy as np
from threadpoolctl import threadpool_limits

from caffe_siamese_tools.cli.commands import FASHION_MNIST
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.training.health import Gauge
from caffe_siamese_tools.training.parallel.launch import join_group
from common import verdict
from contenders import stored_solver

CASES = [("lenet", 32), ("lenet", 128), ("convnet", 64), ("deepid2", 64), ("convnet", 256)]
IMAGES = 2048


def measure(threads: int) -> None:
    """In each rank: print the median seconds of a step, and the bytes of its gradients, for each case."""
    workers, results = join_group(), []
    for backbone, batch in CASES:
        options = TrainOptions(data=FASHION_MNIST, backbone=backbone, batch_size=batch)
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(threads):
            solver = stored_solver(options, Path(scratch), workers)
            solver.join_workers()
            gauge, marks = (
                Gauge(solver.net, RunFolder(Path(scratch, "run")).read_definition().train.parsed, workers),
                [],
            )
            for _ in range(3 + IMAGES // batch):
                solver.step()
                gauge.read()
                marks.append(time.perf_counter())
        results.append([np.median(np.diff(marks)), sum(a.nbytes for arrays in solver.average.values() for a in arrays)])
    if workers.rank == 0:
        print(json.dumps(results))


def main() -> int:
    def timed(threads: int, *launcher: str) -> np.ndarray:
        return np.array(json.loads(subprocess.check_output([*launcher, sys.executable, __file__, str(threads)])))

    one, threaded, two = timed(1), timed(2), timed(1, f"{sysconfig.get_path('scripts')}/mpiexec", "-n", "2")
    print(
        "| backbone, batch | 1 thread | 2 threads | 2 workers | speed-up | MB a step | ms not shared |\n"
        + "|---" * 7
        + "|"
    )
    gains = np.minimum(one, threaded)[:, 0] / two[:, 0]
    for (backbone, batch), *runs, gain in zip(CASES, one, threaded, two, gains):
        rates = " | ".join(f"{batch / seconds:.0f}" for seconds, _ in runs)
        serial = 1000 * (2 * runs[2][0] - runs[0][0])
        print(f"| {backbone}, {batch} | {rates} | {gain:.2f}x | {runs[0][1] / 1e6:.1f} | {serial:.1f} |")
    met = [verdict(f"{backbone}, {batch}", gain, at_least=1.8) for (backbone, batch), gain in zip(CASES, gains)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(int(sys.argv[1]))
    else:
        sys.exit(main())
