"""The model outside this project: in bare Caffe, in OpenCV and as ONNX."""

import sys

import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import support
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Model
from caffe_siamese_tools.nets.backbones import BACKBONES, built_in
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text

SHAPE = 3, 25, 26
BARE_CAFFE = """import sys; sys.modules["caffe_siamese"] = None; import caffe
assert "Python" not in [layer.type for layer in caffe.Net(sys.argv[1], caffe.TEST, weights=sys.argv[2]).layers]"""


@pytest.fixture(scope="module")
def onnxruntime():
    pytest.importorskip("onnx")
    return pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("shipping")


@pytest.fixture
def manual(trained, faces, tmp_path, monkeypatch):
    """Runs the Python examples under some headings of docs/shipping.md, and returns the names they define."""
    for name, target in [("RUN", trained), ("a.jpg", faces / "person0/00.png"), ("b.jpg", faces / "person0/01.png")]:
        (tmp_path / name).symlink_to(target)
    monkeypatch.chdir(tmp_path)
    text = (support.ROOT / "docs/shipping.md").read_text(encoding="utf-8")

    def run(*headings):
        names = {}
        for heading in headings:
            exec(text.split(f"\n## {heading}\n")[1].split("```python")[1].split("```")[0], names)
        return names

    return run


def random_model(deploy, feature, scratch, shape=SHAPE):
    net, rng = load_net_text(deploy, caffe.TEST), np.random.default_rng(0)
    for blobs in net.params.values():
        for array in (blob.data for blob in blobs):
            spread = rng.normal(size=array.shape) / np.prod(array.shape[1:]) ** 0.5
            array[...] = spread if array.ndim > 1 else rng.uniform(0.2, 0.9, array.shape)
    net.save(str(scratch / "w.caffemodel"))
    card = ModelCard(Preprocessing(*shape, mean=(128,), scale=0.02), feature, False)
    return Model(deploy, scratch / "w.caffemodel", card)


def one_layer(kind, settings, scratch):
    """The layer under test reads `x`, and may read `y` too."""
    deploy = f"""
        layer {{ name: "in" type: "Input" top: "x" input_param {{ shape {{ dim: {[1, *SHAPE]} }} }} }}
        layer {{ name: "y" type: "PReLU" bottom: "x" top: "y" }}
        layer {{ name: "it" type: "{kind}" bottom: "x" top: "out" {settings} }}"""
    return random_model(deploy, "out", scratch)


def forward(model, blob):
    source = model.net.blobs[model.net.inputs[0]]
    source.reshape(*blob.shape)
    source.data[...] = blob
    model.net.forward()
    return model.net.blobs[model.card.feature].data.reshape(len(blob), -1)


def check_export(model, onnxruntime):
    """On another batch size and other values than export's own check."""
    from caffe_siamese_tools.model.onnx_export import export

    blob = np.random.default_rng(1).normal(size=(5, *model.card.preprocessing.shape)).astype(np.float32)
    session = onnxruntime.InferenceSession(export(model)[0], providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"data": blob})[0], forward(model, blob), rtol=1e-4, atol=1e-4)


def test_the_shipped_files_need_no_plugin_and_name_no_paths(trained, faces):
    support.run(sys.executable, "-c", BARE_CAFFE, trained / "deploy.prototxt", trained / "model.caffemodel")
    for name in ("deploy.prototxt", "model.caffemodel", "model.json"):
        content = (trained / name).read_bytes()
        assert not [word for word in (faces.name, str(trained), "Python", "Loss") if word.encode() in content]


def test_opencv_gives_the_runs_embeddings(manual):
    ours, theirs = manual("Python API"), manual("model.json", "OpenCV 4")
    np.testing.assert_allclose(theirs["rows"], ours["rows"], atol=1e-4)
    assert theirs["same"] == ours["same"]


def test_an_onnx_file_alone_gives_the_runs_embeddings(manual, onnxruntime):
    support.cli("export", "RUN", "--out", "model.onnx")
    ours, theirs = manual("Python API"), manual("model.json", "ONNX")
    np.testing.assert_allclose(theirs["rows"], ours["rows"], atol=1e-4)
    assert theirs["metadata"]["threshold"] == ours["threshold"]
    assert "--force" in support.refusal("export", "RUN", "--out", "model.onnx")


def test_an_export_that_disagrees_is_not_written(trained, tmp_path, onnxruntime, monkeypatch):
    from caffe_siamese_tools.model.onnx_operators import OPERATORS

    for kind in ("ReLU", "PReLU"):
        monkeypatch.setitem(OPERATORS, kind, OPERATORS["TanH"])
    assert "differs from Caffe" in support.refusal("export", trained, "--out", tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("runtime", ["opencv", "onnx"])
def test_built_in_backbones(name, runtime, scratch, request):
    shape = 3, 55, 47
    tower = built_in(name, shape, None)
    model = random_model(to_text(tower.deploy(shape)), tower.feature, scratch, shape)
    if runtime == "onnx":
        check_export(model, request.getfixturevalue("onnxruntime"))
        return
    (scratch / "deploy.prototxt").write_text(model.deploy)
    net = cv2.dnn.readNetFromCaffe(str(scratch / "deploy.prototxt"), str(scratch / "w.caffemodel"))
    blob = np.random.default_rng(1).normal(size=(2, *shape)).astype(np.float32)
    net.setInput(blob)
    np.testing.assert_allclose(net.forward().reshape(2, -1), forward(model, blob), rtol=1e-4, atol=1e-4)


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
