import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import support_layers as nets
from support_layers import assert_close, build, step

PAIRS = nets.ours("Identity2Verify", "x labels", "a b sim")


@pytest.mark.parametrize(
    ("labels", "sim"),
    [([5, 5, 2, 9], [1, 0]), ([1, 1.9, 1, 2], [1, 0]), ([[-1], [0], [2**24 - 1], [2**24 - 1]], [[0], [1]])],
)
def test_sim(labels, sim):
    assert build(PAIRS, x=np.ones((4, 2)), labels=labels).forward()["sim"].tolist() == sim


@given(nets.SEEDS, st.integers(1, 20), nets.ROW_SHAPES, st.integers(0, 3))
@example(0, 515, (1031,), 0)  # large enough for threads
def test_rows_are_dealt_out_and_diffs_interleaved_at_any_batch_size(seed, pairs, shape, label_axes):
    rng, net = np.random.default_rng(seed), build(PAIRS, x=np.ones((6, 2)), labels=np.ones(6))
    net.forward()
    x, diff = (nets.features(rng, 2 * pairs, shape) for _ in range(2))
    labels = rng.integers(3, size=(2 * pairs,) + (1,) * label_axes)
    tops = nets.feed(net, x=x, labels=labels).forward()
    for name, wanted in {"a": x[::2], "b": x[1::2], "sim": labels[::2] == labels[1::2]}.items():
        assert np.array_equal(tops[name], wanted)
    net.blobs["labels"].diff[...] = 1
    diffs = net.backward(a=diff[::2], b=diff[1::2], sim=tops["sim"])
    assert np.array_equal(diffs["x"], diff) and not diffs["labels"].any()


@pytest.mark.parametrize("loss", [nets.pair_loss, nets.native_loss])
def test_in_front_of_either_loss(loss):
    x, labels = nets.features(np.random.default_rng(0), 8, (3,)), np.array([5, 5, 2, 9, 1, 1, 0, 1])

    def plain(x):
        return sum(nets.cost(*pair, margin=2) for pair in zip(x[::2], x[1::2], [1, 0, 1, 0])) / 8

    value, diff = step(build(PAIRS + loss({"margin": 2}), x=x, labels=labels), "x")
    assert value == pytest.approx(plain(x), rel=1e-5)
    assert_close(diff, nets.finite_differences(plain, x), share=5e-4)
