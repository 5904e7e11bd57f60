"""Each of Caffe's layers as ONNX, against Caffe."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import support
from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text, pb
from support_export import CASES, SHAPE, check_export, deploy_of, forward, it, model_of, random_images
from support_nets import layer

SIDES = st.integers(5, 12)
AXES = st.sampled_from([1, 2, 3, -1, -2, -3])


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


def translated(layers, shape=SHAPE):
    """Without running the net, which Caffe cannot do for every one of these."""
    from caffe_siamese_tools.model.onnx_graph import translate

    text = deploy_of(layers, shape)
    return translate(parse(text, pb.NetParameter(), "net"), load_net_text(text, caffe.TEST), "out", False)


@pytest.mark.parametrize("case", CASES)
def test_layers(case, scratch, onnxruntime):
    check_export(model_of(CASES[case], scratch), onnxruntime)


def test_every_operator_is_tested_and_documented(onnxruntime):
    from caffe_siamese_tools.model.onnx_operators import OPERATORS

    assert {case.split()[0] for case in CASES} == set(OPERATORS)
    page = (support.ROOT / "docs/onnx-layers.md").read_text(encoding="utf-8")
    table = page.split("\n## ")[1]
    listed = {kind for row in re.findall(r"^\| (.*?) \|", table, re.MULTILINE)[1:] for kind in row.split(", ")}
    assert listed == set(OPERATORS)


@pytest.mark.parametrize("pool", ["MAX", "AVE"])
@settings(max_examples=100)
@given(kernel=pairs(1, 5), stride=pairs(1, 4), pad=pairs(0, 2), height=SIDES, width=SIDES, floor=st.booleans())
def test_pooling_has_caffes_windows(pool, scratch, onnxruntime, kernel, stride, pad, height, width, floor):
    pad = [min(size, limit - 1) for size, limit in zip(pad, kernel)]
    numbers = "kernel_h: {} kernel_w: {} stride_h: {} stride_w: {} pad_h: {} pad_w: {}".format(*kernel, *stride, *pad)
    if floor and hasattr(pb.PoolingParameter, "FLOOR"):
        numbers += " round_mode: FLOOR"
    model = model_of(it("Pooling", f"pooling_param {{ pool: {pool} {numbers} }}"), scratch, (3, height, width))
    if np.isnan(forward(model, random_images(model, 1))).any():
        with pytest.raises(InputError, match="for which Caffe gives NaN"):
            check_export(model, onnxruntime)
    else:
        check_export(model, onnxruntime)


def test_stochastic_pooling_weights_each_value_by_itself(onnxruntime):
    """Caffe runs it on a GPU only, so a loop stands in."""
    model = translated(it("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 3 stride: 2 }"), (1, 6, 6))
    image = np.random.default_rng(0).uniform(size=(6, 6)).astype(np.float32)
    image[:3, :3] = 0
    windows = [image[top : top + 3, left : left + 3] for top in (0, 2, 4) for left in (0, 2, 4)]
    expected = [(window**2).sum() / window.sum() if window.any() else 0 for window in windows]
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"data": image[None, None]})[0], [expected], rtol=1e-5)


@given(
    pool=st.sampled_from(["MAX", "AVE"]), levels=st.integers(1, 3), height=st.integers(6, 15), width=st.integers(6, 15)
)
def test_spatial_pyramids(scratch, onnxruntime, pool, levels, height, width):
    pyramid = it("SPP", f"spp_param {{ pool: {pool} pyramid_height: {levels} }}")
    check_export(model_of(pyramid, scratch, (3, height, width)), onnxruntime)


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution", "Im2col"])
@given(kernel=pairs(1, 3), stride=pairs(1, 3), pad=pairs(0, 2), dilation=pairs(1, 2), group=st.sampled_from([1, 3]))
def test_convolutions(kind, scratch, onnxruntime, kernel, stride, pad, dilation, group):
    numbers = f"kernel_size: {kernel} stride: {stride} pad: {pad} dilation: {dilation} group: {group}"
    check_export(
        model_of(it(kind, f"convolution_param {{ num_output: 6 {numbers} }}"), scratch, (3, 7, 8)), onnxruntime
    )


@pytest.mark.parametrize("kind", ["Scale", "Bias"])
@given(axis=AXES, count=st.integers(-1, 3))
def test_weights_on_any_axes(kind, scratch, onnxruntime, axis, count):
    assume(axis % 4 + count <= 4)
    more = "bias_term: true" if kind == "Scale" else ""
    check_export(
        model_of(it(kind, f"{kind.lower()}_param {{ axis: {axis} num_axes: {count} {more} }}"), scratch), onnxruntime
    )


@given(operation=st.sampled_from(["SUM", "ASUM", "SUMSQ", "MEAN"]), axis=AXES, coeff=st.sampled_from([1, -0.5]))
def test_reductions(scratch, onnxruntime, operation, axis, coeff):
    reduction = it("Reduction", f"reduction_param {{ operation: {operation} axis: {axis} coeff: {coeff} }}")
    check_export(model_of(reduction, scratch, (3, 4, 5)), onnxruntime)


@given(axis=AXES, transpose=st.sampled_from(["true", "false"]), bias=st.sampled_from(["true", "false"]))
def test_inner_products(scratch, onnxruntime, axis, transpose, bias):
    numbers = f"num_output: 4 axis: {axis} transpose: {transpose} bias_term: {bias}"
    check_export(model_of(it("InnerProduct", f"inner_product_param {{ {numbers} }}"), scratch), onnxruntime)


@given(
    region=st.sampled_from(["ACROSS_CHANNELS", "WITHIN_CHANNEL"]),
    size=st.sampled_from([1, 3, 5]),
    alpha=st.sampled_from([0, 1e-4, 2]),
    beta=st.sampled_from([0, 0.5, 0.75]),
    k=st.sampled_from([0.5, 1, 2]),
)
def test_local_response_normalization(scratch, onnxruntime, region, size, alpha, beta, k):
    numbers = f"norm_region: {region} local_size: {size} alpha: {alpha} beta: {beta} k: {k}"
    check_export(model_of(it("LRN", f"lrn_param {{ {numbers} }}"), scratch), onnxruntime)


@given(axis=st.integers(1, 3), offsets=st.lists(st.integers(0, 2), min_size=3, max_size=3), count=st.integers(0, 2))
def test_crops(scratch, onnxruntime, axis, offsets, count):
    smaller = layer("Convolution", "small", "x", more="convolution_param { num_output: 1 kernel_size: 4 }")
    given_offsets = [[], offsets[:1], offsets[axis - 1 :]][count]
    crop = it("Crop", f"crop_param {{ axis: {axis} {' '.join(f'offset: {n}' for n in given_offsets)} }}", "x small")
    check_export(model_of(smaller + crop, scratch), onnxruntime)


@pytest.mark.parametrize(
    ("kind", "layers"),
    [
        ("BatchNorm", it("BatchNorm", "batch_norm_param { use_global_stats: false }")),
        (
            "BatchReindex",
            layer("Reduction", "r", "x", more="reduction_param { axis: 1 }") + it("BatchReindex", "", "x r"),
        ),
        ("InnerProduct", it("InnerProduct", "inner_product_param { num_output: 2 axis: 0 }")),
        ("Pooling", it("Pooling", "pooling_param { pool: AVE kernel_size: 1 stride: 2 }")),
        ("Pooling", it("Pooling", "pooling_param { kernel_size: 2 }", tops="pooled out")),
        ("Reduction", it("Reduction")),
        ("Reshape", it("Reshape", "reshape_param { shape { dim: [1, 1950] } }")),
        ("Scale", it("Scale", "scale_param { axis: 0 }")),
        (
            "Slice",
            layer("Concat", "both", "x y", more="concat_param { axis: 0 }")
            + it("Slice", "slice_param { axis: 0 slice_point: 1 }", "both", "out rest"),
        ),
        ("Softmax", it("Softmax", "softmax_param { axis: 0 }")),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(kind, layers, onnxruntime):
    with pytest.raises(InputError, match=rf"cannot export the layer 'it' \({kind}"):
        translated(layers)
