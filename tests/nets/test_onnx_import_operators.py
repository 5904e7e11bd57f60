"""Each ONNX operator as Caffe layers, against ONNX Runtime."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.onnx_net.conversion import convert
from caffe_siamese_tools.importing.onnx_net.operators import OPERATORS
from support import ROOT
from support_onnx_import import (
    NEWEST_OPSET,
    RUNTIME_VERSION,
    Builder,
    caffe_net,
    check,
    forward,
    images_for,
    in_onnx_runtime,
    layers_of,
    types_of,
)


def _pooled(g):
    return g.GlobalAveragePool("x")


def _flat(g):
    return g.Flatten("x")


def _positive(g):
    return g.Add(g.Abs("x"), 0.5)


def _view(g):
    """As PyTorch writes x.view(x.size(0), -1)."""
    batch = g.Unsqueeze(g.Gather(g.Shape("x"), 0), [0])
    return g.Reshape("x", g.Concat(batch, [-1], axis=0))


def _normalized_inside(g):
    flat = _flat(g)
    return g.dense(g.Div(flat, g.Expand(g.Clip(g.ReduceL2(flat, axes=[1]), 1e-12), g.Shape(flat))), 270, 4)


def _max_feature_map(g):
    return g.Max(*g.Split(g.conv("x", 3, 4), axis=1, outputs=["a", "b"]))


_PLAIN = "Abs Elu Flatten GlobalAveragePool GlobalMaxPool HardSigmoid LeakyRelu Neg Relu Sigmoid Tanh"

# A name starts with the operator, and may end in the opset. The input is batch x 3 x 10 x 9.
CASES = {
    **{kind: lambda g, kind=kind: getattr(g, kind)("x") for kind in _PLAIN.split()},
    **{kind: lambda g, kind=kind: getattr(g, kind)(_positive(g)) for kind in ("Log", "Reciprocal", "Sqrt")},
    "Add to itself": lambda g: g.Add("x", "x"),
    "Add a mean image": lambda g: g.Add(g.random(1, 3, 10, 9), "x"),
    "Add along the width": lambda g: g.Add("x", g.random(9)),
    "Add of a pooled map": lambda g: g.Add(_pooled(g), "x"),
    "Add of rows and columns": lambda g: g.Add(g.ReduceMean("x", axes=[2]), g.ReduceMax("x", axes=[3])),
    "AveragePool after a Pad 9": lambda g: g.AveragePool(g.Pad("x", pads=[0, 0, 1, 1] * 2), kernel_shape=[3, 3]),
    "BatchNormalization 7": lambda g: g.norm("x", 3),
    "BatchNormalization of a vector": lambda g: g.norm(_flat(g), 270),
    "Cast": lambda g: g.Relu(g.Cast(g.Cast("x", to=11), to=1)),
    "Clip": lambda g: g.Clip("x", -1.0, 0.5),
    "Clip from above": lambda g: g.Clip("x", "", 0.5),
    "Clip 10": lambda g: g.Clip("x", min=0.0, max=1.5),
    "Concat": lambda g: g.Concat("x", g.conv("x", 3, 2), "x", axis=-3),
    "Conv after a Pad": lambda g: g.conv(g.Pad("x", [0, 0, 0, 2, 0, 0, 1, 0]), 3, 4, 3, strides=[2, 1]),
    "Conv with computed weights": lambda g: g.Conv(
        "x", g.Transpose(g.Mul(g.random(3, 4, 2, 1), 2.0), perm=[1, 0, 2, 3])
    ),
    "Div": lambda g: g.Div(g.Div(g.Div(2.0, _positive(g)), g.positive(3, 1, 1)), _positive(g)),
    "Dropout": lambda g: g.Relu(g.Dropout("x", outputs=["kept", "mask"])[0]),
    "Exp": lambda g: g.Exp(g.Tanh("x")),
    "Expand": lambda g: g.Concat("x", g.Expand(_pooled(g), g.Shape("x")), axis=1),
    "Gather of channels": lambda g: g.Gather("x", [2, 1, 0], axis=1),
    "Gather of one channel": lambda g: g.Gather("x", -1, axis=1),
    "Gather from a pooled map": lambda g: g.Gather(g.Gather(_pooled(g), 0, axis=3), 0, axis=2),
    "Gemm": lambda g: g.Gemm(_flat(g), g.random(270, 4), g.random(1, 4), alpha=0.5, beta=2.0),
    "HardSwish 14": lambda g: g.HardSwish("x"),
    "Identity": lambda g: g.Identity(g.Relu(g.Identity("x"))),
    "InstanceNormalization": lambda g: g.InstanceNormalization(g.Mul("x", 0.001), g.positive(3), g.random(3)),
    "InstanceNormalization of groups": lambda g: g.InstanceNormalization(
        g.Reshape("x", [0, 2, -1]), g.positive(2), g.random(2)
    ),
    "LpNormalization": lambda g: g.LpNormalization("x", axis=1),
    "LRN": lambda g: g.LRN("x", size=3, alpha=0.1, bias=2.0),
    "MatMul": lambda g: g.Add(g.MatMul(_flat(g), g.random(270, 4)), g.random(4)),
    "MatMul of a map": lambda g: g.MatMul("x", g.random(9, 4)),
    "Max of halves": _max_feature_map,
    "Max": lambda g: g.Max(0.25, "x"),
    "MaxPool": lambda g: g.MaxPool("x", kernel_shape=[2, 2], auto_pad="SAME_UPPER"),
    "Min": lambda g: g.Min(g.Relu("x"), 1.0),
    "Mul by itself": lambda g: g.Mul("x", "x"),
    "Mul by a gate for each place": lambda g: g.Mul("x", g.Sigmoid(g.conv("x", 3, 1))),
    "Pad that also cuts": lambda g: g.Pad("x", [0, 0, 2, -1, 0, 0, -3, 1]),
    "Pad of some axes 18": lambda g: g.Pad("x", [1, 2], "", [-1]),
    "Pow in GeM": lambda g: g.Pow(g.GlobalAveragePool(g.Pow(g.Clip("x", 1e-6), [3.0])), g.Reciprocal([3.0])),
    "Pow of zeros": lambda g: g.Pow(g.Relu("x"), 3.0),
    "PRelu with one slope": lambda g: g.PRelu("x", [0.3]),
    "PRelu of a vector": lambda g: g.PRelu(_flat(g), g.random(270)),
    "ReduceL2": _normalized_inside,
    "ReduceMax of channels": lambda g: g.ReduceMax("x", axes=[1]),
    "ReduceMean": lambda g: g.ReduceMean("x", axes=[-1, -2], keepdims=0),
    "ReduceMean 18": lambda g: g.ReduceMean("x", [2, 3]),
    "ReduceSum": lambda g: g.ReduceSum("x", [1, 2, 3], keepdims=0),
    "Reshape": _view,
    "Reshape before a Flatten": lambda g: g.Flatten(g.Concat(g.Reshape(g.Tanh("x"), [0, 5, -1]), axis=1)),
    "Reshape at the end": lambda g: g.Reshape(g.Tanh("x"), [0, 5, 6, 9]),
    "Reshape of a gate": lambda g: g.Mul("x", g.Reshape(g.Sigmoid(g.dense(_flat(g), 270, 3)), [0, 3, 1, 1])),
    "Slice": lambda g: g.Slice("x", [1, 1, -5], [99, 9, 2**62], [1, 2, 3], [1, 3, 2]),
    "Slice that swaps red and blue": lambda g: g.Slice("x", [-1], [-99], [1], [-1]),
    "Slice 9": lambda g: g.Slice("x", starts=[1], ends=[-1], axes=[3]),
    "Softmax inside": lambda g: g.Mul("x", g.Softmax("x", axis=1)),
    "Softplus": lambda g: g.Softplus("x"),
    "Split of which a part is unused": lambda g: g.Split("x", [1, 2], axis=1, outputs=["a", "b"])[1],
    "Squeeze 11": lambda g: g.Squeeze(_pooled(g), axes=[2, 3]),
    "Sub": lambda g: g.Sub(g.Sub(1.0, "x"), g.Relu("x")),
    "Sum": lambda g: g.Sum(g.random(3, 1, 1), g.random(1), "x", g.Relu("x")),
    "Transpose of a pooled map": lambda g: g.Transpose(_pooled(g), perm=[0, 2, 3, 1]),
    "Unsqueeze": lambda g: g.Unsqueeze(_flat(g), [2, 3]),
}


def assert_right_gradient(converted, path):
    """Caffe's, along a random direction, against ONNX Runtime's finite difference."""
    converted.prototxt.write_text(f"force_backward: true {converted.prototxt.read_text()}")
    net, rng = caffe_net(converted), np.random.default_rng(2)
    images = images_for(net, 2)
    upstream = rng.normal(size=forward(net, converted.feature, images).shape)
    net.blobs[converted.feature].diff.flat = upstream.ravel()
    gradient = net.backward()["data"]
    step = rng.normal(0, 2e-4, images.shape).astype(np.float32)
    change = in_onnx_runtime(path, images + step) - in_onnx_runtime(path, images - step)
    assert abs(np.sum(gradient * step) - np.sum(upstream * change) / 2) < 1e-5 * np.linalg.norm(gradient)


@pytest.mark.parametrize("name", CASES)
def test_operator(name, tmp_path):
    opset = int(name.split()[-1]) if name.split()[-1].isdigit() else 13
    if opset > NEWEST_OPSET:
        pytest.skip(f"this onnx has no opset {opset}")
    g = Builder(opset=opset)
    path = g.save(tmp_path, CASES[name](g))
    assert_right_gradient(check(path, tmp_path), path)


def test_every_operator_is_tested_and_documented():
    assert {name.split()[0] for name in CASES} == set(OPERATORS)
    table = (ROOT / "docs/onnx-import.md").read_text(encoding="utf-8").split("## Operators")[1].split("\n## ")[0]
    listed = [name for cell in re.findall(r"^\| (.*?) \|", table, re.MULTILINE)[1:] for name in cell.split(", ")]
    assert sorted(listed) == sorted(OPERATORS)


@st.composite
def geometries(draw):
    """An input's shape, and the attributes of a convolution or a pooling that fits it."""

    def pair(low, high):
        return [draw(st.integers(low, high)) for _ in range(2)]

    kernel = pair(1, 4)
    attributes = {"kernel_shape": kernel, "strides": pair(1, 3)}
    if mode := draw(st.sampled_from([None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"])):
        attributes["auto_pad"] = mode
        # ONNX Runtime's releases disagree where SAME comes to less than no padding.
        attributes["strides"] = list(map(min, attributes["strides"], kernel))
    else:
        attributes["pads"] = [draw(st.integers(0, side - 1)) for side in kernel * 2]
    return ("batch", 3, *pair(4, 11)), attributes


@settings(max_examples=40)
@given(geometries(), st.sampled_from([1, 3]), st.lists(st.integers(1, 2), min_size=2, max_size=2), st.booleans())
def test_any_convolution(scratch, geometry, group, dilations, has_bias):
    shape, attributes = geometry
    if "pads" in attributes and min(shape[2:]) > 6:
        attributes["dilations"] = dilations
    g = Builder(shape)
    weights = [g.random(6, 3 // group, *attributes["kernel_shape"]), g.random(6)][: 1 + has_bias]
    check(g.save(scratch, g.Conv("x", *weights, group=group, **attributes)), scratch)


@settings(max_examples=100)
@given(geometries(), st.sampled_from(["max", "mean", "mean with padding"]), st.booleans())
def test_any_pooling(scratch, geometry, method, rounds_up):
    shape, attributes = geometry
    if rounds_up and "pads" in attributes:
        attributes["ceil_mode"] = 1
        # Older runtimes also count the places beyond the padding, unlike PyTorch and later ones.
        assume(method != "mean with padding" or RUNTIME_VERSION > (1, 22))
        pads = attributes["pads"]
        for size, kernel, stride, *pad in zip(
            shape[2:], *map(attributes.get, ["kernel_shape", "strides"]), pads, pads[2:]
        ):
            # An old ONNX Runtime keeps a last window that starts past the image.
            assume(-(-(size + sum(pad) - kernel) // stride) * stride < size + pad[0])
    g = Builder(shape)
    if method == "max":
        pooled = g.MaxPool("x", **attributes)
    else:
        pooled = g.AveragePool("x", count_include_pad=int(method == "mean with padding"), **attributes)
    check(g.save(scratch, pooled), scratch)


@pytest.mark.parametrize(("side", "rounds_down"), [(10, True), (9, False)])
def test_pooling_rounds_down_only_where_that_matters(side, rounds_down, tmp_path):
    g = Builder(("batch", 3, side, side))
    path = g.save(tmp_path, g.MaxPool("x", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    (pooling,) = layers_of(check(path, tmp_path))
    assert pooling.pooling_param.HasField("round_mode") == rounds_down


def test_padding_and_broadcasting_take_no_layers_where_caffe_has_them(tmp_path):
    g = Builder()
    x = g.Relu(g.conv(g.Pad("x", [0, 0, 1, 1] * 2), 3, 4, 3, pads=[0] * 4))
    converted = check(g.save(tmp_path, g.Mul(x, g.Expand(g.GlobalAveragePool(x), g.Shape(x)))), tmp_path)
    assert types_of(converted) == ["Convolution", "ReLU", "Pooling", "Flatten", "Scale"]


def test_a_net_never_ends_in_a_reshape(tmp_path):
    """Training flattens a feature that is a map, and that would cut a Reshape off from its gradient."""
    g = Builder()
    assert types_of(check(g.save(tmp_path, CASES["Reshape at the end"](g)), tmp_path)) == ["TanH", "Flatten"]


REFUSED = {
    "Concat.*along the batch": lambda g: g.Relu(g.Slice(g.Concat("x", "x", axis=0), [0], [1], [0])),
    "Conv.*wanted a constant": lambda g: g.Conv("x", "x"),
    "Conv.*wanted four axes": lambda g: g.Conv(g.Reshape("x", [0, 3, -1]), g.random(2, 3, 3)),
    "Cast.*floating point": lambda g: g.Cast(g.Cast("x", to=7), to=1),
    "MaxPool.*dilation": lambda g: g.MaxPool("x", kernel_shape=[2, 2], dilations=[2, 2]),
    "MaxPool.*indices": lambda g: g.Cast(g.MaxPool("x", kernel_shape=[2, 2], outputs=["highest", "places"])[1], to=1),
    "Mul.*too large": lambda g: g.Mul(_pooled(g), g.random(3, 2, 2)),
    "Pad.*only with zeros": lambda g: g.Pad("x", [0, 0, 1, 1] * 2, mode="reflect"),
    "PRelu.*one for each channel": lambda g: g.PRelu("x", g.random(9)),
    "ReduceMean.*along the batch": lambda g: g.Sub("x", g.ReduceMean("x", axes=[0])),
    "Reshape.*the batch left as it is": lambda g: g.Reshape(g.Reshape("x", [3, -1]), [1, -1]),
    "Slice.*mirrors": lambda g: g.Slice("x", [-1], [-99], [3], [-1]),
    "Transpose.*reorders": lambda g: g.Transpose("x", perm=[0, 1, 3, 2]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_caffe_cannot_do_is_refused_at_its_node(message, tmp_path):
    g = Builder()
    with pytest.raises(InputError, match=rf"net\.onnx: node 'node\d' \({message}"):
        convert(g.save(tmp_path, REFUSED[message](g)), tmp_path, None, None)
