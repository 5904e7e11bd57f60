import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import logsumexp

import support_layers as nets
from support_layers import assert_close, build, features, step, supcon_loss


def plain(x, labels, temperature, likeness=lambda a, b: -np.sum((a - b) ** 2) / 2):
    x, costs = x.astype(float), []
    for i in range(len(x)):
        logits = {j: likeness(x[i], x[j]) / temperature for j in range(len(x)) if j != i}
        if own := [logit for j, logit in logits.items() if labels[j] == labels[i]]:
            costs.append(logsumexp(list(logits.values())) - np.mean(own))
    return np.mean(costs) if costs and len(set(labels)) > 1 else 0


@pytest.mark.parametrize("temperature", [0.01, 0.1, 2])
def test_against_finite_differences(temperature):
    x, labels = features(np.random.default_rng(0), 9, (2, 2)), np.array([0, 0, 0, 1, 1, 2, 3, 3, 0])
    x[1], x[5] = x[0] + 0.01, x[4] + 0.02  # two pairs for the exact path
    net = build(supcon_loss({"temperature": temperature}, "loss_weight: 0.3"), x=x, labels=labels[:, None])
    loss, diff, labels_diff = step(net, "x", "labels")
    assert loss == pytest.approx(plain(x, labels, temperature), rel=1e-5) and not labels_diff.any()
    assert_close(diff, 0.3 * nets.finite_differences(lambda x: plain(x, labels, temperature), x), share=1e-4)


@given(nets.SEEDS, st.integers(3, 40), st.integers(2, 70), st.integers(1, 12), st.sampled_from([0.01, 0.1, 1]))
@example(0, 70, 3, 30, 0.1)  # more than two tiles
def test_behind_l2_normalize_it_is_the_published_loss_of_cosines(seed, count, width, identities, temperature):
    rng = np.random.default_rng(seed)
    (x, way), labels = features(rng, 2 * count, (width,)).reshape(2, count, -1), rng.integers(identities, size=count)
    layers = nets.ours("L2Normalize", "x", "unit") + supcon_loss({"temperature": temperature}, bottoms="unit labels")
    loss, diff = step(build(layers, x=x, labels=labels), "x")

    def moved(distance):
        rows = x + distance * way.astype(float)
        return plain(rows / np.linalg.norm(rows, axis=1, keepdims=True), labels, temperature, np.dot)

    assert loss == pytest.approx(moved(0), rel=1e-4, abs=1e-5)
    slope = nets.finite_differences(moved, np.zeros(1)).item()
    assert np.sum(diff * way) == pytest.approx(slope, abs=1e-4 * float(np.abs(diff * way).sum()) + 1e-5)


def test_distances_far_beyond_the_temperature_do_not_overflow():
    x, labels = np.array([[0], [300], [100], [5000]], np.float32), [1, 1, 2, 2]
    loss, diff = step(build(supcon_loss(), x=x, labels=labels), "x")
    assert loss == pytest.approx(plain(x, labels, 0.1), rel=1e-5)
    assert_close(diff, nets.finite_differences(lambda x: plain(x, labels, 0.1), x, delta=1e-3), share=1e-4)


@pytest.mark.parametrize("labels", [[1, 1, 1], [1, 2, 3]])
def test_a_batch_with_one_kind_of_pair_gives_zeros(labels):
    loss, diff = step(build(supcon_loss(), x=[0, 1, 3], labels=labels), "x")
    assert loss == 0 and not diff.any()
