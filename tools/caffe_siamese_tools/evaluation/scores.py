"""The figures for an embedded data set, as JSON and as a table."""

from __future__ import annotations

import hashlib
import os
import posixpath
from typing import Any

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.errors import InputError
from caffe_siamese_tools.evaluation import retrieval
from caffe_siamese_tools.evaluation.all_pairs import all_pairs_curve
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.distances import pair_distances
from caffe_siamese_tools.run.card import Threshold

FALSE_ACCEPT_RATES = ("1e-1", "1e-2", "1e-3", "1e-4", "1e-5", "1e-6")
WAYS = 20


def curve_of(dataset: Dataset, rows: np.ndarray, threshold: float | None = None) -> Curve:
    """Over the listed pairs or, with identities, over all."""
    dataset.require_both_kinds()
    if dataset.labels is not None:
        return all_pairs_curve(rows, dataset.labels, threshold)
    assert dataset.pairs is not None
    return Curve.of_pairs(pair_distances(rows, dataset.pairs[:, 0], dataset.pairs[:, 1]), dataset.pairs[:, 2])


def fingerprints(dataset: Dataset) -> list[str]:
    """Digests that tell data again: one of where it is, one of what it holds.

    Two sets may number their files alike, so a few images' pixels count as well as the names.
    """
    content = hashlib.sha256(dataset.digest().encode())
    for image in (0, len(dataset) // 2, len(dataset) - 1):
        content.update(dataset.read(image, True).tobytes())
    return [place_fingerprint(dataset.source), content.hexdigest()]


def place_fingerprint(path: str) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()


def choose_threshold(curve: Curve, far: float | None, chosen_on: list[str]) -> Threshold:
    if far is not None and not curve.can_measure(far):
        raise InputError(f"--far {far:g} is too small to measure on {curve.different.sum():,} different pairs")
    return Threshold(curve.threshold(far), far, chosen_on)


def cross_validate(distances: np.ndarray, same: np.ndarray, folds: np.ndarray) -> dict[str, Any]:
    """LFW's protocol: each fold's accuracy at the threshold that is most accurate on all the others."""
    accuracies = []
    for fold in np.unique(folds):
        held = folds == fold
        threshold = Curve.of_pairs(distances[~held], same[~held]).most_accurate_threshold()
        accuracies.append(float(np.mean((distances[held].astype(float) <= threshold) == same[held])))
    spread = float(np.std(accuracies, ddof=1))
    error = spread / len(accuracies) ** 0.5
    return {"mean": float(np.mean(accuracies)), "std": spread, "standard_error": error, "accuracies": accuracies}


def score(
    dataset: Dataset,
    rows: np.ndarray,
    curve: Curve,
    *,
    threshold: float | None = None,
    folds: np.ndarray | None = None,
    ways: int = WAYS,
    within_folders: bool = False,
) -> dict[str, Any]:
    """Every figure that the data allows, as fractions. `threshold` must have been chosen on other data."""
    figures: dict[str, Any] = {
        "images": len(dataset),
        "same_pairs": int(curve.same.sum()),
        "different_pairs": int(curve.different.sum()),
        "auc": curve.auc(),
        "eer": curve.equal_error_rate(),
        "best_accuracy": curve.best_accuracy(),
        "tar_at_far": {name: curve.true_accept_rate(float(name)) for name in FALSE_ACCEPT_RATES},
        "error_bound": curve.error_bound,
    }
    if threshold is not None:
        figures["at_threshold"] = dict(zip(("threshold", "far", "frr"), (threshold, *curve.rates_at(threshold))))
    if dataset.pairs is not None and folds is not None and folds.any():
        a, b, same = dataset.pairs.T
        figures["folds"] = cross_validate(pair_distances(rows, a, b), same, folds)
    if dataset.labels is not None:
        figures["precision_at_1"], figures["map_at_r"] = retrieval.ranking(rows, dataset.labels)
        groups = [posixpath.dirname(name) if within_folders else "" for name in dataset.identities]
        if shots := retrieval.one_shot(rows, dataset.labels, ways, groups):
            figures["one_shot_accuracy"], figures["one_shot_ways"] = shots
    return figures


def rates_text(far: float, frr: float) -> str:
    """A small rate keeps its digits, where a percentage would round it to zero."""
    accepts, rejects = (f"{rate:.1e}" if 0 < rate < 1e-3 else f"{rate:.2%}" for rate in (far, frr))
    return f"{accepts} false accepts, {rejects} false rejects"


def table(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """The figures as rows of a name and a value, for people."""
    rows = [
        ("pairs", f"{figures['same_pairs']:,} same, {figures['different_pairs']:,} different"),
        ("equal error rate", f"{figures['eer']:.2%}"),
        ("ROC AUC", f"{figures['auc']:.4f}"),
        ("best accuracy", f"{figures['best_accuracy']:.2%}"),
    ]
    for far, tar in figures["tar_at_far"].items():
        rows.append((f"true accepts at {far} false", "too few pairs to measure" if tar is None else f"{tar:.2%}"))
    if at := figures.get("at_threshold"):
        rows.append((f"at the stored threshold, {at['threshold']:.4g}", rates_text(at["far"], at["frr"])))
    if folds := figures.get("folds"):
        spread = f"standard deviation {folds['std']:.2%}, standard error {folds['standard_error']:.2%}"
        rows.append((f"{len(folds['accuracies'])}-fold accuracy", f"{folds['mean']:.2%} ({spread})"))
    one_shot = f"{figures.get('one_shot_ways')}-way one-shot accuracy"
    for key, name in [("precision_at_1", "precision@1"), ("map_at_r", "MAP@R"), ("one_shot_accuracy", one_shot)]:
        if key in figures:
            rows.append((name, f"{figures[key]:.2%}"))
    return rows


def table_text(figures: dict[str, Any]) -> str:
    rows = table(figures)
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows)
