"""The model outside this project: in bare Caffe, in OpenCV and as ONNX."""

import sys

import cv2
import numpy as np
import pytest

import support
from caffe_siamese_tools.nets.backbones import BACKBONES, built_in
from caffe_siamese_tools.nets.parts import to_text
from support_export import check_export, forward, random_model

BARE_CAFFE = """import sys; sys.modules["caffe_siamese"] = None; import caffe
assert "Python" not in [layer.type for layer in caffe.Net(sys.argv[1], caffe.TEST, weights=sys.argv[2]).layers]"""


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
