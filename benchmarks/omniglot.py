"""Identities never seen: 20-way one-shot accuracy within each of Omniglot's validation alphabets.

    tools/run python benchmarks/omniglot.py FOLDER [--official RUNS]

FOLDER holds train/ and validation/, each with alphabet/character/*.png. RUNS holds the 20 official one-shot
runs, run01 to run20, which published figures are for. Report on those, but never tune on them.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import caffe_siamese_tools as siamese
from common import command, verdict

TRAINING = [
    "--loss",
    "supcon",
    "--backbone",
    "convnet-large",
    "--size",
    "64",
    "--align",
    "ink",
    "--turns",
    "--mirror-identities",
    "--distort-identities",
    "2.5",
    "--within-folders",
    "--weight-decay",
    "0.00005",
    "--holdout",
    "0.04",
    "--batch-size",
    "256",
    "--learning-rate",
    "0.01",
    "--iterations",
    "14000",
]
# On these alphabets, the level that goes with the best published 98.5% on the easier official runs
TARGET = 89.5


def official_accuracy(run: str, folder: Path) -> float:
    """Each line of a run's class_labels.txt names a test image, and which of 20 training images it matches."""
    model, hits = siamese.load(run), []
    for labels in sorted(folder.glob("run*/class_labels.txt")):
        tests, answers = zip(*map(str.split, labels.read_text().splitlines()))
        queries, candidates = (model.embed([folder / name for name in names]) for names in (tests, answers))
        hits += list(cdist(queries, candidates).argmin(axis=1) == np.arange(len(tests)))
    return float(np.mean(hits))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--official", type=Path, metavar="RUNS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as run:
        start = time.perf_counter()
        command("train", options.folder / "train", "--out", run, *TRAINING)
        minutes = (time.perf_counter() - start) / 60
        figures = json.loads(command("evaluate", run, options.folder / "validation", "--within-folders", "--json"))
        if options.official:
            print(f"{official_accuracy(run, options.official):.2%} on the official runs")
    print(f"one-shot {figures['one_shot_accuracy']:.2%}, equal error rate {figures['eer']:.2%}")
    met = [
        verdict("one-shot accuracy, %", 100 * figures["one_shot_accuracy"], at_least=TARGET),
        verdict("minutes", minutes, under=20),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
