"""Each of Caffe's layers as ONNX, against Caffe."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from caffe_siamese.errors import InputError
from support_export import check_export, one_layer


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, "") for kind in ["AbsVal", "BatchNorm", "Dropout", "Flatten", "PReLU", "Scale", "Sigmoid", "Softmax"]),
        ("Concat", 'bottom: "y" concat_param { axis: -1 }'),
        ("Convolution", "convolution_param { num_output: 6 group: 3 kernel_size: 3 dilation: 2 bias_term: false }"),
        ("Convolution", "convolution_param { num_output: 2 kernel_h: 1 kernel_w: 3 pad_w: 1 stride: [2, 3] }"),
        ("ELU", "elu_param { alpha: 0.5 }"),
        ("Eltwise", 'bottom: "y" eltwise_param { coeff: [2, -1] }'),
        ("Eltwise", 'bottom: "y" eltwise_param { operation: MAX }'),
        ("Eltwise", 'bottom: "y" eltwise_param { operation: PROD }'),
        ("InnerProduct", "inner_product_param { num_output: 4 transpose: true bias_term: false }"),
        ("LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 }"),
        ("PReLU", "prelu_param { channel_shared: true }"),
        ("Pooling", "pooling_param { pool: AVE global_pooling: true }"),
        ("Pooling", "pooling_param { kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 1 }"),
        ("Power", "power_param { power: 2 scale: 0.5 shift: 1 }"),
        ("ReLU", "relu_param { negative_slope: 0.1 }"),
        ("Reshape", "reshape_param { shape { dim: [0, 5, -1] } }"),
        ("Scale", "scale_param { bias_term: true }"),
    ],
)
def test_layers(kind, settings, scratch, onnxruntime):
    check_export(one_layer(kind, settings, scratch), onnxruntime)


@pytest.mark.parametrize("pool", ["MAX", "AVE"])
@given(kernel=st.integers(1, 5), stride=st.integers(1, 4), pad=st.integers(0, 2))
def test_pooling_rounds_up_as_in_caffe(pool, scratch, onnxruntime, kernel, stride, pad):
    assume(pad < kernel >= stride)
    settings = f"pooling_param {{ pool: {pool} kernel_size: {kernel} stride: {stride} pad: {pad} }}"
    check_export(one_layer("Pooling", settings, scratch), onnxruntime)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("BNLL", ""),
        ("LRN", "lrn_param { norm_region: WITHIN_CHANNEL }"),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 }"),
        ("Scale", 'bottom: "y" scale_param { axis: 0 }'),
        ("Softmax", "softmax_param { axis: 0 }"),
    ],
)
def test_other_layers_are_refused_by_name(kind, settings, scratch, onnxruntime):
    with pytest.raises(InputError, match=rf"cannot export the layer 'it' \({kind}"):
        check_export(one_layer(kind, settings, scratch), onnxruntime)
