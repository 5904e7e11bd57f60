"""What the benchmarks share: timing side by side, and reporting against targets."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from typing import Callable, Sequence

COMMAND = [sys.executable, "-m", "caffe_siamese_tools"]


def command(*arguments: object) -> str:
    """Run our command line, and return its results."""
    return subprocess.check_output([*COMMAND, *map(str, arguments)], text=True)


def side_by_side(jobs: Sequence[Callable[[], object]], seconds: float = 1.0, rounds: int = 15) -> list[float]:
    """Median seconds per call of each job. The jobs take turns, so that noise falls on all alike."""

    def seconds_per_call(job: Callable[[], object], calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            job()
        return (time.perf_counter() - start) / calls

    for job in jobs:
        job()
    calls = [max(1, int(seconds / len(jobs) / rounds / seconds_per_call(job, 2))) for job in jobs]
    samples = [[seconds_per_call(job, count) for job, count in zip(jobs, calls)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples)]


def verdict(name: str, value: float, *, at_least: float | None = None, under: float | None = None) -> bool:
    """Print a figure beside its target, and return whether it is met."""
    met = (at_least is None or value >= at_least) and (under is None or value < under)
    target = f"under {under:g}" if at_least is None else f"at least {at_least:g}"
    print(f"{name}: {value:.3g} (target: {target}) {'met' if met else 'MISSED'}")
    return met
