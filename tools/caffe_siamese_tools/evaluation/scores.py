"""The figures for an embedded data set."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.data.dataset import NO_IDENTITY, Dataset, LabelledSet, PairSet, has_both_kinds, lacking
from caffe_siamese.data.forgeries import skilled_pairs
from caffe_siamese.errors import InputError
from caffe_siamese_tools.evaluation import retrieval
from caffe_siamese_tools.evaluation.all_pairs import all_pairs_curve
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.distances import pair_distances
from caffe_siamese_tools.evaluation.impostors import tail_of
from caffe_siamese_tools.evaluation.intervals import pair_intervals
from caffe_siamese_tools.evaluation.sampled_pairs import sampled_pairs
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


def lacks(curve: Curve) -> str | None:
    """What more is needed, if the curve supports no figure and no threshold."""
    return lacking(int(curve.same.sum()), int(curve.different.sum()))


def is_supported(curve: Curve) -> bool:
    return lacks(curve) is None


def choose_threshold(dataset: Dataset, rows: np.ndarray, curve: Curve, far: float | None) -> Threshold:
    """`curve` is that of `curve_of`."""
    if problem := lacks(curve):
        raise InputError(f"{dataset.source}: {problem}")
    if far is not None and not curve.can_measure(far):
        raise InputError(f"--far {far:g} is too small to measure on {curve.different.sum():,} different pairs")
    distance, strangers = curve.threshold(far), curve
    if isinstance(dataset, LabelledSet) and skilled_pairs(dataset) and len(dataset.identities) > 1:
        strangers = curve_of(dataset.without_forgeries(), rows[~dataset.is_forgery()])  # a search meets other writers
    tail = tail_of(strangers.threshold, int(strangers.different.sum()))
    return Threshold(distance, far, curve.rates_at(distance)[0], tail)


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


def curve_figures(curve: Curve, threshold: float | None) -> dict[str, Any]:
    """With too few pairs, each figure is None."""
    figures: dict[str, Any] = {"same_pairs": int(curve.same.sum()), "different_pairs": int(curve.different.sum())}
    if problem := lacks(curve):
        unknown = dict.fromkeys(("auc", "eer", "best_accuracy", "error_bound"))
        return {**figures, **unknown, "tar_at_far": dict.fromkeys(FALSE_ACCEPT_RATES), "too_little_data": problem}
    figures.update(
        auc=curve.auc(),
        eer=curve.equal_error_rate(),
        best_accuracy=curve.best_accuracy(),
        tar_at_far={name: curve.true_accept_rate(float(name)) for name in FALSE_ACCEPT_RATES},
        error_bound=curve.error_bound,
    )
    if threshold is not None:
        figures["at_threshold"] = dict(zip(("threshold", "far", "frr"), (threshold, *curve.rates_at(threshold))))
    return figures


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
    figures = {"images": len(dataset), **curve_figures(curve, threshold)}
    if is_supported(curve):
        figures["intervals"] = pair_intervals(sampled_pairs(dataset, rows), figures)
    if isinstance(dataset, LabelledSet) and skilled_pairs(dataset):
        genuine, rows = dataset.without_forgeries(), rows[~dataset.is_forgery()]
        if not has_both_kinds(genuine):  # one writer alone
            return {**figures, "forgeries": figures}
        curve = curve_of(genuine, rows, threshold)
        others = score(genuine, rows, curve, threshold=threshold, ways=ways, within_folders=within_folders)
        return {**others, "images": len(dataset), "forgeries": figures}
    if not is_supported(curve):
        return figures
    if isinstance(dataset, PairSet) and folds is not None and folds.any():
        a, b, same = dataset.pairs.T
        figures["folds"] = cross_validate(pair_distances(rows, a, b), same, folds)
    if isinstance(dataset, LabelledSet):
        figures["precision_at_1"], figures["map_at_r"] = retrieval.ranking(rows, dataset.labels)
        groups = dataset.parent_folders() if within_folders else [""] * len(dataset.identities)
        known = dataset.labels != NO_IDENTITY
        if shots := retrieval.one_shot(rows[known], dataset.labels[known], ways, groups):
            figures["one_shot_accuracy"], figures["one_shot_ways"] = shots
    return figures
