"""Default settings on real photos and scans, scored on people who were never seen.

    tools/run python benchmarks/photos.py [--lfw FOLDER --pairs FILE] [--signatures FOLDER] [--face-net NET WEIGHTS]

--lfw has a folder of 112 x 112 faces for each person, and --pairs is LFW's pairs.txt. --signatures has the folders NNN
and NNN_forg. --face-net is a pretrained prototxt and its caffemodel. real_images.py has the splits.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import caffe_siamese_tools as siamese
from common import verdict
from real_images import FORGERY_SUFFIX, Split, few_of, lfw_split, pasted, signature_split

PARTS = ("lfw", "signatures", "face-net")


def trained_error(name: str, split: Split, run: Path, seed: int, **options: Any) -> tuple[float, float]:
    """The equal error rate on the test part in percent, against skilled forgeries if there are any, and the minutes."""
    began = time.perf_counter()
    model = siamese.train(split.train, run, seed=seed, **options)
    minutes, figures = (time.perf_counter() - began) / 60, model.evaluate(split.test)
    error = 100 * figures.get("forgeries", figures)["eer"]
    print(f"{name}, seed {seed}: {error:.2f}% after {minutes:.1f} minutes", flush=True)
    return error, minutes


def over_seeds(name: str, split: Split, folder: Path, seeds: list[int], target: float, **options: Any) -> list[bool]:
    errors, minutes = zip(*(trained_error(name, split, folder / f"run{seed}", seed, **options) for seed in seeds))
    return [verdict(f"{name}, %", float(np.mean(errors)), under=target), verdict("minutes", max(minutes), under=20)]


def face_net(options: argparse.Namespace, folder: Path) -> list[bool]:
    net, weights = options.face_net
    few = few_of(options.lfw.iterdir(), 0, folder / "few").train
    aligning = {"align": "face", "face_detector": options.face_detector}
    accuracies = []
    for name, more in ("as given", {}), ("pasted", aligning):
        model = siamese.train(few, folder / name, backbone=net, weights=weights, iterations=0, **more)
        images = pasted(options.lfw, options.pairs, folder / "pictures") if more else options.lfw
        figures = model.evaluate(images, pairs=options.pairs)
        accuracies.append(100 * figures["folds"]["mean"])
        print(f"face net, {name}: {accuracies[-1]:.2f}%; no face in {len(figures.get('nothing_found_in', ()))} images")
    loss = accuracies[0] - accuracies[1]
    return [verdict("ten folds, %", accuracies[0], at_least=99.4), verdict("points lost when pasted", loss, under=0.5)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("lfw", "pairs", "signatures", "face-detector"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--face-net", type=Path, nargs=2)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    options, met = parser.parse_args(), []
    for part in options.only:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            if part == "lfw" and options.lfw:
                met += over_seeds("LFW", lfw_split(options.lfw, options.pairs, folder), folder, options.seeds, 10)
            elif part == "signatures" and options.signatures:
                split = signature_split(options.signatures, folder)
                met += over_seeds("skilled forgeries", split, folder, options.seeds, 7, forgery_suffix=FORGERY_SUFFIX)
            elif part == "face-net" and options.face_net:
                met += face_net(options, folder)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
