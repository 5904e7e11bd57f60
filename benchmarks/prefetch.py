"""Preparing batches ahead, measured with no GPU. It wants two idle cores or more.

    tools/run python benchmarks/prefetch.py

First `PairData` runs beside a stand-in for a net on a GPU, which sleeps and holds Python's lock. Then it runs alone, on
JPEGs that are not cached, with more and more cores.
"""

from __future__ import annotations

import ctypes
import os
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Callable

import cv2
import numpy as np

from caffe_siamese.data.prefetching import MOST_HELPERS, TRIAL_BATCHES
from caffe_siamese.system import count_cores
from common import verdict
from data import pair_data

BATCHES = 30
LEAST_EFFICIENCY = 0.7  # of a speed-up in proportion to the cores


def write_photos(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for number in range(600):
        (folder / str(number % 60)).mkdir(exist_ok=True)
        pixels = cv2.resize(rng.integers(256, size=(40, 40, 3), dtype=np.uint8), (250, 250))
        cv2.imwrite(str(folder / f"{number % 60}/{number}.jpg"), pixels)


def seconds_after_sleeps(job: Callable[[], object], sleep: float) -> list[float]:
    """Of each call of `job`, once warm."""
    seconds = []
    for _ in range(TRIAL_BATCHES + 4 + BATCHES):
        ctypes.PyDLL(None).usleep(int(sleep * 1e6))  # a PyDLL keeps the lock
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return seconds[-BATCHES:]


def forward_against_copy(folder: Path, side: int, batch: int) -> float:
    net = pair_data(folder, height=side, width=side, batch_size=batch, distort=1, mirror=True)
    layer, blob = net.layers[0], net.blobs["data"].data
    in_place = statistics.median(seconds_after_sleeps(partial(layer.feed.fill, 0, blob), 0))
    sleep = 1.5 * in_place
    with closing(layer.prefetcher):
        forward = statistics.median(seconds_after_sleeps(partial(net._forward, 0, 0), sleep))
    copy = statistics.median(seconds_after_sleeps(partial(np.copyto, blob, blob.copy()), sleep))
    print(f"| {batch} of {side} x {side} | {in_place * 1e3:.2f} | {forward * 1e3:.2f} | {copy * 1e3:.2f} |")
    return forward / copy


def images_per_second(folder: Path, cores: Any) -> float:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    net = pair_data(folder, height=112, width=112, batch_size=64, distort=1, mirror=True, cache_mb=0)
    with closing(net.layers[0].prefetcher):
        rate = 64 / statistics.mean(seconds_after_sleeps(partial(net._forward, 0, 0), 0))
    os.sched_setaffinity(0, allowed)
    return rate


def main() -> int:
    cores = sorted(os.sched_getaffinity(0))[: min(count_cores(), MOST_HELPERS)]
    if len(cores) < 2:
        sys.exit("this needs two cores")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_photos(folder)
        print(
            "| Cached colour images | ms to fill in place | ms in forward | ms to copy the batch |\n|---|---|---|---|"
        )
        ratios = [forward_against_copy(folder, side, batch) for side, batch in [(64, 64), (64, 512), (224, 64)]]
        print("\n| Cores | Images a second, decoded from JPEGs of 250 x 250 |\n|---|---|")
        rates = {}
        for count in (count for count in (1, 2, 4, 8, 16) if count <= len(cores)):
            rates[count] = images_per_second(folder, cores[:count])
            print(f"| {count} | {rates[count]:,.0f} |")
    print()
    met = [
        verdict("The dearest forward, in copies of its batch", max(ratios), under=2),
        verdict("Speed-up with two cores", rates[2] / rates[1], at_least=2 * LEAST_EFFICIENCY),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
