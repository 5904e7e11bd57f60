import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

import support_layers as nets
from support_layers import assert_close, build

UNIT = nets.ours("L2Normalize", "x", "unit")


@given(nets.SEEDS, st.integers(1, 20), nets.ROW_SHAPES, st.sampled_from([1, 1e-7, 1e30]))
def test_equals_scikit_learn_at_any_shape_and_scale(seed, count, shape, scale):
    x = nets.features(np.random.default_rng(seed), count, shape) * np.float32(scale)
    unit = nets.feed(build(UNIT, x=np.ones((3, 2))), x=x).forward()["unit"]
    assert_close(unit, normalize(x.reshape(count, -1).astype(float)).reshape(x.shape), share=1e-6)


def test_gradient_equals_finite_differences():
    x, above = np.random.default_rng(0).normal(size=(2, 5, 2, 3)).astype(np.float32)
    net = build(UNIT, x=x)
    net.forward()
    net.blobs["x"].diff[...] = 123
    wanted = nets.finite_differences(lambda x: np.vdot(normalize(x.reshape(5, -1)), above), x)
    assert_close(net.backward(unit=above)["x"], wanted)


def test_a_zero_row_stays_zero_and_gets_no_gradient():
    net = build(UNIT, x=[[0, 0], [1e-40, 0], [3, 4]])
    assert_close(net.forward()["unit"], [[0, 0], [0, 0], [0.6, 0.8]])
    assert_close(net.backward(unit=np.ones((3, 2)))["x"], [[0, 0], [0, 0], [0.032, -0.024]])
