"""`--loss`, from the options to a shipped model."""

import json
import re

import numpy as np
import pytest

import caffe_siamese_tools as siamese
from caffe_siamese.options import read_param_str
from caffe_siamese_tools.nets.anatomy import loss_layer
from caffe_siamese_tools.nets.losses import LOSS_NAMES
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.nets.weights import read_weights
from caffe_siamese_tools.system.pycaffe import pb
from support import cli, device, edit, refusal, run, write_identities
from support_training import STEPS, arguments, assert_same_result, start

OTHER_LOSSES = LOSS_NAMES[1:]


def loss_of(folder, name="train"):
    layer, _ = loss_layer(parse((folder / f"{name}.prototxt").read_text(), pb.NetParameter(), name), name)
    return layer.python_param.layer, read_param_str(layer.python_param.param_str)


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """Six people, forgeries of two, and images of nobody in particular."""
    folder = write_identities(tmp_path_factory.mktemp("untidy"), 9, 12)
    for number, name in enumerate(["person0_forg", "person1_forg", "nobody"], 6):
        (folder / f"person{number}").rename(folder / name)
    return folder


@pytest.mark.parametrize("loss", OTHER_LOSSES)
def test_each_learns_from_data_with_forgeries_and_strangers(loss, untidy, tmp_path):
    options = {"forgery_suffix": "_forg", "no_identity": "nobody", "size": 16, "batch_size": 16, "workers": 1}
    model = siamese.train(untidy, tmp_path, loss=loss, iterations=100, **options)
    assert model.metrics["eer"] < 0.05 and model.metrics["forgeries"]["eer"] < 0.1
    assert set(read_weights(tmp_path / "model.caffemodel")) - {"embedding_norm"} == {"conv1", "conv2", "ip1", "feat"}
    assert "Python" not in (tmp_path / "deploy.prototxt").read_text()
    assert np.linalg.norm(model.embed([untidy / "person0/00.png"])) == pytest.approx(1)


@pytest.mark.parametrize("loss", OTHER_LOSSES)
def test_the_caffe_binary_trains_and_tests_each(loss, faces, tmp_path):
    cli("generate", faces, "--out", tmp_path, "--loss", loss, "--iterations", 60, "--size", 16, *device())
    log = run("caffe", "train", "--solver", tmp_path / "solver.prototxt").stderr
    losses = [float(value) for value in re.findall(r"Train net output #\d+: loss = (\S+)", log)]
    assert np.mean(losses[-3:]) < 0.7 * losses[0] and "Test net output" in log


def test_the_centres_resume_exactly(faces, tmp_path):
    options = ["--loss", "arcface", "--learning-rate", 0.001]
    process = start(faces, tmp_path / "stopped", *options)
    process.terminate()
    assert "stopped at step" in process.communicate()[1]
    for name in ("stopped", "whole"):
        cli(*arguments(faces, tmp_path / name, "--iterations", STEPS, *options))
    assert_same_result(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        (["triplet", "--margin", 0.3, "--loss-options", "mining: batch-hard"], {"margin": 0.3, "mining": "batch-hard"}),
        (["supcon", "--loss-options", '{"temperature": 2e-1}'], {"temperature": 0.2}),
        (["arcface", "--margin", 0.1, "--turns"], {"angular_margin": 0.1, "identities": 24}),
        (["contrastive", "--loss-options", "margin: 0.9"], {"margin": 0.9, "positive_margin": 0.3}),
    ],
)
def test_options_reach_the_layer_and_outlast_an_edit_of_the_tower(options, wanted, faces, tmp_path):
    words = ["generate", faces, "--out", tmp_path, "--size", 16, *device(), "--loss", *options]
    cli(*words)
    assert loss_of(tmp_path)[1].items() >= wanted.items()
    tested = loss_of(tmp_path, "test")
    edit(tmp_path / "train.prototxt", "pool: MAX", "pool: AVE")
    cli(*words)
    assert "pool: AVE" in (tmp_path / "test.prototxt").read_text() and loss_of(tmp_path, "test") == tested


def test_class_centres_learn_among_many_identities_and_their_model_can_be_trained_further(tmp_path, onnxruntime):
    """Each centre's own images come seldom here, which collapses a net whose embeddings are not centred."""
    data = write_identities(tmp_path / "data", 300, 4, (12, 12))
    options = {"turns": True, "mirror_identities": True, "learning_rate": 0.005, "workers": 1}
    model = siamese.train(data, tmp_path / "run", loss="arcface", iterations=150, **options)
    assert model.metrics["eer"] < 0.1 and model.export(tmp_path / "run.onnx") < 1e-4
    weights, image = tmp_path / "run/model.caffemodel", [data / "person0/00.png"]
    np.testing.assert_allclose(
        siamese.train(
            data,
            tmp_path / "again",
            weights=weights,
            iterations=0,
            test=write_identities(tmp_path / "new", 6, 6, (12, 12), 1),
        ).embed(image),
        model.embed(image),
        atol=1e-5,
    )


def test_fresh_centres_neither_change_nor_harm_a_net_that_suits_the_data(tmp_path):
    data = write_identities(tmp_path / "data", 100, 4, (12, 12))
    options = {"turns": True, "mirror_identities": True, "workers": 1, "iterations": 60, "learning_rate": 0.002}
    siamese.train(data, tmp_path / "first", **options)
    model = siamese.train(
        data, tmp_path / "run", loss="arcface", weights=tmp_path / "first/model.caffemodel", **options
    )
    assert (tmp_path / "run/deploy.prototxt").read_text() == (tmp_path / "first/deploy.prototxt").read_text()
    assert max(point["eer"] for point in model.metrics["history"]["validation"]) < 0.1


def test_a_loss_edited_to_have_centres_must_not_keep_the_test_nets_name(faces, tmp_path):
    words = ["generate", faces, "--out", tmp_path, "--loss", "supcon"]
    cli(*words)
    edit(tmp_path / "train.prototxt", "SupConLoss", "ArcFaceLoss")
    edit(tmp_path / "train.prototxt", "temperature: 0.05", "identities: 6")
    assert "only one of them has class centres" in refusal(*words)


def test_an_arcface_model_is_normalised_even_without_the_layer_for_it(faces, tmp_path):
    words = ["generate", faces, "--out", tmp_path, "--loss", "arcface"]
    cli(*words)
    edit(tmp_path / "train.prototxt", 'bottom: "unit"', 'bottom: "embedding_norm"')
    cli(*words)
    assert json.loads((tmp_path / "model.json").read_text())["normalize"]


@pytest.mark.parametrize("loss", OTHER_LOSSES)
def test_listed_pairs_can_validate_but_not_train(loss, faces, strangers, tmp_path):
    pairs = tmp_path / "pairs.txt"
    lines = (f"{strangers}/person0/{n:02}.png {strangers}/person{n % 2}/11.png {1 - n % 2}\n" for n in range(10))
    pairs.write_text("".join(lines))
    cli("generate", faces, "--out", tmp_path / "run", "--loss", loss, "--test", pairs)
    assert loss_of(tmp_path / "run", "test") == ("ContrastiveLoss", {"margin": 1})
    assert f"--loss {loss} wants identities" in refusal("generate", pairs, "--out", tmp_path / "no", "--loss", loss)
