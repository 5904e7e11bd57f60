import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import support_layers as nets
from caffe_siamese.maths.triplet import MININGS
from support_layers import assert_close, build, features, step, triplet_loss


def mined(x, labels, margin, mining):
    """Every triplet that counts, one by one."""
    d, rows = cdist(x, x), range(len(x))
    for a in rows:
        positives = [p for p in rows if labels[p] == labels[a] and p != a]
        negatives = [n for n in rows if labels[n] != labels[a]]
        if mining == "batch-hard" and positives and negatives:
            positives, negatives = [max(positives, key=d[a].item)], [min(negatives, key=d[a].item)]
        for p in positives:
            for n in negatives:
                if d[a, p] - d[a, n] + margin > 0 and (mining != "semi-hard" or d[a, n] > d[a, p]):
                    yield a, p, n


def plain(x, labels, margin, mining):
    """The loss and its gradient."""
    x = x.astype(float).reshape(len(x), -1)
    triplets, loss, gradient = list(mined(x, labels, margin, mining)), 0, np.zeros(x.shape)
    for a, p, n in triplets:
        loss += margin
        for other, sign in (p, 1), (n, -1):
            distance = np.linalg.norm(x[a] - x[other])
            loss += sign * distance
            if distance:
                gradient[[a, other]] += np.outer([sign, -sign], x[a] - x[other]) / distance
    return loss / max(len(triplets), 1), gradient / max(len(triplets), 1)


@pytest.mark.parametrize("mining", MININGS)
def test_against_finite_differences(mining):
    x, labels = features(np.random.default_rng(0), 9, (2, 2)), np.array([0, 0, 0, 1, 1, 2, 3, 3, 0])
    x[1], x[5] = x[0] + 0.01, x[4] + 0.02  # two pairs for the exact path
    net = build(triplet_loss({"margin": 0.4, "mining": mining}, "loss_weight: 0.3"), x=x, labels=labels[:, None])
    loss, diff, labels_diff = step(net, "x", "labels")
    assert loss == pytest.approx(plain(x, labels, 0.4, mining)[0], rel=1e-5) and not labels_diff.any()
    assert_close(diff, 0.3 * nets.finite_differences(lambda x: plain(x, labels, 0.4, mining)[0], x), share=1e-4)


@pytest.mark.parametrize("mining", MININGS)
@given(nets.SEEDS, st.integers(3, 36), st.integers(2, 40), st.integers(1, 12), st.sampled_from([0.05, 0.2, 3]))
@example(1, 70, 3, 30, 0.2)  # more than two tiles
def test_equals_a_plain_loop_at_any_batch_size(mining, seed, count, width, identities, margin):
    rng = np.random.default_rng(seed)
    x, labels = features(rng, count, (width,)), rng.integers(identities, size=count)
    d, same = cdist(x, x), labels[:, None] == labels
    gaps = (d[:, :, None] - d[:, None, :])[same[:, :, None] & ~same[:, None, :]]
    assume(np.abs(gaps[:, None] + [0, margin]).min(initial=1) > 1e-6)  # rounding could tip such a triplet
    net = build(triplet_loss({"margin": margin, "mining": mining}), x=np.eye(3), labels=[0, 0, 1])
    step(net)
    for pair in zip(step(nets.feed(net, x=x, labels=labels), "x"), plain(x, labels, margin, mining)):
        assert_close(*pair, share=1e-4)


@pytest.mark.parametrize(("mining", "loss"), [("all", 1.7 / 3), ("semi-hard", 0.225), ("batch-hard", 0.75)])
def test_a_worked_example(mining, loss):
    net = build(triplet_loss({"margin": 0.5, "mining": mining}), x=[[0], [1], [1.25], [-1.3]], labels=[1, 1, 2, 3])
    assert step(net)[0] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("mining", MININGS)
@pytest.mark.parametrize(
    ("x", "labels"), [([0, 1, 2], [1, 1, 1]), ([0, 1, 2], [1, 2, 3]), ([0, 1, 9], [1, 1, 2]), ([0, 0, 0.25], [1, 1, 2])]
)
def test_a_batch_with_no_costly_triplet_gives_zeros(mining, x, labels):
    loss, diff = step(build(triplet_loss({"margin": 0.125, "mining": mining}), x=x, labels=labels), "x")
    assert loss == 0 and not diff.any()


def test_rows_at_one_point_cost_the_margin_and_get_no_gradient():
    loss, diff = step(build(triplet_loss(), x=np.ones((4, 3)), labels=[0, 0, 1, 1]), "x")
    assert loss == pytest.approx(0.2) and not diff.any()
