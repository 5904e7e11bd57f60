import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import support_layers as nets
from support_layers import all_pairs_loss, assert_close, build, features, step

WATCHED = all_pairs_loss(more="loss_weight: [1, 0, 0, 0]", tops="loss same different active")


def plain(x, labels, negative_weight=1, **options):
    costs = {True: [], False: []}
    for i, j in itertools.combinations(range(len(x)), 2):
        costs[labels[i] == labels[j]].append(nets.cost(x[i], x[j], labels[i] == labels[j], **options))
    same, different = (sum(kind) / max(np.count_nonzero(kind), 1) for kind in costs.values())
    return (same + negative_weight * different) / 2


def by_native_layer(x, labels, margin=1):
    """Loss and gradient from Caffe's own layer, given every same pair and then every active different one."""
    first, second = np.triu_indices(len(x), 1)
    distances, same = pdist(x.astype(float)), labels[first] == labels[second]
    loss, gradient = 0, np.zeros(x.shape)
    for active in same, ~same & (distances < margin):
        if active.any():
            i, j = first[active], second[active]
            _, a, b = step(build(nets.native_loss({"margin": margin}), a=x[i], b=x[j], sim=same[active]), "a", "b")
            loss += np.mean(np.where(same, distances, margin - distances)[active] ** 2) / 2  # native sums in float32
            np.add.at(gradient, i, a)
            np.add.at(gradient, j, b)
    return loss, gradient


@pytest.mark.parametrize("form", nets.FORMS)
def test_against_a_plain_loop_and_finite_differences(form):
    x, labels = features(np.random.default_rng(0), 9, (2, 2)), np.array([0, 0, 0, 1, 1, 2, 3, 3, 0])
    x[1], x[5] = x[0] + 0.01, x[4] + 0.02  # two pairs for the exact path
    options = {**form, "negative_weight": 1.5}
    net = build(all_pairs_loss(options, "loss_weight: 0.3"), x=x, labels=labels[:, None])
    loss, diff, labels_diff = step(net, "x", "labels")
    assert loss == pytest.approx(plain(x, labels, **options), rel=1e-5) and not labels_diff.any()
    assert_close(diff, 0.3 * nets.finite_differences(lambda x: plain(x, labels, **options), x), share=2e-3)


@given(nets.SEEDS, st.integers(2, 40), st.integers(2, 70), st.integers(1, 12))
@example(0, 600, 3, 50)  # more than one block of rows
def test_equals_the_native_layer_on_every_pair_at_any_batch_size(seed, count, width, identities):
    rng, net = np.random.default_rng(seed), build(all_pairs_loss(), x=np.eye(3), labels=[0, 0, 1])
    step(net)
    x, labels = features(rng, count, (width,)), rng.integers(identities, size=count)
    for pair in zip(step(nets.feed(net, x=x, labels=labels), "x"), by_native_layer(x, labels)):
        assert_close(*pair, share=1e-4)


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("spread", [0.1, 0.05, 0.03, 1e-2, 1e-3, 1e-5, 1e-7, 0])
@pytest.mark.parametrize(("clusters", "identities"), [(4, 4), (4, 8), (1, 4)])
def test_stays_accurate_when_rows_nearly_coincide(clusters, identities, spread, offset):
    """With 4 and 4 only the close pairs cost anything, so no larger term hides their error."""
    rng, rows = np.random.default_rng(0), np.arange(32)
    x = offset + features(rng, clusters, (128,))[rows % clusters] + spread * features(rng, 32, (128,))
    found = step(build(all_pairs_loss({"margin": 0.5}), x=x, labels=rows % identities), "x")
    for pair in zip(found, by_native_layer(x, rows % identities, margin=0.5)):
        assert_close(*pair, share=1e-4)


def test_further_tops():
    tops = build(WATCHED, x=[[0], [0.2], [0.8], [3]], labels=[7, 7, 1, 1]).forward()
    wanted = {"loss": (0.2**2 + 2.2**2 + 0.2**2 + 0.4**2) / 4, "same": 1.2, "different": 1.8, "active": 4 / 6}
    assert {name: float(value) for name, value in tops.items()} == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(("labels", "absent", "loss"), [([1, 1], "different", 2), ([1, 2], "same", 0)])
def test_a_kind_of_pair_that_is_absent_costs_nothing_and_has_no_mean(labels, absent, loss):
    net = build(WATCHED, x=[[0], [2]], labels=labels)
    value, diff = step(net, "x")
    assert value == loss and diff.ravel().tolist() == [-loss, loss] and np.isnan(net.blobs[absent].data)


def test_a_duplicate_row_counts_like_one_that_nearly_is():
    losses = [step(build(WATCHED, x=[[0], [gap], [3]], labels=[1, 1, 1]))[0] for gap in (0, 1e-6)]
    assert losses == pytest.approx([3, 3], rel=1e-5)


def test_memory_is_a_few_bytes_a_pair():
    net = build(WATCHED, x=np.eye(2), labels=[0, 1])
    step(net)
    nets.feed(net, x=features(np.random.default_rng(0), 2048, (64,)), labels=np.arange(2048) // 4)
    tracemalloc.start()
    for _ in range(2):
        step(net)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4 < peak / 2048**2 < 8
