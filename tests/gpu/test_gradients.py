"""The layers that our GPU build changes, against Caffe's CPU layers: outputs, gradients and statistics."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import support
from caffe_siamese_tools.system.pycaffe import caffe
from support_gpu import assert_as_on_the_cpu, needs_gpu, results_on
from support_nets import fc, layer
from support_stand_ins import convolution

pytestmark = needs_gpu
PHASES = st.sampled_from([caffe.TRAIN, caffe.TEST])
SIDES = st.integers(1, 14)
SHAPES = st.lists(st.integers(1, 12), max_size=3).flatmap(
    lambda sides: st.tuples(st.integers(4, 9), st.sampled_from([1, 3, 33]), *map(st.just, sides))
)
LARGE = 9, 5, 61, 67  # several blocks share a channel
COPY = layer("Power", "out", "data")  # for a layer to work on in place


def pairs(least, most):
    return st.tuples(*[st.integers(least, most)] * 2)


def flag(value):
    return str(value).lower()


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 5), st.sampled_from([1, 3, 16]), SIDES, SIDES),
    st.sampled_from([1, 2, 17]),
    st.sampled_from([1, 4, 16]),
    st.tuples(pairs(1, 5), pairs(1, 3), pairs(0, 2), pairs(1, 2)),
    st.booleans(),
    PHASES,
)
def test_convolution(shape, groups, outputs, window, bias, phase):
    kernel, _, pad, dilation = np.array(window)
    assume((dilation * (kernel - 1) < shape[2:] + 2 * pad).all())
    fields = [f"{name}: {list(pair)}" for name, pair in zip(("kernel_size", "stride", "pad", "dilation"), window)]
    layers = convolution("out", "data", groups * outputs, f"{' '.join(fields)} group: {groups} bias_term: {flag(bias)}")
    assert_as_on_the_cpu(layers, (shape[0], groups * shape[1], *shape[2:]), phase)


WIDE = convolution("out", "data", 64, "kernel_size: 3 pad: 1"), (8, 64, 28, 28)
SHARED = 'param { name: "w" } param { name: "b" }'
CONVOLUTIONS = {
    "the first of ResNet-50": (convolution("out", "data", 64, "kernel_size: 7 stride: 2 pad: 3"), (4, 3, 224, 224)),
    "wide": WIDE,
    "pointwise": (convolution("out", "data", 512, "kernel_size: 1 stride: 2"), (8, 256, 14, 14)),
    "depthwise": (convolution("out", "data", 128, "kernel_size: 3 pad: 1 group: 128 engine: CAFFE"), (8, 128, 28, 28)),
    "global depthwise": (convolution("out", "data", 512, "kernel_size: 7 group: 512"), (8, 512, 7, 7)),
    "Caffe's engine": (convolution("out", "data", 4, "kernel_size: 3 engine: CAFFE"), (2, 3, 8, 8)),
    "a map smaller than the kernel": (convolution("out", "data", 4, "kernel_size: 3 stride: 2"), (2, 3, 2, 5)),
    "three-dimensional": (convolution("out", "data", 4, "kernel_size: 2"), (2, 3, 4, 5, 6)),
    "on axis 2": (convolution("out", "data", 4, "kernel_size: 2 axis: 2"), (2, 3, 4, 5, 6)),
    "shared filters": (
        convolution("x", "data", 3, more=SHARED) + convolution("out", "x", 3, more=SHARED),
        (4, 3, 6, 6),
    ),
    "two bottoms": (
        layer("TanH", "bent", "data")
        + convolution("both", "data bent", 4, top="x y")
        + layer("Eltwise", "out", "x y", more="eltwise_param { operation: PROD }"),
        (2, 3, 5, 6),
    ),
}


@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=list(CONVOLUTIONS))
def test_convolutions_of_real_nets_and_of_rare_kinds(case):
    assert_as_on_the_cpu(*case, caffe.TRAIN)


@example(LARGE, True, False, caffe.TRAIN, 20)
@example((64, 2500), False, False, caffe.TRAIN, 0)
@given(SHAPES, st.booleans(), st.booleans(), PHASES, st.sampled_from([0, 3]))
def test_batch_norm(shape, in_place, frozen, phase, offset):
    """The TanH after it overwrites its top."""
    more = f"batch_norm_param {{ moving_average_fraction: 0.8 eps: 0.01 {'use_global_stats: true' * frozen} }}"
    layers = COPY * in_place + layer("BatchNorm", "norm", "out" if in_place else "data", "out", more)
    assert_as_on_the_cpu(layers + layer("TanH", "bend", "out", "out"), shape, phase, offset=offset, share=2e-4)


@example(LARGE, True, True, "")
@given(SHAPES, st.booleans(), st.booleans(), st.sampled_from(["", "num_axes: 0", "num_axes: -1", "axis: -1"]))
def test_scale(shape, in_place, bias, axes):
    more = f"scale_param {{ bias_term: {flag(bias)} {axes} filler {{ type: 'gaussian' }} }}"
    layers = COPY * in_place + layer("Scale", "scale", "out" if in_place else "data", "out", more)
    assert_as_on_the_cpu(layers, shape, caffe.TRAIN)


@pytest.mark.parametrize("transpose", [False, True])
def test_an_inner_product_of_a_single_row(transpose):
    settings = f"transpose: {flag(transpose)} weight_filler {{ type: 'gaussian' }}"
    assert_as_on_the_cpu(fc("out", "data", inner=settings), (1, 7), caffe.TEST)


def block(number, bottom, outputs, settings):
    name = f"conv{number}"
    return (
        convolution(name, bottom, outputs, f"{settings} bias_term: false")
        + layer("BatchNorm", f"norm{number}", name, name)
        + layer("Scale", f"scale{number}", name, name, "scale_param { bias_term: true }")
        + layer("TanH", f"bend{number}", name, name)  # the kink of a ReLU would turn rounding into a real difference
    )


RESIDUAL = (
    block(1, "data", 32, "kernel_size: 3 stride: 2 pad: 1")
    + block(2, "conv1", 64, "kernel_size: 1")
    + block(3, "conv2", 64, "kernel_size: 3 pad: 1 group: 64")
    + block(4, "conv3", 32, "kernel_size: 1")
    + layer("Eltwise", "out", "conv1 conv4"),
    (16, 3, 40, 36),
    caffe.TRAIN,
)


def test_a_residual_block():
    assert_as_on_the_cpu(*RESIDUAL, share=5e-4)


def test_a_pass_can_be_repeated_exactly():
    first, second = (results_on(support.GPU, *RESIDUAL) for _ in range(2))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_only_training_rounds_to_tf32():
    """In a process with the default that users have."""
    code = f"""import json, support_gpu
print(json.dumps([max(support_gpu.errors_on({support.GPU}, *{WIDE!r}, phase).values()) for phase in (0, 1)]))"""
    done = support.run("env", "-u", "NVIDIA_TF32_OVERRIDE", sys.executable, "-c", code, cwd=support.ROOT / "tests")
    training, inference = json.loads(done.stdout)
    assert training < 2e-3 and inference < 2e-5


def test_a_grouped_convolution_uses_cudnn_where_the_build_has_it():
    if "libcudnn.so" not in Path("/proc/self/maps").read_text():
        pytest.skip("this Caffe has no cuDNN")
    code = f"""import support_gpu; support_gpu.results_on({support.GPU}, *{CONVOLUTIONS["depthwise"]!r}, 0)"""
    logged = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": "stdout"}
    done = support.run(sys.executable, "-c", code, cwd=support.ROOT / "tests", env=logged)
    assert "cudnnConvolutionBackwardFilter" in done.stdout
