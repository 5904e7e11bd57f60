"""The figures for an embedded data set."""

from __future__ import annotations

import posixpath
from typing import Any

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, Dataset, LabelledSet, PairSet, has_both_kinds
from caffe_siamese.data.forgeries import skilled_pairs
from caffe_siamese.errors import InputError
from caffe_siamese_tools.evaluation import retrieval
from caffe_siamese_tools.evaluation.all_pairs import all_pairs_curve
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.distances import pair_distances
from caffe_siamese_tools.run.card import Threshold

FALSE_ACCEPT_RATES = ("1e-1", "1e-2", "1e-3", "1e-4", "1e-5", "1e-6")
WAYS = 20


def deciding_pairs(dataset: Dataset) -> Dataset:
    """Those by which a model and its threshold are chosen. Where there are forgeries, they are what must be refused."""
    return (isinstance(dataset, LabelledSet) and skilled_pairs(dataset)) or dataset


def curve_of(dataset: Dataset, rows: np.ndarray, threshold: float | None = None) -> Curve:
    """Over the `deciding_pairs`: the listed ones or, with identities, all."""
    dataset = deciding_pairs(dataset)
    if isinstance(dataset, LabelledSet):
        return all_pairs_curve(rows, dataset.labels, threshold)
    return Curve.of_pairs(pair_distances(rows, dataset.pairs[:, 0], dataset.pairs[:, 1]), dataset.pairs[:, 2])


def choose_threshold(curve: Curve, far: float | None) -> Threshold:
    if far is not None and not curve.can_measure(far):
        raise InputError(f"--far {far:g} is too small to measure on {curve.different.sum():,} different pairs")
    return Threshold(curve.threshold(far), far)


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
    """Every figure that the data allows, as fractions. `threshold` must have been chosen on other data.

    Skilled forgeries are scored apart. In the other figures the impostors are other writers: random forgeries.
    """
    if isinstance(dataset, LabelledSet) and (skilled := skilled_pairs(dataset)):
        forgeries = score(skilled, rows, curve, threshold=threshold)
        genuine, rows = dataset.without_forgeries(), rows[~dataset.is_forgery()]
        if not has_both_kinds(genuine):  # one writer alone
            return {**forgeries, "forgeries": forgeries}
        curve = curve_of(genuine, rows, threshold)
        others = score(genuine, rows, curve, threshold=threshold, ways=ways, within_folders=within_folders)
        return {**others, "images": len(dataset), "forgeries": forgeries}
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
    if isinstance(dataset, PairSet) and folds is not None and folds.any():
        a, b, same = dataset.pairs.T
        figures["folds"] = cross_validate(pair_distances(rows, a, b), same, folds)
    if isinstance(dataset, LabelledSet):
        figures["precision_at_1"], figures["map_at_r"] = retrieval.ranking(rows, dataset.labels)
        groups = [posixpath.dirname(name) if within_folders else "" for name in dataset.identities]
        known = dataset.labels != NO_IDENTITY
        if shots := retrieval.one_shot(rows[known], dataset.labels[known], ways, groups):
            figures["one_shot_accuracy"], figures["one_shot_ways"] = shots
    return figures
