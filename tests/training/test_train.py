"""`train`: its results, and what happens when it is stopped, moved or starved."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest

from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.stand_ins import with_stand_ins
from support import COMMAND, cli, command, device, refusal, run, write_identities, write_image
from support_stand_ins import parsed
from support_training import STEPS, arguments, assert_same_result, flat, last_weights, start


def test_a_run_holds_its_best_model_and_says_what_it_did(trained, faces):
    figures = json.loads((trained / "metrics.json").read_text())
    errors = {entry["step"]: entry["eer"] for entry in figures["history"]["validation"]}
    assert figures["eer"] == errors[figures["best_step"]] == min(errors.values()) < 0.1
    assert json.loads((trained / "model.json").read_text())["threshold"]["distance"] == figures["threshold"]
    assert "Iteration" in (trained / "caffe.log").read_text()
    model = (trained / "model.caffemodel").read_bytes()
    assert str(faces).encode() not in model and b"caffe_siamese" not in model


def weights_from_the_caffe_binary(folder, steps):
    run("caffe", "train", "--solver", folder / "solver.prototxt", env={"OPENBLAS_NUM_THREADS": "1"})
    return flat(folder / f"snapshots/caffe_iter_{steps}.caffemodel")


def test_the_caffe_binary_trains_the_same_net(faces, tmp_path):
    """Only for some steps: native layers round differently, and in a long run that tips a ReLU or a maximum."""
    cli(*arguments(faces, tmp_path, "--iterations", 10))
    np.testing.assert_allclose(weights_from_the_caffe_binary(tmp_path, 10), last_weights(tmp_path, 10), atol=1e-4)


def test_the_caffe_binary_ends_a_long_run_alike_on_the_same_layers(straight, tmp_path):
    folder = shutil.copytree(straight, tmp_path / "run")
    solver, net = folder / "solver.prototxt", folder / "train.prototxt"
    solver.write_text(solver.read_text().replace(str(straight), str(folder)))
    if not device():
        net.write_text(to_text(with_stand_ins(parsed(net.read_text()))))
    tolerance = 1e-4 if device() else 0  # a GPU sums in no fixed order
    np.testing.assert_allclose(weights_from_the_caffe_binary(folder, STEPS), last_weights(straight), atol=tolerance)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_weights_after_a_move(stop, faces, straight, tmp_path):
    process = start(faces, tmp_path / "here")
    process.send_signal(stop)
    said = process.communicate()[1]
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert stop == signal.SIGKILL or "the same command resumes" in said
    folder = tmp_path / "there"
    (tmp_path / "here").rename(folder)
    assert "resuming from step" in cli(*arguments(faces, folder, "--iterations", STEPS)).stderr
    assert_same_result(folder, straight)
    assert str(folder / "train.prototxt") in (folder / "solver.prototxt").read_text()


def test_a_folder_in_use_and_changed_data_are_refused(faces, tmp_path):
    data, folder = shutil.copytree(faces, tmp_path / "data"), tmp_path / "run"
    again = arguments(data, folder, "--iterations", STEPS)
    process = start(data, folder)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "in use" in command(*again, status=2).stderr
    finally:
        process.kill()
        process.communicate()
    (data / "person0/00.png").unlink()
    assert "data has changed" in cli(*again, status=2).stderr


def test_a_failed_write_or_a_damaged_snapshot_loses_nothing(faces, straight, tmp_path):
    folder = shutil.copytree(straight, tmp_path / "run")
    again = arguments(faces, folder, "--iterations", STEPS)
    (folder / "metrics.json").unlink()
    state = folder / f"snapshots/train_iter_{STEPS}.solverstate"
    state.write_bytes(state.read_bytes()[:1000])
    before = {path: path.read_bytes() for path in [*folder.glob("snapshots/*"), folder / "model.caffemodel"]}

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    assert "File too large" in command(*again, status=2, preexec_fn=fill_the_disk).stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in before} == before
    assert "trying an older one" in cli(*again).stderr
    assert_same_result(folder, straight)


@pytest.mark.parametrize("free", [2.5, 0.5])  # in models: too little for a snapshot, and for the model itself
def test_a_full_disk_is_reported(free, faces, straight, tmp_path):
    if run("unshare", "-rm", "true", status=None).returncode:
        pytest.skip("a small disk needs a mount namespace")
    size = int(free * (straight / "model.caffemodel").stat().st_size) + 2**17
    on_small_disk = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs {tmp_path} && "$@"', "sh"]
    done = run(*on_small_disk, *COMMAND, *arguments(faces, tmp_path / "run", "--iterations", 2), status=2)
    assert done.stderr.endswith("No space left on device\n")


def test_a_finished_run_is_left_alone(faces, straight):
    before = {path: path.stat().st_mtime_ns for path in straight.glob("*.*")}
    assert "equal error rate" in cli(*arguments(faces, straight, "--iterations", STEPS)).stdout
    assert "--iterations was 400" in cli(*arguments(faces, straight, "--iterations", 5), status=2).stderr
    assert {path: path.stat().st_mtime_ns for path in before} == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--learning-rate", 1e6, "--no-normalize"], "diverged"),
        (["--learning-rate", 1e6, "--no-normalize", "--native"], "diverged"),
        (["--layout", "slice", "--same-ratio", 0.001], "no same pair"),
    ],
)
def test_hopeless_training_stops_with_the_cause(options, words, faces, tmp_path):
    assert words in cli(*arguments(faces, tmp_path, "--iterations", 100, *options), status=2).stderr.splitlines()[-1]


def test_collapsed_embeddings_stop_training(tmp_path):
    for image in range(24):  # they differ only in a corner that the crop leaves out
        pixels = np.full((16, 64), 9, np.uint8)
        pixels[0, 0] = 10 + image
        write_image(tmp_path / f"data/{image % 3}/{image}.png", pixels)
    cropped = "--size", "16x64", "--crop", 16, "--iterations", 1
    assert "collapsed" in cli(*arguments(tmp_path / "data", tmp_path / "run", *cropped), status=2).stderr


def test_a_bad_image_is_reported_before_anything_is_written(tmp_path):
    data = write_identities(tmp_path / "data", 3, 100, (16, 16))
    (data / "person1/51.png").write_bytes(b"not a picture")
    assert "person1/51.png" in cli(*arguments(data, tmp_path / "run"), status=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_pair_list_trains_and_a_test_set_validates(faces, tmp_path):
    lines = [f"person{a % 6}/{a // 6:02}.png,person{(a + b) % 6}/11.png,{1 - b}" for a in range(66) for b in (0, 1)]
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    other = write_identities(tmp_path / "other", 4, 5, seed=1)
    more = "--root", faces, "--test", other, "--iterations", 30, "--far", 0.1
    done = cli(*arguments(tmp_path / "pairs.csv", tmp_path / "run", *more))
    assert "training on 132 pairs" in done.stderr
    assert "40 same, 150 different" in done.stdout
    assert json.loads((tmp_path / "run/model.json").read_text())["threshold"]["far"] == 0.1


def test_identities_train_while_listed_pairs_validate(faces, tmp_path):
    other = write_identities(tmp_path / "other", 2, 2, seed=1)
    (other / "pairs.txt").write_text("person0/00.png person0/01.png 1\nperson0/00.png person1/01.png 0\n")
    done = cli(*arguments(faces, tmp_path / "run", "--test", other / "pairs.txt", "--iterations", 5))
    assert "layout all-pairs" in done.stderr and "1 same, 1 different" in done.stdout
    assert "Test net output" in run("caffe", "train", "--solver", tmp_path / "run/solver.prototxt").stderr


def test_a_model_that_the_user_put_into_a_generated_run_is_kept(faces, tmp_path):
    cli("generate", *arguments(faces, tmp_path)[1:])
    (tmp_path / "model.caffemodel").write_text("mine")
    assert "would replace it" in cli(*arguments(faces, tmp_path), status=2).stderr
    assert (tmp_path / "model.caffemodel").read_text() == "mine"


def test_an_edit_to_the_generated_preprocessing_reaches_the_model(faces, tmp_path):
    given = arguments(faces, tmp_path, "--iterations", 2, "--scale", 0.25)
    cli("generate", *given[1:])
    net = tmp_path / "train.prototxt"
    net.write_text(net.read_text().replace("scale: 0.25", "scale: 0.03"))
    cli(*given)
    assert json.loads((tmp_path / "model.json").read_text())["preprocessing"]["scale"] == 0.03


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("solver", '"poly"', '"cosine"', "lr_policy 'cosine'"),
        ("solver", '"poly"', '"step"', "stepsize 0"),
        ("solver", '"SGD"', '"RMSProp"', "momentum"),
        ("solver", "max_iter", "# max_iter", "max_iter 0"),
        ("solver", "/train.prototxt", "/mine.prototxt", "the run's own nets"),
        ("train", '"ReLU"', '"Relu"', "'Relu'"),
    ],
)
def test_a_slip_in_an_edit_is_refused_before_caffe_aborts(name, old, new, words, faces, tmp_path):
    cli("generate", *arguments(faces, tmp_path)[1:])
    path = tmp_path / f"{name}.prototxt"
    path.write_text(path.read_text().replace(old, new))
    message = refusal(*arguments(faces, tmp_path))
    assert path.name in message and words in message


def test_a_snapshot_of_another_solver_is_refused(faces, straight, tmp_path):
    folder = shutil.copytree(straight, tmp_path / "run")
    (folder / "metrics.json").unlink()
    solver = folder / "solver.prototxt"
    solver.write_text(solver.read_text().replace('"SGD"', '"Adam"'))
    assert "edited since" in refusal(*arguments(faces, folder, "--iterations", STEPS))


def test_weights_added_to_the_solver_are_loaded_and_stay(faces, straight, tmp_path):
    given = arguments(faces, tmp_path, "--iterations", 1, "--learning-rate", 0)
    cli("generate", *given[1:])
    solver = tmp_path / "solver.prototxt"
    edited = solver.read_text() + f'weights: "{straight}/model.caffemodel"\n'
    solver.write_text(edited)
    cli(*given)
    assert solver.read_text() == edited
    np.testing.assert_array_equal(flat(tmp_path / "model.caffemodel"), flat(straight / "model.caffemodel"))


def test_a_run_folder_is_named_in_utf8_whatever_the_locale(faces, tmp_path):
    no_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command(*arguments(faces, tmp_path / "läuft", "--iterations", 2), env=no_locale)
    run("caffe", "train", "--solver", tmp_path / "läuft/solver.prototxt")
    assert "not UTF-8" in refusal(*arguments(faces, tmp_path / "l\udce4uft"))


def test_the_demo_learns_fashion_mnist(tmp_path):
    shown = command("demo", "--out", tmp_path, "--iterations", 200, *device()).stdout
    assert "4,995,000 same" in shown
    assert float(shown.split("equal error rate")[1].split("%")[0]) < 13


def test_what_a_killed_run_leaves_behind_is_cleared_by_the_next(faces, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    process = start(faces, tmp_path / "run")
    process.kill()
    process.communicate()
    assert list(tmp_path.glob("run/.caffe-siamese-scratch/*")) and not list(tmp_path.glob("temporary/*"))
    cli(*arguments(faces, tmp_path / "run", "--iterations", STEPS))
    assert [path.name for path in tmp_path.glob("run/**/.*")] == [".lock"]


def test_up_to_five_damaged_images_are_named(tmp_path):
    data = write_identities(tmp_path / "data", 3, 5)
    for person in range(3):
        (data / f"person{person}/00.png").write_bytes(b"not a picture")
    assert refusal("train", data, "--out", tmp_path / "run").count("cannot be decoded") == 3
