"""The figures, against scikit-learn and plain loops."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import roc_auc_score, roc_curve

from caffe_siamese.data.dataset import numbered
from caffe_siamese.data.files import Files
from caffe_siamese_tools.evaluation import retrieval, scores, table
from caffe_siamese_tools.evaluation.all_pairs import all_pairs_curve
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.hardest import hardest_pairs

approx = pytest.approx


def curve(same, different):
    return Curve.of_pairs(np.array([*same, *different]), np.array([1] * len(same) + [0] * len(different)))


def pairs_of(rows, labels):
    a, b = np.triu_indices(len(rows), 1)
    return np.sqrt(pdist(rows.astype(float), "sqeuclidean").astype(np.float32)), labels[a] == labels[b]


@st.composite
def embeddings(draw):
    """Uneven identities, some of one image; often on a lattice, which is full of ties and duplicates."""
    rng, count = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from([1, 6, 40, 150]))
    labels = np.unique([0, 0, 1, *rng.integers(draw(st.integers(1, 30)), size=count)], return_inverse=True)[1]
    rows = rng.normal(size=(len(labels), draw(st.integers(1, 9)))) + labels[:, None] % 3
    rows = rows.round() if draw(st.booleans()) else rows
    return ((rows + draw(st.sampled_from([0, 1000]))) * 2.0 ** draw(st.integers(-20, 20))).astype(np.float32), labels


def check_curve(found, distances, same, tolerance):
    far, tar, _ = roc_curve(same, -distances, drop_intermediate=False)
    at = np.argmax(far >= 1 - tar)
    before, after = 1 - tar[at - 1] - far[at - 1], far[at] - (1 - tar[at])
    eer = far[at - 1] + (far[at] - far[at - 1]) * before / (before + after)
    assert (found.same.sum(), found.different.sum()) == (same.sum(), (~same).sum())
    assert found.auc() == approx(roc_auc_score(same, -distances), abs=tolerance)
    assert found.equal_error_rate() == approx(eer, abs=tolerance)
    assert found.best_accuracy() == approx((tar * same.mean() + (1 - far) * (~same).mean()).max(), abs=tolerance)
    for rate in (1e-1, 1e-2, 1e-4, 1e-6):
        if (~same).sum() < round(1 / rate):
            assert found.true_accept_rate(rate) is None
        else:
            assert found.true_accept_rate(rate) == approx(tar[far <= rate].max(), abs=tolerance)
            assert np.mean(distances[~same].astype(float) <= found.threshold(rate)) <= rate


def test_worked_examples():
    small, tied, apart = curve([0.1, 0.6], [0.4, 0.9]), curve([1, 1], [1, 1, 1]), curve([1, 2], [4, 5])
    assert (small.auc(), small.best_accuracy(), small.equal_error_rate()) == (0.75, 0.75, 0.5)
    assert (tied.auc(), tied.equal_error_rate()) == (0.5, 0.5)
    assert (apart.equal_error_rate(), apart.threshold()) == (0, 3)


@given(embeddings(), st.floats(0, 1))
def test_small_sets_are_exact(data, quantile):
    distances, same = pairs_of(*data)
    threshold = float(np.quantile(distances, quantile))
    accepted = distances.astype(float) <= threshold
    for found in (all_pairs_curve(*data, threshold), Curve.of_pairs(distances, same)):
        assert found.error_bound == 0
        check_curve(found, distances, same, 1e-12)
        assert found.rates_at(threshold) == approx((accepted[~same].mean(), 1 - accepted[same].mean()))


@pytest.mark.parametrize(("count", "outlier"), [(600, 1e5), (1500, 1)])
def test_binning_stays_within_its_bound(count, outlier):
    """An outlier would squeeze all other pairs into one of evenly spaced bins. The larger set is sampled."""
    labels = np.arange(count) % 2
    rows = (np.random.default_rng(0).normal(size=(count, 8)) + labels[:, None]).astype(np.float32)
    rows[0] *= outlier
    found = all_pairs_curve(rows, labels)
    assert 0 < found.error_bound < 1e-4
    check_curve(found, *pairs_of(rows, labels), found.error_bound)


def test_collapsed_embeddings_score_as_chance():
    dataset, rows = numbered("", Files("", []), np.arange(12) % 4), np.ones((12, 3), np.float32)
    figures = scores.score(dataset, rows, scores.curve_of(dataset, rows))
    assert [figures[key] for key in ("auc", "eer", "precision_at_1", "one_shot_accuracy")] == [0.5, 0.5, 0, 0.25]
    assert figures["tar_at_far"]["1e-2"] is None
    assert "too few pairs" in dict(table.table(figures))["true accepts at 1e-2 false"]


def test_small_rates_are_not_shown_as_zero():
    assert table.rates_text(2e-6, 0.25) == "2.0e-06 false accepts, 25.00% false rejects"


@given(embeddings())
def test_ranking_and_hardest_pairs_match_loops(data):
    rows, labels = data
    distances, same = pairs_of(rows, labels)
    table, firsts, averages = squareform(distances), [], []
    for query, label in enumerate(labels):
        others = sorted((table[query, j], labels[j] == label) for j in range(len(rows)) if j != query)
        if depth := sum(hit for _, hit in others):
            hits = [hit for _, hit in others[:depth]]
            firsts.append(hits[0])
            averages.append(sum(hit * sum(hits[: i + 1]) / (i + 1) for i, hit in enumerate(hits)) / depth)
    assert retrieval.ranking(rows, labels) == approx((np.mean(firsts), np.mean(averages)))
    accepts, rejects = hardest_pairs(numbered("", Files("", []), labels), rows, 3)
    assert (accepts[0][2], rejects[0][2]) == (distances[~same].min(), distances[same].max())
    assert len({image for pair in accepts for image in pair[:2]}) == 2 * len(accepts)


@pytest.mark.parametrize("groups", ["aaaaaaa", "abababa"])
def test_one_shot_matches_all_possible_trials(groups):
    labels = np.array([0, 0, 0, 1, 1, 2, 2, 3, 4, 4, 5, 5, 6])
    rows = (np.random.default_rng(1).normal(size=(13, 2)) + labels[:, None] / 2).astype(np.float32)
    table, members = squareform(pdist(rows)), [np.flatnonzero(labels == label) for label in range(7)]

    def chance(asked):
        rivals = [other for other in range(7) if other != asked and groups[other] == groups[asked]]
        trials = itertools.product(itertools.permutations(members[asked], 2), itertools.combinations(rivals, 2))
        return np.mean([np.prod([np.mean(table[q, members[o]] > table[q, s]) for o in two]) for (q, s), two in trials])

    expected = np.mean([chance(asked) for asked in (0, 1, 2, 4, 5)])
    assert retrieval.one_shot(rows, labels, 3, list(groups)) == approx((expected, 3), abs=0.012)
    assert retrieval.one_shot(rows, labels, 3, list("abcdefg")) is None


@given(st.integers(0, 999))
def test_each_fold_is_scored_at_the_others_threshold(seed):
    same, folds = np.arange(100) % 2, np.arange(100) // 10
    distances = np.random.default_rng(seed).uniform(1, 3, 100) - same
    expected = []
    for fold in range(10):
        near, kinds = distances[folds != fold], same[folds != fold]
        steps = np.sort(near)
        best = max((steps[1:] + steps[:-1]) / 2, key=lambda limit: np.sum((near <= limit) == kinds))
        expected.append(np.mean((distances[folds == fold] <= best) == same[folds == fold]))
    found = scores.cross_validate(distances, same, folds)
    assert found["accuracies"] == approx(expected)
    assert (found["mean"], found["std"]) == approx((np.mean(expected), np.std(expected, ddof=1)))
