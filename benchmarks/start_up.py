"""How long `train` takes to start on large photos, against an earlier commit.

    tools/run python benchmarks/start_up.py [COMMIT]

The run takes one step, so its time is that of reading the photos, loading Caffe and writing the report.
"""

from __future__ import annotations

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from common import COMMAND, verdict

PHOTOS, SIZE = 48, (6000, 4000)
BASELINE = "6d34880"  # it decodes every photo whole, on one thread, several times and in every worker


def write_photos(folder: Path) -> None:
    """Shapes, texture and grain, in files of about 5 MB as a camera's are."""
    rng = np.random.default_rng(0)
    grain = cv2.resize(rng.integers(24, size=(2000, 3000, 3), dtype=np.uint8), SIZE)
    for number in range(PHOTOS):
        shapes = cv2.resize(rng.integers(230, size=(12, 18, 3), dtype=np.uint8), SIZE, interpolation=cv2.INTER_CUBIC)
        (folder / str(number % 8)).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"{number % 8}/{number}.jpg"), cv2.add(shapes, grain), [cv2.IMWRITE_JPEG_QUALITY, 90])


def measure(photos: Path, workers: int, environment: dict[str, str]) -> tuple[float, float]:
    """Wall and CPU seconds."""

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with tempfile.TemporaryDirectory() as run:
        words = [*COMMAND, "train", str(photos), "--out", run, "--iterations", "1", "--workers", str(workers)]
        wall, cpu = time.perf_counter(), cpu_seconds()
        subprocess.run(words, env={**os.environ, **environment}, capture_output=True, check=True)
        return time.perf_counter() - wall, cpu_seconds() - cpu


def main() -> int:
    commit, met = sys.argv[1] if len(sys.argv) > 1 else BASELINE, []
    with tempfile.TemporaryDirectory() as folder:
        code = subprocess.check_output(["git", "-C", str(Path(__file__).parents[1]), "archive", commit])
        subprocess.run(["tar", "-x", "-C", folder], input=code, check=True)
        versions: list[dict[str, str]] = [{"PYTHONPATH": f"{folder}/python_layers:{folder}/tools"}, {}]
        photos = Path(folder, "photos")
        write_photos(photos)
        for workers in (1, 2):
            rounds = [[measure(photos, workers, version) for version in versions] for _ in range(3)]
            (then, then_cpu), (now, now_cpu) = np.median(rounds, axis=0)  # the first round compiles kernels
            print(f"--workers {workers}: {then:.1f} s ({then_cpu:.1f} of CPU) then, {now:.1f} s ({now_cpu:.1f}) now")
            met.append(verdict("times less wall time", then / now, at_least=4))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
