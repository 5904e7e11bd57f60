"""What is shipped is what was trained, whatever the user edits; and no edit aborts Caffe."""

import json
import shutil
import signal

import numpy as np
import pytest

import caffe_siamese_tools as siamese
from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.nets.weights import read_weights
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text
from support import COMMAND, MPIEXEC, cli, edit, refusal, run, without_banners
from support_training import STEPS, arguments, flat, start

FROZEN = "--iterations", 1, "--learning-rate", 0, "--distort", 0


@pytest.fixture(scope="module")
def stopped_once(faces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    process = start(faces, folder)
    process.send_signal(signal.SIGINT)
    assert "stopped at step" in process.communicate()[1]
    return folder


@pytest.fixture
def stopped(stopped_once, tmp_path):
    return shutil.copytree(stopped_once, tmp_path / "run")


@pytest.fixture
def finished(straight, tmp_path):
    return shutil.copytree(straight, tmp_path / "run")


def generated(faces, folder, *options):
    """Returns the command that trains it."""
    words = arguments(faces, folder, *options)
    cli("generate", *words[1:])
    return words


def compared_in_training(folder, weights, blob):
    """A batch of the train net, and what its loss compares."""
    net = load_net_text((folder / "train.prototxt").read_text(), caffe.TEST)
    net.copy_from(str(weights))
    net.forward()
    images = net.blobs["data"].data / np.float32(siamese.load(folder, weights=weights).card.preprocessing.scale)
    return images, net.blobs[blob].data.copy()


def assert_ships_what_it_trains(folder, blob, weights=None):
    model = siamese.load(folder, **({"weights": weights} if weights else {}))
    images, wanted = compared_in_training(folder, weights or folder / "model.caffemodel", blob)
    pixels = np.round(images + model.card.preprocessing.mean[0]).astype(np.uint8).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(model.embed(pixels[: len(wanted)]), wanted, atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tower_edited_in_the_train_net_alone_ships(layout, faces, tmp_path):
    words = generated(faces, tmp_path, "--layout", layout, *FROZEN)
    edit(tmp_path / "train.prototxt", "pool: MAX", "pool: AVE")
    edit(tmp_path / "train.prototxt", "num_output: 500", "num_output: 30")
    edit(tmp_path / "train.prototxt", "height: 16, width: 16", "height: 18, width: 20")
    cli(*words)
    assert_ships_what_it_trains(tmp_path, "unit_a" if layout == "towers" else "unit")
    assert "Test net output" in run("caffe", "train", "--solver", tmp_path / "solver.prototxt").stderr


def test_a_deleted_normalisation_ships(faces, tmp_path):
    words = generated(faces, tmp_path, *FROZEN)
    net = tmp_path / "train.prototxt"
    net.write_text("layer {".join(layer for layer in net.read_text().split("layer {") if "L2Normalize" not in layer))
    edit(net, 'bottom: "unit"', 'bottom: "feat"')
    cli(*words)
    assert json.loads((tmp_path / "model.json").read_text())["normalize"] is False
    assert_ships_what_it_trains(tmp_path, "feat")


def test_a_snapshot_of_caffe_train_is_scored_in_the_edited_tower(faces, tmp_path):
    generated(faces, tmp_path, *FROZEN)
    edit(tmp_path / "train.prototxt", "pool: MAX", "pool: AVE")
    run("caffe", "train", "--solver", tmp_path / "solver.prototxt")
    assert_ships_what_it_trains(tmp_path, "unit", tmp_path / "snapshots/caffe_iter_1.caffemodel")


def test_the_same_edit_in_every_net_and_what_only_training_heeds_are_left_as_written(faces, tmp_path):
    words = generated(faces, tmp_path, *FROZEN)
    nets = [tmp_path / f"{name}.prototxt" for name in ("train", "test", "deploy")]
    for net in nets:
        edit(net, "pool: MAX", "pool: AVE  # mine")
    edit(nets[0], '"xavier"', '"msra"')
    edit(
        nets[0],
        'layer {\n  name: "feat"',
        'layer { type: "Dropout" bottom: "ip1" top: "ip1" }\nlayer {\n  name: "feat"',
    )
    edit(nets[2], "dim: 1\n      dim: 1", "dim: 10\n      dim: 1")
    before = [net.read_text() for net in nets]
    cli(*words)
    assert [net.read_text() for net in nets] == before
    assert_ships_what_it_trains(tmp_path, "unit")


@pytest.mark.parametrize(
    ("name", "old", "new", "count", "words"),
    [
        ("deploy.prototxt", "pool: MAX", "pool: AVE", -1, "layer 'pool1' was edited"),
        ("test.prototxt", "pool: MAX", "pool: AVE", -1, "layer 'pool1' was edited"),
        ("test.prototxt", "scale: 0.25", "scale: 0.5", -1, "scale was edited"),
        ("model.json", '"scale": 0.25', '"scale": 0.5', -1, "scale was edited"),
        ("train.prototxt", "pool: MAX", "pool: AVE", 1, "the two towers differ at layer 'pool1'"),
        ("train.prototxt", '"conv1_0"', '"mine"', 1, "do not share the parameters of 'conv1'"),
        ("train.prototxt", 'bottom: "conv1"', 'bottom: "cnov1"', 1, "'cnov1'"),
    ],
)
def test_an_edit_that_cannot_be_honoured_is_refused_and_stays(name, old, new, count, words, faces, tmp_path):
    command = generated(faces, tmp_path, "--layout", "towers", "--scale", 0.25)
    edit(tmp_path / name, old, new, count)
    edited = (tmp_path / name).read_text()
    message = refusal(*command)
    assert name in message and words in message and (tmp_path / name).read_text() == edited


def test_following_the_train_net_does_not_hide_an_edit_of_the_test_net(faces, tmp_path):
    command = generated(faces, tmp_path, "--scale", 0.25)
    edit(tmp_path / "train.prototxt", "height: 16", "height: 18")
    edit(tmp_path / "test.prototxt", "scale: 0.25", "scale: 0.5")
    assert "test.prototxt: scale was edited" in refusal(*command)
    assert "scale: 0.5" in (tmp_path / "test.prototxt").read_text()


SLIPS = [
    ('bottom: "conv1"', 'bottom: "cnov1"', "'cnov1'"),
    ('bottom: "label"', 'bottom: "lable"', "Unknown bottom blob 'lable'"),
    ('"xavier"', '"mrsa"', "layer 'conv1': Check failed: false Unknown filler name: mrsa"),
    ("kernel_size: 5", "kernel_size: 50", "layer 'conv1'"),
    ("stride: 2", "stride: 0", "layer 'pool1'"),
    ("  loss_weight: 0.0\n", "", "loss_weight must be unspecified or specified once per top"),
    ("margin:", "margn:", "unknown option 'margn'"),
    ("batch_size:", "batchsize:", "unknown option 'batchsize'"),
]


@pytest.mark.parametrize(("old", "new", "words"), SLIPS)
def test_no_slip_aborts_the_command_and_undoing_it_is_enough(old, new, words, faces, tmp_path):
    command = generated(faces, tmp_path, "--iterations", 1)
    net = tmp_path / "train.prototxt"
    sound = net.read_text()
    old = old if old in sound else old.replace("0.0", "0")  # as an old protobuf writes it
    edit(net, old, new)
    assert words in refusal(*command)
    net.write_text(sound)
    cli("generate", *command[1:])
    assert load_net_text((tmp_path / "deploy.prototxt").read_text(), caffe.TEST).blobs["feat"].count == 64


@pytest.mark.parametrize("launched_by", ["us", "mpiexec"])
def test_nor_does_one_abort_several_workers(launched_by, faces, tmp_path):
    pytest.importorskip("mpi4py", reason="the mpi extra is not installed")
    command = generated(faces, tmp_path)
    edit(tmp_path / "train.prototxt", '"xavier"', '"mrsa"')
    launcher, option = ([], ["--workers", 2]) if launched_by == "us" else ([*MPIEXEC, "-n", 2], [])
    said = without_banners(run(*launcher, *COMMAND, *command, *option, status=2).stderr)
    assert said.count("caffe-siamese:") == 1 and "Unknown filler name: mrsa" in said.splitlines()[-1]


def test_nor_does_one_abort_the_scoring_of_other_weights(finished, faces):
    edit(finished / "deploy.prototxt", "kernel_size: 5", "kernel_size: 50")
    snapshot = finished / f"snapshots/train_iter_{STEPS}.caffemodel"
    assert "deploy.prototxt: Caffe cannot run it: layer 'conv1'" in refusal(
        "evaluate", finished, faces, "--weights", snapshot
    )


@pytest.mark.parametrize(
    ("old", "new", "words"), [("scale: 0.", "scale: 1.", "scale"), ("pool: MAX", "pool: AVE", "layer 'pool1'")]
)
def test_an_edit_between_a_stop_and_a_resume_is_refused(old, new, words, faces, stopped):
    before = (stopped / "model.json").read_text(), (stopped / "deploy.prototxt").read_text()
    edit(stopped / "train.prototxt", old, new)
    assert f"{words} is not as it was when the weights were trained" in refusal(
        *arguments(faces, stopped, "--iterations", STEPS)
    )
    assert ((stopped / "model.json").read_text(), (stopped / "deploy.prototxt").read_text()) == before


def test_the_rate_asked_for_while_stopped_stays(faces, strangers, stopped):
    cli("calibrate", stopped, strangers, "--far", 0.05)
    cli(*arguments(faces, stopped, "--iterations", STEPS))
    assert siamese.load(stopped).card.threshold.far == 0.05


def test_a_threshold_is_for_the_weights_that_are_stored_when_it_is_chosen(faces, strangers, stopped):
    loaded_early = siamese.load(stopped)
    before = (stopped / "model.caffemodel").read_bytes()
    (stopped / "model.caffemodel").unlink()  # so that the end of training is sure to bring other weights
    cli(*arguments(faces, stopped, "--iterations", STEPS))
    assert (stopped / "model.caffemodel").read_bytes() != before
    assert loaded_early.calibrate(strangers) == siamese.load(stopped).calibrate(strangers)


def test_a_lost_model_is_taken_from_the_snapshot(faces, finished):
    (finished / "model.caffemodel").unlink()
    assert "taking the model from the snapshot" in cli(*arguments(faces, finished, "--iterations", STEPS)).stderr
    with np.load(finished / f"snapshots/train_iter_{STEPS}.npz") as snapshot:
        average = [snapshot[f"arr_{index}"].ravel() for index in range(len(snapshot.files) - 1)]
    np.testing.assert_array_equal(flat(finished / "model.caffemodel"), np.concatenate(average))
    assert siamese.load(finished).metrics["best_step"] == STEPS


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("solver", "max_iter: 400", "max_iter: 900", "max_iter in solver.prototxt is 900"),
        ("solver", '"poly"', '"fixed"', "solver.prototxt was edited"),
        ("train", "margin: 1.2", "margin: 1.3", "train.prototxt was edited"),
    ],
)
def test_a_finished_run_says_what_has_changed_and_what_to_do(name, old, new, words, faces, finished):
    edit(finished / f"{name}.prototxt", old, new)
    message = refusal(*arguments(faces, finished, "--iterations", STEPS))
    assert words in message and f"--weights {finished}/model.caffemodel" in message


def test_so_it_does_for_new_identities_but_not_for_data_that_is_gone(faces, strangers, tmp_path):
    data = shutil.copytree(faces, tmp_path / "data")
    words = arguments(data, tmp_path / "run", "--iterations", 1)
    cli(*words)
    shutil.copytree(strangers / "person0", data / "newcomer")
    assert "is finished, but its data has changed" in refusal(*words)
    shutil.rmtree(data)
    assert "already trained" in cli(*words).stderr


def test_the_shipped_weights_are_the_running_average(faces, tmp_path):
    steps = 30
    # The replay below is on Caffe's own layers. At a higher rate, their rounding would lead it elsewhere.
    cli(*arguments(faces, tmp_path, "--iterations", steps, "--lr-policy", "fixed", "--learning-rate", 0.01))
    best = siamese.load(tmp_path).metrics["best_step"]
    solver, shipped = caffe.get_solver(str(tmp_path / "solver.prototxt")), read_weights(tmp_path / "model.caffemodel")
    average = 0
    for step in range(1, best + 1):
        solver.step(1)
        latest = solver.net.params["feat"][0].data.astype(float)
        average += min(1, 10 / step) * (latest - average)  # it reaches back over a tenth of the steps
    assert best > 10 and np.abs(shipped["feat"][0] - average).max() < 0.02 * np.abs(latest - average).max()


def test_batch_statistics_pinned_in_the_train_net_do_not_reach_the_model(faces, tmp_path):
    words = generated(faces, tmp_path, "--backbone", "convnet", "--iterations", 2)
    edit(tmp_path / "train.prototxt", "batch_norm_param {", "batch_norm_param { use_global_stats: false")
    cli(*words)
    model, images = siamese.load(tmp_path), sorted(faces.glob("*/00.png"))
    np.testing.assert_allclose(model.embed(images[:1])[0], model.embed(images)[0], atol=1e-5)
