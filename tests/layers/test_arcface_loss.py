import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import support_layers as nets
from caffe_siamese.errors import InputError
from caffe_siamese_tools.system.pycaffe import caffe
from support_layers import arcface_loss, assert_close, build, features, step

MARGINS = [
    {},
    {"angular_margin": 0, "cosine_margin": 0.35, "scale": 30},
    {"angular_margin": 0.3, "cosine_margin": 0.2, "scale": 4},
]


def plain(x, labels, centres, scale=64, angular_margin=0.5, cosine_margin=0):
    """A row whose label has no centre is one itself."""
    rows, costs = [row.ravel().astype(float) / np.linalg.norm(row.astype(float)) for row in x], []
    units = {label: centre / np.linalg.norm(centre) for label, centre in enumerate(centres.astype(float))}
    units.update({f"row {i}": rows[i] for i in range(len(x)) if labels[i] >= len(centres)})
    for i, row in enumerate(rows):
        own = labels[i] if labels[i] < len(centres) else f"row {i}"
        angle = math.acos(np.clip(row @ units[own], -1, 1)) if own == labels[i] else 0
        cosine = math.cos(angle + angular_margin)
        if angle + angular_margin > math.pi:
            cosine = math.cos(angle) - angular_margin * math.sin(angular_margin)
        logits = {key: scale * (cosine - cosine_margin if key == own else row @ unit) for key, unit in units.items()}
        costs.append(logsumexp(list(logits.values())) - logits[own])
    return np.mean(costs)


@pytest.mark.parametrize("margins", MARGINS)
@pytest.mark.parametrize("labels", [[0, 0, 1, 3, 2, 1], [0, 4, 1, 9, 2, 9]], ids=["identities", "strangers"])
def test_against_a_plain_loop_and_finite_differences(margins, labels):
    rng = np.random.default_rng(0)
    x, centres = features(rng, 6, (2, 3)), 3 * features(rng, 4, (6,))
    x[0] = 0.02 * x[0] - centres[0].reshape(2, 3)  # so far from its centre that the angle would pass π
    x[3] = x[2] + 0.3 * x[3]  # as a forgery lies
    options = {**margins, "strangers": max(labels) > 3}
    net = build(arcface_loss(options, "loss_weight: 0.3"), x=x, labels=np.array(labels)[:, None])
    (blob,) = net.params["loss"]
    blob.data[...], blob.diff[...] = centres, 1
    loss, diff, labels_diff = step(net, "x", "labels")
    assert loss == pytest.approx(plain(x, labels, centres, **margins), rel=1e-5) and not labels_diff.any()
    assert_close(diff, 0.3 * nets.finite_differences(lambda x: plain(x, labels, centres, **margins), x), share=1e-4)
    by_centres = nets.finite_differences(lambda centres: plain(x, labels, centres, **margins), centres)
    assert_close(blob.diff - 1, 0.3 * by_centres, share=1e-4)  # added to what was there


@given(nets.SEEDS, st.integers(1, 30), st.integers(2, 70), st.integers(2, 90))
def test_without_margins_it_is_caffes_softmax_over_cosines(seed, count, width, identities):
    rng = np.random.default_rng(seed)
    x, labels = features(rng, count, (width,)), rng.integers(identities, size=count)
    net = build(arcface_loss({"identities": identities, "scale": 8, "angular_margin": 0}), x=x[:1], labels=[0])
    step(net)
    centres = net.params["loss"][0].data
    native = (
        nets.ours("L2Normalize", "x", "unit")
        + nets.layer("InnerProduct", "unit", "scores", f"inner_product_param {{ num_output: {identities} }}")
        + nets.layer("SoftmaxWithLoss", "scores labels", "loss", "propagate_down: [true, false]")
    )
    oracle = build(nets.layer("Bias", "raw", "x") + native, force=False, raw=x, labels=labels)
    oracle.params["scores"][0].data[...] = 8 * centres / np.linalg.norm(centres, axis=1, keepdims=True)
    for found, wanted in zip(step(nets.feed(net, x=x, labels=labels), "x"), step(oracle, "x")):
        np.testing.assert_allclose(found, wanted, atol=1e-5 + 1e-4 * np.abs(wanted).max())


def test_rows_on_their_centre_opposite_it_or_at_zero_give_finite_results():
    net = build(arcface_loss(), x=np.zeros((3, 5)), labels=[0, 1, 2])
    centres = net.params["loss"][0]
    nets.feed(net, x=centres.data[:3] * [[1], [-1], [0]])
    centres.data[3] = 0
    loss, diff = step(net, "x")
    assert np.isfinite([loss, *diff.ravel(), *centres.diff.ravel()]).all() and not diff[2].any()


def test_fresh_centres_follow_the_seed():
    first, again, other = (build(arcface_loss({"seed": seed}), x=np.eye(2), labels=[0, 1]) for seed in (1, 1, 2))
    first, again, other = (net.params["loss"][0].data.copy() for net in (first, again, other))
    assert first.shape == (4, 2) and (first == again).all() and (first != other).all()


def test_imprinted_centres_start_at_the_first_rows_of_their_identity():
    net = build(
        arcface_loss({"imprint": True, "strangers": True}), x=[[2, 0], [0, 1], [0, -3], [1, 1]], labels=[0, 0, 2, 4]
    )
    step(net)
    nets.feed(net, labels=[1, 0, 2, 2]).forward()
    centres = net.params["loss"][0]
    assert_close(centres.data, np.array([[0.5**0.5, 0.5**0.5], [1, 0], [0, -1], [0, 0]]))
    assert not centres.diff[[1, 3]].any()


def test_features_of_another_length_are_refused():
    net = build(arcface_loss(), x=np.eye(2), labels=[0, 1])
    with pytest.raises(InputError, match=r"found centres of shape \(4, 2\).*want \(4, 3\)"):
        nets.feed(net, x=np.eye(2, 3)).forward()


def test_a_solver_learns_the_centres_and_its_snapshot_keeps_them(tmp_path):
    text = nets.input_layer(x=np.eye(4), labels=range(4)) + arcface_loss({"scale": 8})
    solver = caffe.get_solver(
        nets.solver_file(tmp_path, text, f'type: "Adam" momentum: 0.9 snapshot_prefix: "{tmp_path}/s"')
    )
    nets.feed(solver.net, x=np.eye(4), labels=range(4))
    solver.step(30)
    solver.snapshot()
    loaded = caffe.Net(str(tmp_path / "net.prototxt"), caffe.TEST)
    loaded.copy_from(str(tmp_path / "s_iter_30.caffemodel"))
    assert loaded.params["loss"][0].data.argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_memory_is_one_float_for_each_row_and_centre():
    net = build(arcface_loss({"identities": 10_000}), x=np.ones((256, 16)), labels=range(256))
    step(net)
    tracemalloc.start()
    for _ in range(2):
        step(net)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4 < peak / 256 / 10_000 < 5
