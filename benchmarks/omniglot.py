"""Identities never seen: 20-way one-shot accuracy within each of Omniglot's validation alphabets.

    tools/run python benchmarks/omniglot.py FOLDER [--only pairs|softmax]

FOLDER holds train/ and validation/, each with alphabet/character/*.png.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from common import command, verdict

TRAINING = ["--turns", "--resize", "area", "--batch-size", "128", "--iterations", "10000"]
RECIPES = {"pairs": [], "softmax": ["--verification-weight", "0", "--identification-weight", "1"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=RECIPES)
    options, met = parser.parse_args(), []
    for name in [options.only] if options.only else RECIPES:
        with tempfile.TemporaryDirectory() as run:
            start = time.perf_counter()
            command("train", options.folder / "train", "--out", run, *TRAINING, *RECIPES[name])
            minutes = (time.perf_counter() - start) / 60
            figures = json.loads(command("evaluate", run, options.folder / "validation", "--within-folders", "--json"))
        accuracy = figures["one_shot_accuracy"]
        print(f"{name}: one-shot {accuracy:.1%}, equal error rate {figures['eer']:.2%}, after {minutes:.1f} minutes")
        if name == "pairs":
            met += [verdict("one-shot accuracy, %", 100 * accuracy, at_least=92), verdict("minutes", minutes, under=20)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
