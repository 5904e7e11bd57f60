"""Other people's nets and weights get their pixels as they were trained on them."""

import json
import shutil

import cv2
import numpy as np
import pytest

import caffe_siamese_tools as siamese
from caffe_siamese_tools.system.pycaffe import pb
from support import cli, refusal
from support_data import datum, write_lmdb
from support_nets import conv, fc, inputs, layer, random_weights, write

BODY = conv("conv", "data") + layer("ReLU", "relu", "conv", "conv") + fc("fc", "conv")
MEAN = np.random.default_rng(0).uniform(0, 255, (3, 24, 20)).astype(np.float32)


def data_layer(transform="", source="absent"):
    return layer("Data", "data", "", "data label", f'{transform} data_param {{ source: "{source}" batch_size: 2 }}')


@pytest.fixture
def images(faces):
    return [cv2.imread(str(faces / f"person{person}/00.png")) for person in range(3)]


def in_plain_caffe(tmp_path, blobs):
    """Saves random weights for BODY, and returns its features of `blobs`."""
    net = random_weights(write(tmp_path, inputs(data=blobs.shape) + BODY, "plain"), tmp_path / "w")
    net.blobs["data"].data[...] = blobs
    return net.forward()["fc"].copy()


def planes(images):
    return np.transpose(images, (0, 3, 1, 2)).astype(np.float32)


@pytest.fixture
def with_mean_file(tmp_path, images):
    """A net whose mean file lies beside it, and the features that Caffe's own transformation leads to."""
    (tmp_path / "mean.binaryproto").write_bytes(
        pb.BlobProto(num=1, channels=3, height=24, width=20, data=MEAN.ravel().tolist()).SerializeToString()
    )
    transform = 'transform_param { mean_file: "data/ilsvrc12/mean.binaryproto" crop_size: 16 scale: 0.01 }'
    wanted = in_plain_caffe(tmp_path, (planes(images) - MEAN)[:, :, 4:20, 2:18] * 0.01)
    return write(tmp_path, data_layer(transform) + BODY), wanted


def test_a_mean_file_is_used(with_mean_file, images, tmp_path):
    net, wanted = with_mean_file
    np.testing.assert_allclose(siamese.load(net, weights=tmp_path / "w").embed(images), wanted, atol=1e-3)
    (tmp_path / "mean.binaryproto").unlink()
    with pytest.raises(siamese.InputError, match=r"its mean_file .* is not there"):
        siamese.load(net, weights=tmp_path / "w")


def test_a_mean_file_is_shipped_in_the_onnx_file(with_mean_file, images, tmp_path, onnxruntime):
    net, wanted = with_mean_file
    cli("export", net, "--weights", tmp_path / "w", "--out", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "m.onnx"), providers=["CPUExecutionProvider"])
    settings = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    blobs = ((planes(images) - settings["mean"]) * settings["scale"])[:, :, 4:20, 2:18].astype(np.float32)
    np.testing.assert_allclose(session.run(None, {"data": blobs})[0], wanted, atol=1e-3)


def test_a_mean_file_is_shipped_in_a_fine_tuned_model(with_mean_file, faces, images, tmp_path):
    net, wanted = with_mean_file
    siamese.train(
        faces, tmp_path / "run", backbone=net, weights=tmp_path / "w", iterations=1, learning_rate=0, normalize=False
    )
    (tmp_path / "mean.binaryproto").unlink()
    np.testing.assert_allclose(siamese.load(tmp_path / "run").embed(images), wanted, atol=1e-3)


def preprocessing_of(run):
    return json.loads((run / "model.json").read_text())["preprocessing"]


def test_a_data_layer_without_a_transformation_gives_raw_pixels(faces, images, tmp_path):
    in_plain_caffe(tmp_path, planes(images))
    siamese.generate(faces, tmp_path / "run", backbone=write(tmp_path, data_layer() + BODY), weights=tmp_path / "w")
    assert [preprocessing_of(tmp_path / "run")[name] for name in ("mean", "scale", "resize")] == [[0], 1, "linear"]


@pytest.mark.parametrize("from_file", [True, False])
def test_a_model_of_ours_keeps_its_preprocessing(trained, strangers, tmp_path, from_file):
    backbone = {"backbone": trained / "deploy.prototxt"} if from_file else {}
    siamese.generate(strangers, tmp_path, weights=trained / "model.caffemodel", **backbone)
    assert preprocessing_of(tmp_path) == preprocessing_of(trained)


def test_so_it_does_as_an_outside_net(trained, images):
    outside = siamese.load(trained / "deploy.prototxt", weights=trained / "model.caffemodel")
    np.testing.assert_allclose(outside.embed(images), siamese.load(trained).embed(images), atol=1e-6)


@pytest.mark.parametrize(("mean", "scale"), [(0, 1 / 256), (127.5, 1 / 128)])
def test_the_usual_conventions_are_tried(faces, strangers, tmp_path, mean, scale):
    siamese.train(faces, tmp_path / "theirs", backbone="convnet", mean=mean, scale=scale, iterations=60, workers=1)
    net, weights = (
        shutil.copy(tmp_path / "theirs" / name, tmp_path) for name in ("deploy.prototxt", "model.caffemodel")
    )
    said = cli(
        "generate", strangers, "--test", faces, "--out", tmp_path / "run", "--backbone", net, "--weights", weights
    ).stderr
    assert f"--mean {mean:g} --scale {scale:g} validates best" in said
    assert [preprocessing_of(tmp_path / "run")[name] for name in ("mean", "scale")] == [[mean], scale]


@pytest.mark.parametrize("named_by", ["the net", "the user"])
def test_an_outside_net_takes_its_size_from_the_database(faces, tmp_path, named_by):
    greys = [cv2.imread(str(faces / f"person{n // 2}/0{n}.png"), cv2.IMREAD_GRAYSCALE) for n in range(6)]
    database = write_lmdb(tmp_path / "db", [datum(grey, n // 2) for n, grey in enumerate(greys)])
    wanted = in_plain_caffe(tmp_path, np.array(greys, np.float32)[:, None, 3:21, 1:19])
    net = write(
        tmp_path,
        data_layer("transform_param { crop_size: 18 }", database if named_by == "the net" else "absent") + BODY,
    )
    cli("embed", net, database, "--weights", tmp_path / "w", "--out", tmp_path / "rows.npz")
    np.testing.assert_allclose(np.load(tmp_path / "rows.npz")["embeddings"], wanted, rtol=1e-4)
    if named_by == "the net":
        np.testing.assert_allclose(siamese.load(net, weights=tmp_path / "w").embed(greys), wanted, rtol=1e-4)


def test_a_net_that_states_no_size_asks_for_it(faces, images, tmp_path):
    in_plain_caffe(tmp_path, planes(images))
    assert "give --size" in refusal(
        "evaluate", write(tmp_path, data_layer() + BODY), faces, "--weights", tmp_path / "w"
    )
