"""Searching a gallery: how often strangers are named as it grows, and the time and memory of a large one.

tools/run python benchmarks/identification.py [--lfw FOLDER --pairs FILE --face-net NET WEIGHTS]
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

import caffe_siamese_tools as siamese
from caffe_siamese.maths.normalize import unit_rows
from caffe_siamese_tools.evaluation.gallery import Gallery, usual_far
from caffe_siamese_tools.run.card import Threshold
from common import side_by_side, verdict
from real_images import linked, named_in_folds

DRAWS = 20
STRANGERS = 1000


def strangers_named(rows: np.ndarray, labels: np.ndarray, stored: Threshold, people: int, far: float) -> np.ndarray:
    """Means over draws: strangers named and known probes identified, by `identify` and at `compare`'s threshold.

    Up to three images of each person are enrolled. One more, if there is one, is a known probe.
    """
    order = np.argsort(labels, kind="stable")
    groups, results = np.split(order, np.unique(labels[order], return_index=True)[1][1:]), []
    for draw in range(DRAWS):
        rng = np.random.RandomState(draw)
        shuffled = [rng.permutation(groups[index]) for index in rng.permutation(len(groups))]
        with_probes = sorted(shuffled[STRANGERS:], key=lambda images: len(images) < 2)[:people]
        enrolled = np.concatenate([images[: min(max(len(images) - 1, 1), 3)] for images in with_probes])
        known = [images[-1] for images in with_probes if len(images) > 1]
        gallery = Gallery(rows[enrolled], labels[enrolled], True, "")
        strangers = np.array([gallery.nearest(rows[images[0]], 1)[0].distance for images in shuffled[:STRANGERS]])
        answers = [gallery.nearest(rows[image], 1)[0] for image in known]
        right = np.array(
            [its.distance if its.identity == labels[image] else np.inf for its, image in zip(answers, known)]
        )
        limits = gallery.threshold(stored, far), stored.distance
        results.append([(distances <= limit).mean() for limit in limits for distances in (strangers, right)])
    return np.mean(results, axis=0)


def on_lfw(options: argparse.Namespace, folder: Path) -> list[bool]:
    """The threshold is chosen on the people of fold 1. The gallery and the strangers are drawn from the others."""
    net, weights = options.face_net
    choosers = named_in_folds(options.pairs, 1)
    data = linked((image for name in choosers for image in (options.lfw / name).iterdir()), folder / "data")
    model = siamese.train(data, folder / "run", backbone=net, weights=weights, iterations=0)
    paths = [path for path in sorted(options.lfw.glob("*/*")) if path.parent.name not in choosers]
    rows, labels, stored = (
        model.embed(paths, workers=2),
        np.array([path.parent.name for path in paths]),
        model.card.threshold,
    )
    assert stored
    met = []
    for far in (usual_far(stored), 0.1):
        for people in (10, 100, 1000):
            named, identified, loose, _ = strangers_named(rows, labels, stored, people, far)
            print(f"{people}: {identified:.1%} identified; compare's threshold names {loose:.1%} of strangers")
            met.append(verdict(f"  strangers named, as a share of the {far:.1%} intended", named / far, under=1.5))
    return met


def a_million() -> list[bool]:
    tracemalloc.start()
    rows, rng = np.empty((1_000_000, 128), np.float32), np.random.default_rng(0)
    for part in np.split(rows, 100):
        part[...] = unit_rows(rng.standard_normal(part.shape, np.float32))
    query, labels = unit_rows(rows[:1] + 0.05)[0], np.char.add("person", np.arange(len(rows)).astype("U7"))
    gallery, stored = Gallery(rows, labels, True, ""), Threshold(1.2)
    del labels
    gallery.threshold(stored, None)
    memory = tracemalloc.get_traced_memory()[1] / rows.nbytes
    tracemalloc.stop()
    ours, product = side_by_side(
        [lambda: (gallery.threshold(stored, None), gallery.nearest(query, 4)), lambda: rows @ query], 4
    )
    print(f"a query takes {ours * 1e3:.1f} ms, and a matrix-vector product {product * 1e3:.1f} ms")
    return [verdict("time", ours / product, under=1.5), verdict("peak memory over the rows'", memory, under=1.5)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lfw", type=Path)
    parser.add_argument("--pairs", type=Path)
    parser.add_argument("--face-net", type=Path, nargs=2)
    options, met = parser.parse_args(), a_million()
    if options.lfw:
        with tempfile.TemporaryDirectory() as folder:
            met += on_lfw(options, Path(folder))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
