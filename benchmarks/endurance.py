"""Memory over 20,000 steps, and that a run killed at 20 random moments ends with the same weights.

tools/run python benchmarks/endurance.py
"""

from __future__ import annotations

import contextlib
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from caffe_siamese_tools.cli.commands import FASHION_MNIST
from common import COMMAND, verdict

STEPS, KILLS = 20_000, 20
# A small net, so that the time goes to our own code and its snapshots.
SETTINGS = ["--size", "16", "--batch-size", "8", "--holdout", "0.005", "--solver", "SGD", "--iterations", str(STEPS)]


def start(run: Path) -> subprocess.Popen[bytes]:
    arguments = [*COMMAND, "train", FASHION_MNIST, "--out", str(run), *SETTINGS]
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def resident_megabytes(process: int) -> float:
    """Of the command and of the worker that it has started."""
    workers = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    statuses = (Path(f"/proc/{each}/status").read_text() for each in [process, *workers])
    return sum(int(size) for status in statuses for size in re.findall(r"VmRSS:\s*(\d+)", status)) / 1024


def memory_growth(run: Path) -> float:
    """Train straight through. Returns the resident MB gained from a tenth of the way to the last tenth."""
    process, sizes = start(run), []
    assert process.stderr
    for line in process.stderr:
        if line.startswith(b"step "):
            sizes.append(resident_megabytes(process.pid))
    assert process.wait() == 0
    print("resident MB at each twentieth:", " ".join(f"{size:.0f}" for size in sizes))
    return sizes[-2] - sizes[1]  # the last one already draws the report


def train_with_kills(run: Path, seconds: float) -> int:
    """Kill it during start-up, during steps or, every other time, just as it writes a file. Returns the kills."""
    rng, kills = random.Random(0), 0
    while True:
        process, deadline = start(run), time.monotonic() + rng.uniform(0.2, 3 + seconds / KILLS)
        while kills < KILLS and process.poll() is None:
            with contextlib.suppress(OSError):
                writing = any(path.stat().st_mtime > time.time() - 0.5 for path in run.glob("**/.*.partial"))
                if time.monotonic() > deadline and (writing or kills % 2):
                    process.kill()
            time.sleep(0.001)
        said = process.communicate()[1].decode()
        if process.returncode >= 0:
            assert process.returncode == 0, said
            return kills
        kills += 1


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        straight, killed = Path(folder, "straight"), Path(folder, "killed")
        began = time.monotonic()
        growth = memory_growth(straight)
        kills = train_with_kills(killed, time.monotonic() - began)
        names = "model.caffemodel", "model.json", f"snapshots/train_iter_{STEPS}.caffemodel"
        differing = sum((straight / name).read_bytes() != (killed / name).read_bytes() for name in names)
    met = [
        verdict("MB gained", growth, under=10),
        verdict("kills", kills, at_least=KILLS),
        verdict("files that differ", differing, under=1),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
