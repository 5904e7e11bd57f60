"""Time and peak memory of each command, on colour JPEGs of face size with very uneven identities.

tools/run python benchmarks/commands.py
"""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from common import COMMAND

SIZES = [(1_500, 300), (15_000, 3_000)]  # images, identities
STEPS = 100


def write_faces(folder: Path, images: int, identities: int) -> None:
    """Smooth patterns of 250 x 250. As in LFW, most identities have one or two images and a few have hundreds."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, identities + 1)
    for identity, extra in enumerate(rng.multinomial(images - identities, weights / weights.sum())):
        pattern = rng.uniform(0, 255, (8, 8, 3))
        (folder / str(identity)).mkdir(parents=True)
        for image in range(1 + extra):
            pixels = (pattern + rng.normal(0, 60, pattern.shape)).clip(0, 255).astype(np.uint8)
            cv2.imwrite(str(folder / f"{identity}/{image}.jpg"), cv2.resize(pixels, (250, 250)))


def measure(folder: str, command: list[str]) -> str:
    """Wall time, and the peak memory of the largest process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert status == 0, log.read()[-2000:]
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    ours = [
        f"generate faces --out plain --iterations {STEPS}",
        f"train faces --out run --iterations {STEPS}",
        "embed run faces --out one.npz --workers 1",
        "embed run faces --out all.npz",
        "evaluate run faces",
        "evaluate run faces --report report.html",
        "compare run faces/0/0.jpg faces/1/0.jpg",
        "export run --out model.onnx",
        "convert plain/train.prototxt --out converted.prototxt",
        "doctor",
    ]
    commands = {line: [*COMMAND, *line.split()] for line in ours}
    commands["caffe train --solver plain/solver.prototxt"] = ["caffe", "train", "--solver", "plain/solver.prototxt"]
    columns = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_faces(Path(folder, "faces"), *size)
            columns.append([measure(folder, command) for command in commands.values()])
    print("| command |", " | ".join(f"{images:,} images of {identities:,}" for images, identities in SIZES), "|")
    print("|---" * (1 + len(SIZES)) + "|")
    for line, *cells in zip(commands, *columns):
        print(f"| `{line}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
