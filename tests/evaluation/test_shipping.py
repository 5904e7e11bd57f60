"""The model outside this project: in bare Caffe, in OpenCV and as ONNX."""

import sys
from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest

import caffe_siamese_tools as siamese
import support
from caffe_siamese.data.files import Files
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.nets.backbones import BACKBONES
from caffe_siamese_tools.nets.chain import built_in
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.system.pycaffe import caffe
from support_export import check_export, forward, random_model
from support_images import every_kind

BARE_CAFFE = """import sys; sys.modules["caffe_siamese"] = None; import caffe
assert "Python" not in [layer.type for layer in caffe.Net(sys.argv[1], caffe.TEST, weights=sys.argv[2]).layers]"""


def test_the_shipped_files_need_no_plugin_and_name_no_paths(trained, faces):
    support.run(sys.executable, "-c", BARE_CAFFE, trained / "deploy.prototxt", trained / "model.caffemodel")
    for name in ("deploy.prototxt", "model.caffemodel", "model.json"):
        content = (trained / name).read_bytes()
        assert not [word for word in (faces.name, str(trained), "Python", "Loss") if word.encode() in content]


@pytest.mark.usefixtures("opencv_reads_caffe")
def test_opencv_gives_the_runs_embeddings(manual):
    model, theirs = siamese.load("RUN"), manual("model.json", "OpenCV 4")
    np.testing.assert_allclose(theirs["rows"], model.embed(["a.jpg", "b.jpg"]), atol=1e-4)
    assert theirs["same"] == model.compare("a.jpg", "b.jpg").same


@pytest.mark.parametrize("decode", ["viewer", "caffe"])
@pytest.mark.parametrize(
    ("channels", "resize", "crop"), [(3, "area", 0), (1, "area", 9), (3, "linear", 9), (1, "linear", 0)]
)
def test_the_manual_prepares_every_kind_of_image_as_the_product(manual, tmp_path, decode, channels, resize, crop):
    blob_of = manual("model.json")["blob_of"]
    preprocessing = Preprocessing(channels, 12, 16, resize, decode, 12, crop=crop, mean=(100,), scale=0.5)
    if crop:
        preprocessing = replace(preprocessing, rgb=True, spread=(2, 4, 8)[:channels])
    for name, data in every_kind().items():
        (tmp_path / name).write_bytes(data)
        wanted = np.empty((1, *preprocessing.shape), np.float32)
        preprocessing.fill(wanted, preprocessing.load(Files("", [name]), 0)[None])
        np.testing.assert_array_equal(blob_of(name, asdict(preprocessing)), wanted[0], err_msg=name)


def test_an_onnx_file_alone_gives_the_runs_embeddings(manual, onnxruntime):
    support.cli("export", "RUN", "--out", "model.onnx")
    model, theirs = siamese.load("RUN"), manual("model.json", "ONNX")
    np.testing.assert_allclose(theirs["rows"], model.embed(["a.jpg", "b.jpg"]), atol=1e-4)
    assert theirs["metadata"]["threshold"] == model.card.threshold.distance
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
    shape = 3, 55, 46
    tower = built_in(name, shape, None)
    model = random_model(to_text(tower.deploy(shape)), tower.feature, scratch, shape)
    if runtime == "onnx":
        check_export(model, request.getfixturevalue("onnxruntime"))
        return
    request.getfixturevalue("opencv_reads_caffe")
    (scratch / "deploy.prototxt").write_text(to_text(model.definition))
    net = cv2.dnn.readNetFromCaffe(str(scratch / "deploy.prototxt"), str(scratch / "w.caffemodel"))
    blob = np.random.default_rng(1).normal(size=(2, *shape)).astype(np.float32)
    net.setInput(blob)
    if name == "mobilenetv2":  # as the manual says
        with pytest.raises(cv2.error, match="Clip"):
            net.forward()
        return
    np.testing.assert_allclose(net.forward().reshape(2, -1), forward(model, blob), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 33])
def test_no_batch_meant_for_a_gpu_is_a_lone_image(count, trained):
    card = siamese.load(trained).card
    channels, height, width = card.preprocessing.shape
    pixels = np.random.default_rng(0).integers(256, size=(count, height, width, channels), dtype=np.uint8)
    net = caffe.Net(str(trained / "deploy.prototxt"), caffe.TEST, weights=str(trained / "model.caffemodel"))
    wanted, found = (
        DeployNet(net, card.preprocessing, "feat", True, on_gpu).embed(pixels.__getitem__, np.arange(count))
        for on_gpu in (False, True)
    )
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert len(net.blobs["data"].data) == 2
