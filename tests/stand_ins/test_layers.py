"""Each stand-in against Caffe's own layer, on random shapes."""

import os
import sys

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import support
from caffe_siamese.errors import InputError
from caffe_siamese.maths.maps.convolution import method_for
from caffe_siamese.maths.maps.windows import Windows
from caffe_siamese.maths.maps.winograd import WinogradConvolution
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.stand_ins import with_stand_ins
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text
from support_nets import inputs, layer
from support_stand_ins import assert_stands_in, convolution, parsed

CHANNELS = st.sampled_from([1, 2, 3, 15, 16, 17, 32, 33, 70])  # on both sides of a vector's length
SIDES = st.integers(1, 11)
PAIRS = st.tuples(*[st.integers(1, 4)] * 2)
PADS = st.tuples(*[st.integers(0, 2)] * 2)


def window(kernel, stride, pad):
    return " ".join(
        f"{name}_{axis}: {size}"
        for name, pair in [("kernel", kernel), ("stride", stride), ("pad", pad)]
        for axis, size in zip("hw", pair)
    )


@settings(max_examples=60)
@example(2, 3, 2, 2, 4, (3, 3), (2, 2), (0, 0), True)  # a map smaller than the kernel
@given(st.integers(1, 3), CHANNELS, SIDES, SIDES, CHANNELS, PAIRS, PAIRS, PADS, st.booleans())
def test_convolution(images, channels, height, width, outputs, kernel, stride, pad, bias):
    assume(kernel[0] - stride[0] < height + 2 * pad[0] and kernel[1] - stride[1] < width + 2 * pad[1])
    layers = convolution("out", "data", outputs, f"{window(kernel, stride, pad)} bias_term: {str(bias).lower()}")
    assert assert_stands_in(layers, (images, channels, height, width)) == [
        "ChannelsLast",
        "Convolution",
        "ChannelsFirst",
    ]


@given(
    st.sampled_from([9, 33, 60]),
    st.sampled_from([16, 33, 300]),
    st.integers(7, 12),
    st.integers(7, 9),
    st.sampled_from([16, 40]),
    PADS,
)
def test_winograds_convolution(images, channels, height, width, outputs, pad):
    assume(images * channels < 3000)
    assume(
        isinstance(
            method_for((images, height, width, channels), outputs, Windows((3, 3), (1, 1), pad), False),
            WinogradConvolution,
        )
    )
    assert assert_stands_in(
        convolution("out", "data", outputs, window((3, 3), (1, 1), pad)), (images, channels, height, width)
    )


def test_winograds_convolution_in_several_chunks():
    assert isinstance(method_for((13, 27, 27, 16), 16, Windows((3, 3), (1, 1), (1, 1)), False), WinogradConvolution)
    assert assert_stands_in(convolution("out", "data", 16, "kernel_size: 3 pad: 1"), (13, 16, 27, 27))


@given(st.integers(1, 3), CHANNELS, SIDES, SIDES, PAIRS, PAIRS, PADS)
def test_depthwise_convolution(images, channels, height, width, kernel, stride, pad):
    assume(kernel[0] - stride[0] < height + 2 * pad[0] and kernel[1] - stride[1] < width + 2 * pad[1])
    layers = convolution("x", "data", channels) + convolution(
        "out", "x", channels, f"{window(kernel, stride, pad)} group: {channels}"
    )
    assert assert_stands_in(layers, (images, 2, height, width)).count("Convolution") == 2


@settings(max_examples=60)
@given(CHANNELS, SIDES, SIDES, st.integers(1, 4), st.integers(1, 4), st.integers(0, 2))
def test_max_pooling_even_of_ties(channels, height, width, kernel, stride, pad):
    assume(pad < kernel <= min(height, width) and stride <= kernel)
    pooling = layer(
        "Pooling", "out", "x", more=f"pooling_param {{ kernel_size: {kernel} stride: {stride} pad: {pad} }}"
    )

    def few_values(size):
        return np.random.default_rng(0).integers(2, size=size)

    layers = convolution("x", "data", channels, "kernel_size: 1 bias_term: false") + pooling
    assert "MaxPooling" in assert_stands_in(layers, (2, 1, height, width), pixels=few_values)


NORMS = [
    None,
    "",
    "batch_norm_param { use_global_stats: true eps: 0.01 }",
    "batch_norm_param { use_global_stats: false moving_average_fraction: 0.5 }",
]
SCALES = [
    None,
    "",
    "scale_param { bias_term: true }",
    'param { lr_mult: 0 } scale_param { bias_term: true filler { type: "gaussian" } }',
]
RECTIFIERS = [
    None,
    ("ReLU", ""),
    ("ReLU", "relu_param { negative_slope: 0.1 }"),
    ("PReLU", ""),
    ("PReLU", "prelu_param { channel_shared: true }"),
    ("PReLU", "param { lr_mult: 0 }"),
]


@settings(max_examples=100)
@given(
    CHANNELS,
    st.integers(2, 14),
    st.sampled_from(NORMS),
    st.sampled_from(SCALES),
    st.sampled_from(RECTIFIERS),
    st.lists(st.booleans(), min_size=3, max_size=3),
    st.sampled_from([caffe.TRAIN, caffe.TEST]),
)
def test_batch_norm_scale_and_rectifiers(channels, side, norm, scale, rectifier, in_place, phase):
    layers, top = convolution("x", "data", channels), "x"
    for number, (kind, more) in enumerate([("BatchNorm", norm), ("Scale", scale), rectifier or ("", None)]):
        if more is not None:
            bottom, top = top, top if in_place[number] else f"top{number}"
            layers += layer(kind, f"layer{number}", bottom, top, more)
    used = assert_stands_in(layers + layer("Power", "out", top), (2, 3, side, side), phase, share=1e-3)
    assert used.count("Activation") == int((norm, scale, rectifier) != (None, None, None))


def test_batch_norm_far_from_zero():
    layers = convolution("x", "data", 5, more="param { lr_mult: 0 } " * 2) + layer("BatchNorm", "out", "x")
    assert assert_stands_in(
        layers, (4, 1, 20, 20), share=5e-3, pixels=lambda size: np.random.default_rng(0).normal(300, 1, size)
    )


@pytest.mark.parametrize("frozen", ["param { lr_mult: 0 }", "param {} param { lr_mult: 0 }"])
@pytest.mark.parametrize("settings", ["kernel_size: 1", "kernel_size: 3 pad: 1", "kernel_size: 3 group: 16"])
def test_a_frozen_parameter_gets_no_gradient(frozen, settings):
    assert assert_stands_in(convolution("x", "data", 16) + convolution("out", "x", 16, settings, frozen), (8, 3, 8, 8))


def test_a_bottom_that_does_not_fit_is_refused():
    net = load_net_text(
        to_text(with_stand_ins(parsed(inputs(data=(1, 3, 4, 4)) + convolution("out", "data", 2, "kernel_size: 3")))),
        caffe.TEST,
    )
    for shape, cause in [((1, 4, 4, 4), "wanted N x height x width x 3"), ((1, 3, 2, 4), "too small for a kernel")]:
        net.blobs["data"].reshape(*shape)
        with pytest.raises(InputError, match=f"layer 'out': .*{cause}"):
            net.forward()


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other processors have only the one length of vector")
def test_the_kernels_of_a_processor_without_avx_512(tmp_path):
    features = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2", "NUMBA_CACHE_DIR": str(tmp_path)}
    chosen = "test_convolution or several_chunks or depthwise or ties or far_from_zero"
    done = support.run(
        sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen, env=features
    )
    assert "5 passed" in done.stdout
