"""95% intervals that resample identities. Pairs share images and people, so counting them would claim far too much."""

from __future__ import annotations

from typing import Any, List

import numpy as np
from scipy.special import stdtrit

from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.sampled_pairs import SampledPairs

Interval = List[float]
RESAMPLES = 200
FEWEST_IDENTITIES = 4  # with same pairs; of fewer, the images are resampled instead
_FEWEST_FALSE_ACCEPTS = 10  # in the sample, at a rate that gets an interval
_Z = 1.96


def pair_intervals(pairs: SampledPairs, figures: dict[str, Any]) -> dict[str, Any]:
    """Under the names that the headline `figures` have, and `far` and `frr` for those at the threshold."""
    by_identity = len(np.unique(pairs.owners[pairs.images[pairs.same, 0]])) >= FEWEST_IDENTITIES
    units = np.unique(pairs.owners[pairs.images] if by_identity else pairs.images, return_inverse=True)[1].reshape(
        -1, 2
    )
    rates = [
        name
        for name, value in figures["tar_at_far"].items()
        if value is not None and float(name) * (~pairs.same).sum() >= _FEWEST_FALSE_ACCEPTS
    ]
    at = figures.get("at_threshold")

    def measure(curve: Curve) -> list[float]:
        accepted = [curve.true_accept_rate(float(name)) or 0.0 for name in rates]
        return [curve.equal_error_rate(), curve.auc(), *accepted, *(curve.rates_at(at["threshold"]) if at else ())]

    found = [figures["eer"], figures["auc"], *(figures["tar_at_far"][name] for name in rates)]
    found += [at["far"], at["frr"]] if at else []
    resampled = np.array([measure(curve) for curve in _resampled_curves(pairs, units)])
    clusters = len(np.unique(units[pairs.same]))
    # n images of one identity give only n - 1 independent same pairs.
    with_pairs = np.unique(pairs.images[pairs.same])
    independent = len(with_pairs) - len(np.unique(pairs.owners[with_pairs]))
    trials = [independent] * len(found)
    if at:
        trials[-2] = max(figures["different_pairs"] / clusters, independent)
    eer, auc, *others = (_interval(*each, clusters) for each in zip(found, resampled.T, trials))
    intervals = {"eer": eer, "auc": auc, "tar_at_far": dict(zip(rates, others))}
    return {**intervals, "far": others[-2], "frr": others[-1]} if at else intervals


def _resampled_curves(pairs: SampledPairs, units: np.ndarray) -> list[Curve]:
    """A pair counts as often as its identity is drawn or, if it has two, as often as both are."""
    rng, count = np.random.default_rng(0), units.max() + 1
    edges = np.unique(pairs.distances[pairs.same])
    edges = np.unique(np.append(edges[:: -(-len(edges) // 2000)], np.quantile(pairs.distances, np.linspace(0, 1, 500))))
    cells, (first, second) = 2 * np.searchsorted(edges, pairs.distances) + pairs.same, units.T.copy()
    second[second == first] = count  # a unit that is always drawn once
    curves: list[Curve] = []
    while len(curves) < RESAMPLES:
        times = np.append(np.bincount(rng.integers(count, size=count), minlength=count), 1).astype(float)
        counts = np.bincount(cells, times[first] * times[second], 2 * len(edges))
        if counts[::2].any() and counts[1::2].any():
            curves.append(Curve(edges, edges, counts[1::2], counts[::2]))
    return curves


def mean_interval(values: np.ndarray, identities: np.ndarray) -> Interval:
    """For the mean of a score from 0 to 1 that each image has."""
    units = np.unique(identities, return_inverse=True)[1]
    if units.max() + 1 < FEWEST_IDENTITIES:
        units = np.arange(len(values))
    sums, sizes, rng = np.bincount(units, values), np.bincount(units), np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    resampled = np.array([sums[drawn].sum() / sizes[drawn].sum() for drawn in draws])
    return _interval(float(values.mean()), resampled, len(values), len(sums))


def _interval(rate: float, resampled: np.ndarray, trials: float, clusters: int) -> Interval:
    """Student's interval on the arcsine scale, where a rate's spread does not depend on its size.

    Data with no error has none in any resample either. So it is never narrower than Wilson's for so many `trials`.
    """
    freedom = max(clusters - 1, 1)
    spread = np.arcsin(np.sqrt(resampled.clip(0, 1))).std() * np.sqrt((freedom + 1) / freedom)
    angles = np.arcsin(np.sqrt(np.clip(rate, 0, 1))) + stdtrit(freedom, 0.975) * spread * np.array([-1, 1])
    low, high = np.sin(angles.clip(0, np.pi / 2)) ** 2
    middle = (rate + _Z**2 / (2 * trials)) / (1 + _Z**2 / trials)
    reach = _Z * np.sqrt(max(rate * (1 - rate), 0) / trials + (_Z / (2 * trials)) ** 2) / (1 + _Z**2 / trials)
    return [float(max(min(low, middle - reach, rate), 0)), float(min(max(high, middle + reach, rate), 1))]
