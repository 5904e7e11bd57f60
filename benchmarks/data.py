"""Indexing a long list, the memory that PairData holds, and its time per batch.

tools/run python benchmarks/data.py
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from caffe_siamese.data.dataset import LabelledSet
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.sampling import Groups
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text
from common import side_by_side, verdict

LINES, IDENTITIES = 1_000_000, 100_000
CACHE_MB = 16
OVERHEAD_MB = 4  # the index, and one batch on its way to the blob


def pair_data(source: Path, **options: object) -> Any:
    text = json.dumps(json.dumps({"source": str(source), "batch_size": 32, **options}))
    layer = f'python_param {{ module: "caffe_siamese" layer: "PairData" param_str: {text} }}'
    return load_net_text(f'layer {{ name: "in" type: "Python" top: "data" top: "label" {layer} }}', caffe.TRAIN)


def write_images(folder: Path, sizes: list[int]) -> Path:
    rng = np.random.default_rng(0)
    for identity, size in enumerate(sizes):
        (folder / str(identity)).mkdir(parents=True)
        for image in range(size):
            cv2.imwrite(str(folder / f"{identity}/{image}.png"), rng.integers(256, size=(28, 28), dtype=np.uint8))
    return folder


def seconds_to_index(listing: Path) -> float:
    """From the text to a sampler that is ready to draw."""
    labels = np.random.default_rng(0).permutation(LINES) % IDENTITIES
    listing.write_text("".join(f"faces/person_{who}/photo {n}.jpg person_{who}\n" for n, who in enumerate(labels)))
    start = time.perf_counter()
    dataset = open_dataset(str(listing))
    assert isinstance(dataset, LabelledSet) and len(dataset.identities) == IDENTITIES
    Groups(dataset.labels, 64, 4)
    return time.perf_counter() - start


def peak_megabytes(folder: Path) -> float:
    """Of Python's and NumPy's memory, through set-up and 100 batches of images too many to keep."""
    tracemalloc.start()
    net = pair_data(folder, height=128, width=128, cache_mb=CACHE_MB)
    for _ in range(100):
        net.forward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        even = write_images(Path(scratch, "even"), [200] * 10)
        uneven = write_images(Path(scratch, "uneven"), [1500, 2, 2, 3] + [1] * 300)
        print("| 32 cached grey images of 28 x 28 | us per batch | with distort: 1 |\n|---|---|---|")
        for folder in even, uneven:
            for batches in "groups", "adjacent":
                nets = [pair_data(folder, channels=1, batches=batches, distort=distort) for distort in (0, 1)]
                plain, distorted = side_by_side([net.forward for net in nets], 0.4)
                print(f"| {folder.name} identities, {batches} | {plain * 1e6:.0f} | {distorted * 1e6:.0f} |")
        memory = f"Peak MB with cache_mb {CACHE_MB}, on {2000 * 128 * 128 * 3 / 2**20:.0f} MB of pixels"
        met = [
            verdict(memory, peak_megabytes(even), under=CACHE_MB + OVERHEAD_MB),
            verdict(f"Seconds to index {LINES:,} lines", seconds_to_index(Path(scratch, "list.txt")), under=5),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
