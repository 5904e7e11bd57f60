import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import support
import support_layers as nets
from caffe_siamese_tools.system.devices import on_device
from caffe_siamese_tools.system.pycaffe import caffe
from support_layers import assert_close, build, features, layer, native_loss, pair_loss, step


def random_pairs(seed, count, shape):
    rng = np.random.default_rng(seed)
    return {"a": features(rng, count, shape), "b": features(rng, count, shape), "sim": rng.permutation(count) % 2}


@pytest.mark.parametrize(
    ("b", "sim", "options", "wanted"),
    [
        (0.6, 0, {}, 0.08),
        (0.6, 0, {"legacy_version": True}, 0.32),
        (0.6, 0, {"linear": True}, 0.2),
        (0.6, 1, {}, 0.18),
        (0.6, 1, {"positive_margin": 0.2}, 0.08),
        (0.6, 0, {"margin": 0}, 0),
        (0, 0, {}, 0.5),
    ],
)
def test_values_worked_on_paper(b, sim, options, wanted):
    assert step(build(pair_loss(options), a=[[0]], b=[[b]], sim=[sim]))[0] == pytest.approx(wanted)


def test_loss_weight_scales_the_gradient():
    _, a, b = step(build(pair_loss(more="loss_weight: 0.3"), a=[[0]], b=[[0.6]], sim=[1]), "a", "b")
    assert (a.item(), b.item()) == pytest.approx((-0.18, 0.18))


@pytest.mark.parametrize("margin", [0, 1])
@pytest.mark.parametrize("form", nets.FORMS)
def test_coinciding_pairs_get_a_zero_gradient(form, margin):
    net = build(pair_loss({**form, "margin": margin}), a=np.ones((2, 3)), b=np.ones((2, 3)), sim=[0, 1])
    loss, *gradients = step(net, "a", "b", "sim")
    assert loss == margin / 4 and not any(gradient.any() for gradient in gradients)


@given(
    nets.SEEDS,
    st.integers(1, 70),
    st.integers(1, 200),
    st.fixed_dictionaries({"margin": st.sampled_from([0, 0.5, 1, 1.25, 30]), "legacy_version": st.booleans()}),
    st.sampled_from([1, 0.3, -2]),
    st.sampled_from([1, 1e-4]),
)
@example(0, 16, 8, {"margin": 1}, 1, 1e-4)  # where the 1e-4 in the divisor halves the gradient
@example(0, 1031, 1024, {"margin": 1.25}, 0.3, 1)  # large enough for threads
def test_equals_the_native_layer(seed, count, width, options, weight, scale):
    inputs = random_pairs(seed, count, (width,))
    inputs.update(a=inputs["a"] * scale, b=inputs["b"] * scale)

    def results(loss):
        return step(build(loss(options, f"loss_weight: {weight}"), **inputs), "a", "b")

    # With legacy_version, Caffe's own gradient is right only on the CPU.
    device = None if options.get("legacy_version") else support.GPU
    found, wanted = results(pair_loss), on_device(device, lambda: results(native_loss))
    for pair in zip(found, wanted):
        assert_close(*pair, share=1e-4 if count < 4 else 2e-5)  # a lone pair near its margin cancels digits


@pytest.mark.parametrize("down", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("iter_size", [1, 3])
def test_a_solver_learns_the_same_weights_as_with_the_native_layer(tmp_path, down, iter_size):
    inputs = dict(zip(("left", "right", "sim"), random_pairs(0, 12, (5,)).values()))
    product = 'inner_product_param { num_output: 4 weight_filler { type: "xavier" } }'
    trunk = nets.input_layer(**inputs) + layer("InnerProduct", "left", "a", product)
    trunk += layer("InnerProduct", "right", "b", product)
    more = "loss_weight: 0.3 " + " ".join(f"propagate_down: {str(flag).lower()}" for flag in (*down, False))
    moves = []
    for loss in pair_loss, native_loss:
        solver = caffe.get_solver(nets.solver_file(tmp_path, trunk + loss({}, more), f"iter_size: {iter_size}"))
        net = nets.feed(solver.net, **inputs)
        before = np.array([net.params[name][0].data for name in "ab"])
        solver.step(20)
        moves.append([net.params[name][0].data for name in "ab"] - before)
    assert tuple(moves[0].any(axis=(1, 2))) == down
    assert_close(*moves, share=1e-4)


@pytest.mark.parametrize("form", nets.FORMS)
def test_against_a_plain_loop_and_finite_differences(form):
    a, b, sim = random_pairs(1, 12, (2, 2)).values()

    def plain(a, b):
        return sum(nets.cost(*pair, **form) for pair in zip(a, b, sim)) / 24

    loss, a_diff, b_diff = step(build(pair_loss(form, "loss_weight: 2"), a=a, b=b, sim=sim), "a", "b")
    assert loss == pytest.approx(plain(a, b), rel=1e-5) and a_diff[sim == 0].any() and a_diff[sim == 1].any()
    assert_close(a_diff, 2 * nets.finite_differences(lambda a: plain(a, b), a), share=5e-4)  # native's 1e-4
    assert_close(b_diff, 2 * nets.finite_differences(lambda b: plain(a, b), b), share=5e-4)


@given(nets.SEEDS, st.lists(st.tuples(st.integers(1, 40), nets.ROW_SHAPES), min_size=2, max_size=3))
def test_shapes_may_change_between_forwards_and_any_rank_is_flattened(seed, batches):
    net = build(pair_loss(), **random_pairs(seed, 3, (2,)))
    for count, shape in batches:
        a, b, sim = random_pairs(seed, count, shape).values()
        loss, diff = step(nets.feed(net, a=a, b=b.reshape(count, -1), sim=sim.reshape(-1, 1, 1, 1)), "a")
        wanted = step(build(native_loss({}), a=a.reshape(count, -1), b=b.reshape(count, -1), sim=sim), "a")
        assert loss == pytest.approx(wanted[0], rel=1e-4)
        assert_close(diff, wanted[1].reshape(a.shape), share=1e-4)


def test_two_labels_stand_in_for_sim():
    a, b, _ = random_pairs(0, 4, (3,)).values()
    labels = {"p": [5, 2, 2**24 - 1, -3], "q": [[5], [9], [2**24 - 2], [-3]]}
    *found, p_diff, q_diff = step(build(pair_loss(bottoms="a b p q"), a=a, b=b, **labels), "a", "p", "q")
    for pair in zip(found, step(build(native_loss({}), a=a, b=b, sim=[1, 0, 0, 1]), "a")):
        assert_close(*pair)
    assert not p_diff.any() and not q_diff.any()
