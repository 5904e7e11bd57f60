"""Whole ONNX files: their inputs, features and storage, their faults, and what can be done with the result."""

import re
import sys

import numpy as np
import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from onnx import TensorProto, helper

import caffe_siamese_tools as siamese
from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.onnx_net import convert_onnx
from caffe_siamese_tools.importing.onnx_net.conversion import convert
from caffe_siamese_tools.importing.onnx_net.operators import OPERATORS
from caffe_siamese_tools.nets.fast_inference import FastNet
from caffe_siamese_tools.nets.prototxt import parse_run_net
from caffe_siamese_tools.nets.weights import read_weights, weights_of
from caffe_siamese_tools.system.pycaffe import caffe
from support_onnx_import import (
    NEWEST_OPSET,
    Builder,
    caffe_net,
    check,
    face_net,
    forward,
    images_for,
    in_onnx_runtime,
    layers_of,
    save,
    types_of,
)


def refusal(path, folder, size=None, feature=None):
    with pytest.raises(InputError) as caught:
        convert(path, folder / "out", size, feature)
    message = str(caught.value)
    assert message.startswith(path) and "\n" not in message and len(message) < 900
    assert not (folder / "out").exists()
    return message


def small(g):
    return g.Flatten(g.GlobalAveragePool(g.Relu(g.conv("x", 3, 4, 3))))


def test_the_result_trains_and_exports_as_any_backbone(faces, tmp_path):
    g = Builder()
    path = g.save(tmp_path, face_net(g))
    converted = convert_onnx(path, tmp_path / "new" / "folder", None, None)
    assert "agrees with ONNX Runtime" in converted.notes[-1] and not converted.normalizes
    net = caffe_net(converted)
    images = images_for(net)
    np.testing.assert_allclose(forward(net, converted.feature, images), in_onnx_runtime(path, images), atol=1e-4)

    files = {"backbone": str(converted.prototxt), "weights": str(converted.weights), "feature": converted.feature}
    settings = {"iterations": 2, "batch_size": 16, "mean": 128, "scale": 0.02, "learning_rate": 1e-4}
    model = siamese.train(faces, out=tmp_path / "run", **settings, **files)
    assert model.export(tmp_path / "again.onnx") < 1e-4
    solver = caffe.get_solver(str(tmp_path / "run/solver.prototxt"))
    solver.net.copy_from(str(converted.weights))
    solver.step(3)
    before, after = read_weights(converted.weights), weights_of(solver.net)
    for layer in layers_of(converted):
        if layer.name in before:
            is_fixed = layer.type == "BatchNorm" or bool(layer.param)  # statistics, the pixels' mean, padding
            assert np.array_equal(before[layer.name][0], after[layer.name][0]) == is_fixed, layer.name
    assert convert(str(tmp_path / "again.onnx"), tmp_path, None, None).normalizes


def test_the_fast_layers_give_the_same(tmp_path):
    g = Builder()
    path = g.save(tmp_path, face_net(g))
    converted = check(path, tmp_path)
    fast = FastNet(parse_run_net(converted.prototxt.read_text(), "converted"), converted.feature)
    fast.load(read_weights(converted.weights))
    assert "Convolution" not in [layer.type for layer in fast.net.layers]
    images = images_for(fast.net)
    np.testing.assert_allclose(forward(fast.net, converted.feature, images), in_onnx_runtime(path, images), atol=1e-4)


def test_errors_come_back_from_the_other_process(tmp_path):
    g = Builder()
    with pytest.raises(InputError, match=r"net\.onnx: Caffe has no layers for 'Erf' \(node 'node0'\)"):
        convert_onnx(g.save(tmp_path, g.Erf("x")), tmp_path, (4, 4), None)


@pytest.mark.parametrize("module", ["onnx", "onnxruntime"])
def test_without_the_extra(module, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"needs {module}: install this project with its 'export' extra"):
        convert_onnx("net.onnx", tmp_path, None, None)


def test_a_wrong_conversion_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", OPERATORS["LeakyRelu"])
    g = Builder()
    assert "differs from ONNX Runtime's" in refusal(g.save(tmp_path, g.Relu("x")), tmp_path)


def test_a_net_that_overflows_on_raw_pixels_is_checked_on_standardised_ones(tmp_path):
    g = Builder()
    assert types_of(check(g.save(tmp_path, g.Exp("x")), tmp_path)) == ["Exp"]
    assert "not finite" in refusal(g.save(tmp_path, g.Mul("x", np.nan)), tmp_path)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_fixed_batch_becomes_any_batch(batch, tmp_path):
    g = Builder((batch, 1, 4, 4))
    path = g.save(tmp_path, g.dense(g.Reshape("x", [batch, 16]), 16, 3))
    converted = check(path, tmp_path, batch=batch)
    net = caffe_net(converted)
    images = images_for(net, 3 * batch)
    expected = np.concatenate([in_onnx_runtime(path, part) for part in np.split(images, 3)])
    np.testing.assert_allclose(forward(net, converted.feature, images), expected, atol=1e-5)


def test_sizes(tmp_path):
    g = Builder(("batch", 3, "height", "width"))
    path = g.save(tmp_path, small(g))
    assert "give --size" in refusal(path, tmp_path)
    assert caffe_net(check(path, tmp_path, (6, 7))).blobs["data"].data.shape == (1, 3, 6, 7)
    assert "wanted at most" in refusal(path, tmp_path, (10**5, 10**5))
    g = Builder()
    assert "made for images of 10 x 9" in convert(g.save(tmp_path, small(g)), tmp_path, (6, 7), None).notes[0]
    assert "cannot run it on images of 6 x 7" in refusal(
        g.save(tmp_path, g.dense(g.Flatten("x"), 270, 2)), tmp_path, (6, 7)
    )


def test_channels_last(tmp_path):
    g = Builder(("batch", 10, 9, 3))
    path = g.save(tmp_path, g.conv(g.Transpose("x", perm=[0, 3, 1, 2]), 3, 4, 3))
    converted = convert(path, tmp_path, None, None)
    net = caffe_net(converted)
    images = images_for(net)
    expected = in_onnx_runtime(path, np.ascontiguousarray(images.transpose(0, 2, 3, 1)))
    np.testing.assert_allclose(forward(net, converted.feature, images), expected, atol=1e-5)


def test_float16(tmp_path):
    g = Builder(dtype=np.float16)
    path = g.save(tmp_path, g.Cast(g.Conv("x", g.random(4, 3, 3, 3)), to=TensorProto.FLOAT16))
    (filters,), *_ = read_weights(convert(path, tmp_path, None, None).weights).values()
    np.testing.assert_array_equal(filters, Builder().random(4, 3, 3, 3).astype(np.float16))


@pytest.mark.parametrize("opset", [6, 7, NEWEST_OPSET])
def test_old_and_new_opsets(opset, tmp_path):
    g = Builder(opset=opset)
    model = g.model(small(g))
    model.ir_version = 3 if opset < 8 else 99
    if opset < 8:  # such files list their weights as inputs
        model.graph.input.extend(helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in g.weights)
    converted = convert(save(model, tmp_path), tmp_path, None, None)
    assert types_of(converted) == ["Convolution", "ReLU", "Pooling", "Flatten"]


def test_the_feature_of_a_classifier(tmp_path):
    g = Builder()
    feature = small(g)
    scores, imagenet = g.dense(feature, 4, 5), g.dense(g.Dropout(feature), 4, 1000)

    def chosen(*outputs, feature=None, **options):
        return convert(g.save(tmp_path, *outputs, **options), tmp_path, None, feature).feature

    assert chosen(scores) == scores
    assert chosen(g.LogSoftmax(scores)) == chosen(g.Softmax(scores), scores) == feature
    assert chosen(imagenet, output_shape=["batch", 1000]) == feature
    assert chosen(scores, feature) == scores
    assert chosen(g.Erf(scores), feature="relu1") == "relu1"
    assert "no tensor 'weights0' from the image; its last are 'erf" in refusal(
        g.save(tmp_path, scores), tmp_path, None, "weights0"
    )


@pytest.mark.parametrize(
    "normalize",
    [
        lambda g, x: g.LpNormalization(x),
        lambda g, x: g.Identity(g.Div(x, g.Expand(g.Clip(g.ReduceL2(x, axes=[1]), 1e-12), g.Shape(x)))),
        lambda g, x: g.Mul(g.Reciprocal(g.Sqrt(g.Max(g.ReduceSum(g.Mul(x, x), [1]), 1e-12))), x),
    ],
)
def test_a_final_normalization_is_left_out(normalize, tmp_path):
    g = Builder()
    feature = small(g)
    converted = convert(g.save(tmp_path, normalize(g, feature)), tmp_path, None, None)
    assert converted.normalizes and converted.feature == feature and types_of(converted)[-1] == "Flatten"


def test_names_stay_text(tmp_path):
    g = Builder()
    x = "x"
    for name in ("data", '" } layer { type: "Python" #\n\x1b', "é" * 500, "è" * 500, "/"):
        x = g.conv(x, 3, 3, outputs=[name])
    converted = check(g.save(tmp_path, x), tmp_path)
    assert types_of(converted) == ["Convolution"] * 5 and len(read_weights(converted.weights)) == 5
    assert "\x1b" not in refusal(g.save(tmp_path, getattr(g, "\x1b\n" * 900)(x)), tmp_path)


def test_unknown_operators_are_named_together(tmp_path):
    g = Builder()
    message = refusal(g.save(tmp_path, g.Relu(g.Erf(g.Erf(g.Sin("x"))), domain="com.example")), tmp_path)
    assert "'Sin' (node 'node0'), 'Erf' (node 'node1'), 'com.example.Relu' (node 'node3')" in message


def stored_apart(folder, location, **entries):
    """A model whose first weights are said to be in `location`, and are in weights.bin."""
    g = Builder()
    model = g.model(small(g))
    tensor = model.graph.initializer[0]
    (folder / "weights.bin").write_bytes(b"skip" + tensor.raw_data)
    for key, value in {"location": location, "offset": 4, "length": len(tensor.raw_data), **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    return save(model, folder)


def test_external_data(tmp_path):
    blobs, links = tmp_path / "blobs", tmp_path / "links"
    blobs.mkdir(), links.mkdir()
    (filters, _), *_ = read_weights(convert(stored_apart(blobs, "weights.bin"), tmp_path, None, None).weights).values()
    np.testing.assert_allclose(filters, Builder().random(4, 3, 3, 3), atol=1e-6)
    for name in ("net.onnx", "weights.bin"):  # as in a download cache
        (links / name).symlink_to(blobs / name)
    assert convert(str(links / "net.onnx"), tmp_path, None, None).feature == "flatten3"

    (tmp_path / "elsewhere.bin").write_bytes((blobs / "weights.bin").read_bytes())
    (blobs / "link.bin").symlink_to(tmp_path / "elsewhere.bin")
    for location in ("../elsewhere.bin", tmp_path / "elsewhere.bin", "link.bin"):
        assert "wanted a file beside the model" in refusal(stored_apart(blobs, location), tmp_path)
    assert "missing" in refusal(stored_apart(blobs, "lost.bin"), tmp_path)
    assert "cut short" in refusal(stored_apart(blobs, "weights.bin", offset=5), tmp_path)
    assert "cannot be read" in refusal(stored_apart(blobs, "weights.bin", offset="four"), tmp_path)


DAMAGE = {
    "node 'node1' (QuantizeLinear): the model is quantised": lambda m: setattr(
        m.graph.node[1], "op_type", "QuantizeLinear"
    ),
    "node 'node0' (Conv): reads 'weights1', which nothing": lambda m: m.graph.initializer.pop(),
    "'weights0' is damaged": lambda m: setattr(m.graph.initializer[0], "raw_data", b"1234"),
    "more than fit the 2 GB": lambda m: m.graph.initializer[0].dims.append(2**40),
    "wanted one input, the image, but found 'x', 'mask'": lambda m: m.graph.input.add(name="mask"),
    "has shape any x 3 x 10, wanted": lambda m: m.graph.input[0].type.tensor_type.shape.dim.pop(),
    "cannot run it": lambda m: setattr(m.opset_import[0], "version", 999),
    "wanted at most 10,000": lambda m: m.graph.node.extend([m.graph.node[1]] * 10_000),
    "no output is made from the image": lambda m: setattr(m.graph.output[0], "name", "weights0"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_broken_model(message, tmp_path):
    g = Builder()
    model = g.model(small(g))
    DAMAGE[message](model)
    assert message in refusal(save(model, tmp_path), tmp_path)


def test_other_files(tmp_path):
    g = Builder()
    whole, path = g.model(small(g)).SerializeToString(), tmp_path / "net.onnx"
    assert "No such file" in refusal(str(path), tmp_path)
    assert "not a plain file" in refusal(str(tmp_path), tmp_path)
    for content in (b"", b"layer { }", whole[:300]):
        path.write_bytes(content)
        assert "is cut short, or not an ONNX model" in refusal(str(path), tmp_path)
    path.write_bytes(whole.replace(b"relu1", b"relu\xff"))
    assert re.search("not text|not an ONNX model", refusal(str(path), tmp_path))  # it depends on protobuf's release
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in refusal(str(path), tmp_path)
    with open(path, "wb") as file:
        file.truncate(2**31)
    assert "larger than the 2 GB" in refusal(str(path), tmp_path)
    path.unlink()
