"""Runs that start from weights, keep them, or stop early."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe_siamese_tools as siamese
import support
from caffe_siamese_tools.nets.weights import read_weights
from caffe_siamese_tools.training.history import History
from support import cli, device, edit, refusal, write_identities
from support_nets import conv, inputs, layer, write


def from_model(trained, folder):
    """Its net and weights as an outside net's, with nothing known of their pixels or their past."""
    for name in "deploy.prototxt", "model.caffemodel":
        (folder / f"their_{name}").write_bytes((trained / name).read_bytes())
    return ["--backbone", folder / "their_deploy.prototxt", "--weights", folder / "their_model.caffemodel"]


def test_no_iterations_make_a_run_of_the_very_net(trained, faces, strangers, tmp_path):
    theirs, run = siamese.load(trained), tmp_path / "run"
    pixels = theirs.card.preprocessing
    prepared = ["--mean", ",".join(map(str, pixels.mean)), "--scale", pixels.scale]
    words = [strangers, "--out", run, *from_model(trained, tmp_path), *prepared, "--iterations", 0, *device()]
    cli("generate", *words)
    assert "kept the starting weights" in cli("train", *words).stderr
    model, images = siamese.load(run, support.GPU), sorted(strangers.glob("*/00.png"))
    np.testing.assert_allclose(model.embed(images), theirs.embed(images), atol=1e-5)
    assert model.metrics["images"] == 72 and model.metrics["eer"] == pytest.approx(
        theirs.evaluate(strangers)["eer"], abs=1e-3
    )
    assert model.compare(images[0], images[0]).same and "already trained" in cli("train", *words).stderr
    assert "at_threshold" in model.evaluate(faces) and "at_threshold" not in model.evaluate(strangers)
    assert model.calibrate(strangers, far=0.01)["far"] <= 0.01


def test_a_run_that_validates_on_everything_cannot_be_edited_into_training(trained, strangers, tmp_path):
    words = [strangers, "--out", tmp_path / "run", *from_model(trained, tmp_path), "--iterations", 0]
    cli("generate", *words)
    edit(tmp_path / "run/solver.prototxt", "max_iter: 0", "max_iter: 5")
    assert "would train on 72 images" in refusal("train", *words)


def test_no_iterations_want_weights_for_every_layer(trained, faces, tmp_path):
    words = ["generate", faces, "--out", tmp_path / "run", "--iterations", 0]
    assert "wants a pretrained net" in refusal(*words)
    assert "would stay random" in refusal(*words, *from_model(trained, tmp_path), "--embedding-size", 8)


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mislabelled")
    paths = sorted(write_identities(folder, 72, 1, seed=5).glob("*/*"))
    return write(folder, "".join(f"{path} {number % 6}\n" for number, path in enumerate(paths)), "list.txt")


def test_training_that_only_harms_keeps_the_starting_weights(trained, faces, strangers, mislabelled, tmp_path):
    harmful = ["--iterations", 60, "--learning-rate", 0.01, "--workers", 1, "--test", strangers, *device()]
    weights = ["--weights", trained / "model.caffemodel"]
    assert "kept the starting weights" in cli("train", mislabelled, "--out", tmp_path, *weights, *harmful).stderr
    images = sorted(faces.glob("*/00.png"))
    np.testing.assert_allclose(siamese.load(tmp_path).embed(images), siamese.load(trained).embed(images), atol=1e-5)


def test_a_start_that_does_not_suit_the_data_gets_the_full_rate(faces, mislabelled, tmp_path):
    siamese.train(
        faces, tmp_path / "first", backbone="convnet", iterations=30, batch_size=16, workers=1, gpu=support.GPU
    )
    for data, rate in (faces, 0.0001), (mislabelled, 0.002):
        solver = siamese.generate(data, tmp_path / str(rate), weights=tmp_path / "first/model.caffemodel")
        assert json.loads((solver.parent / "run.json").read_text())["chosen"]["learning_rate"] == rate


def test_a_run_of_our_length_stops_when_validation_does_not_improve(tmp_path):
    data = write_identities(tmp_path / "data", 8, 90, (16, 16))
    words = ["train", data, "--out", tmp_path / "run", "--workers", 1, *device()]
    messages, metrics = cli(*words).stderr, siamese.load(tmp_path / "run").metrics
    assert "validation has not improved" in messages
    assert metrics["history"]["validation"][-1]["step"] < metrics["planned_steps"]
    assert "already trained" in cli(*words).stderr


@given(st.lists(st.floats(0, 0.5), min_size=1, max_size=12), st.floats(0, 0.05))
def test_the_kept_step_was_kept_when_it_was_validated_and_is_no_worse_than_the_start(errors, tolerance):
    history = History(tolerance=tolerance)
    for step, error in enumerate(errors):
        history.add_validation(step, error)
        if history.best_step() == step:
            on_disk = step
    assert history.best_step() == on_disk and errors[on_disk] <= min(errors[0], min(errors) + tolerance)


def test_an_onnx_file_is_a_backbone_whose_order_of_colours_is_found(trained, faces, onnxruntime, tmp_path):
    theirs, images = siamese.load(trained), sorted(faces.glob("*/00.png"))
    theirs.export(tmp_path / "net.ONNX")
    pixels = {"mean": theirs.card.preprocessing.mean, "scale": theirs.card.preprocessing.scale}
    options = {"backbone": tmp_path / "net.ONNX", "gpu": support.GPU, "workers": 1, **pixels}
    model = siamese.train(faces, tmp_path / "as_it_is", iterations=0, **options)
    np.testing.assert_allclose(model.embed(images), theirs.embed(images), atol=1e-4)
    tuned = siamese.train(faces, tmp_path / "tuned", iterations=3, batch_size=8, rgb=True, **options)
    assert tuned.card.preprocessing.rgb and [point["step"] for point in tuned.metrics["history"]["validation"]] == [
        0,
        3,
    ]


def test_a_feature_that_ends_in_a_reshape_still_learns(faces, tmp_path):
    folded = layer("Reshape", "folded", "first", more="reshape_param { shape { dim: 0 dim: 1 dim: -1 dim: 2 } }")
    net = write(tmp_path, inputs(data=(1, 3, 8, 8)) + conv("first", "data") + folded)
    for steps in 1, 3:
        siamese.train(faces, tmp_path / str(steps), backbone=net, iterations=steps, workers=1, gpu=support.GPU)
    early, late = (read_weights(tmp_path / f"{n}/snapshots/train_iter_{n}.caffemodel")["first"][0] for n in (1, 3))
    assert np.abs(early - late).max() > 1e-4


def test_weights_alone_never_lose_a_layer_of_their_run(faces, tmp_path):
    words = [faces, "--out", tmp_path / "first", "--iterations", 2]
    cli("generate", *words)
    edit(tmp_path / "first/train.prototxt", 'name: "ip1"', 'name: "mine"')
    cli("train", *words)
    further = ["generate", faces, "--out", tmp_path / "further", "--weights", tmp_path / "first/model.caffemodel"]
    assert "found weights for layer 'mine', which lenet lacks" in refusal(*further)
    said = cli(*further, "--backbone", tmp_path / "first/deploy.prototxt").stderr
    assert "starting fresh: no layer" in said
