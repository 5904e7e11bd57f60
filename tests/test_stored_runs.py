"""Runs of earlier formats open whole. The releases that had those write them, from this repository's history."""

import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import caffe_siamese_tools as siamese
from support import COMMAND, ROOT, cli, edit, refusal, run, write_identities
from support_images import by_pillow, ink, strokes
from support_training import STEPS, arguments, assert_same_result, last_weights

pytestmark = pytest.mark.checkout
RELEASES = {1: "6d34880", 2: "38ffdc9", 3: "0fa5d20"}  # by format


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return release_of(RELEASES[1], tmp_path_factory.mktemp("release"))


def release_of(commit, folder):
    """The environment in which `COMMAND` is that release."""
    run("git", "-C", ROOT, "archive", "--output", folder / "code.tar", commit, "python_layers", "tools")
    run("tar", "-xf", "code.tar", cwd=folder)
    return {"PYTHONPATH": f"{folder}/python_layers:{folder}/tools"}


@pytest.fixture(scope="module")
def finished_once(release, faces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run(*COMMAND, *arguments(faces, folder, "--iterations", 40), env=release)
    assert json.loads((folder / "run.json").read_text())["format"] == 1
    return folder


@pytest.fixture
def finished(finished_once, tmp_path):
    return shutil.copytree(finished_once, tmp_path / "run")


def stop_early(release, words, folder):
    process = subprocess.Popen(
        [*COMMAND, *map(str, words)], env={**os.environ, **release}, stderr=subprocess.PIPE, text=True
    )
    while not list(folder.glob("snapshots/*.npz")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    process.send_signal(signal.SIGTERM)
    assert "stopped at step" in process.communicate()[1]


def test_a_finished_run_gives_the_same_embeddings_figures_and_verdicts(release, finished, faces, strangers, tmp_path):
    data = shutil.copytree(strangers, tmp_path / "data")
    (data / "person0/transparent.png").write_bytes(by_pillow(ink((9, 99, 199), strokes()), "PNG"))
    before = {path: path.read_bytes() for path in finished.rglob("*.*")}
    run(*COMMAND, "embed", finished, data, "--out", tmp_path / "then.npz", env=release)
    cli("embed", finished, data, "--out", tmp_path / "now.npz")
    with np.load(tmp_path / "then.npz") as then, np.load(tmp_path / "now.npz") as now:
        np.testing.assert_allclose(now["embeddings"], then["embeddings"], atol=1e-6)
        assert (now["labels"] == then["labels"]).all() and (now["paths"] == then["paths"]).all()
    then = json.loads(run(*COMMAND, "evaluate", finished, data, "--json", env=release).stdout)
    now = siamese.load(finished).evaluate(data, report=tmp_path / "report.html")
    assert {key: now[key] for key in then} == then
    assert {path: path.read_bytes() for path in finished.rglob("*.*")} == before
    assert "already trained" in cli(*arguments(faces, finished, "--iterations", 40)).stderr


def test_it_is_checked_for_leaks_as_far_as_it_can_be(release, finished, faces, strangers, tmp_path):
    mixed = shutil.copytree(faces, shutil.copytree(strangers, tmp_path / "mixed") / "old").parent
    assert siamese.load(finished).evaluate(mixed)["left_out_images"] == 72
    assert "trained on this" in refusal("calibrate", finished, mixed / "old")
    run(*COMMAND, "calibrate", finished, strangers, env=release)
    assert "at_threshold" not in siamese.load(finished).evaluate(strangers)
    edit(finished / "train.prototxt", str(faces), "/gone")
    assert "cannot tell which images the model was trained on" in cli("evaluate", finished, faces).stderr


def test_it_can_be_calibrated_exported_and_trained_further(finished, faces, strangers, tmp_path, onnxruntime):
    model, image = siamese.load(finished), [faces / "person0/00.png"]
    before = model.embed(image)
    model.calibrate(strangers, far=0.01)
    assert model.export(tmp_path / "model.onnx") < 1e-4
    assert siamese.load(finished).card == model.card
    further = siamese.train(
        faces, tmp_path / "further", weights=finished / "model.caffemodel", iterations=1, learning_rate=0
    )
    np.testing.assert_allclose(further.embed(image), before, atol=1e-6)


def test_a_stopped_run_resumes_from_its_weights_and_history(release, faces, tmp_path):
    words = arguments(faces, tmp_path, "--iterations", STEPS)
    stop_early(release, words, tmp_path)
    step = max(int(path.stem.split("_")[-1]) for path in tmp_path.glob("snapshots/*.npz"))
    stored, card = last_weights(tmp_path, step), siamese.load(tmp_path).card
    edit(tmp_path / "train.prototxt", "layer {", "# my note\nlayer {", 1)
    edit(tmp_path / "solver.prototxt", "base_lr: 0.01", "base_lr: 0")
    edit(tmp_path / "solver.prototxt", "momentum: 0.9", "momentum: 0")
    said = cli(*words).stderr
    assert f"resuming from step {step} " in said and "flatter" not in said
    np.testing.assert_array_equal(last_weights(tmp_path), stored)
    model = siamese.load(tmp_path)
    assert model.card.preprocessing == card.preprocessing and "# my note" in (tmp_path / "train.prototxt").read_text()
    assert [point["step"] for point in model.metrics["history"]["validation"]] == list(range(20, STEPS + 1, 20))


def test_so_does_one_with_copies_but_not_one_whose_data_has_changed(release, tmp_path):
    data, folder = write_identities(tmp_path / "data", 4, 8), tmp_path / "run"
    shutil.copy(data / "person0/00.png", data / "person0/copy.png")
    words = arguments(data, folder, "--iterations", STEPS)
    stop_early(release, words, folder)
    (data / "person0/copy.png").rename(tmp_path / "copy.png")
    assert "data has changed" in refusal(*words)
    (tmp_path / "copy.png").rename(data / "person0/copy.png")
    said = cli(*words).stderr
    assert "resuming from step" in said and "may flatter it" in said


def test_a_generated_run_trains_with_its_edits(release, faces, tmp_path):
    words = arguments(faces, tmp_path, "--iterations", 2)
    run(*COMMAND, "generate", *words[1:], env=release)
    edit(tmp_path / "train.prototxt", "pool: MAX", "pool: AVE")
    cli(*words)
    assert (
        "pool: AVE" in (tmp_path / "deploy.prototxt").read_text() and siamese.load(tmp_path).metrics["best_step"] == 2
    )


def test_a_run_on_all_parts_of_a_split_knows_that_it_saw_them(release, tmp_path):
    for seed, part in enumerate(["train", "test"]):
        write_identities(tmp_path / "data" / part, 4, 6, seed=seed)
    run(*COMMAND, *arguments(tmp_path / "data", tmp_path / "run", "--iterations", 2), env=release)
    assert "trained on this" in refusal("calibrate", tmp_path / "run", tmp_path / "data")


@pytest.mark.parametrize("version", [2, 3])
def test_a_later_format_resumes_to_the_same_model_and_identifies(version, faces, strangers, tmp_path):
    release = release_of(RELEASES[version], tmp_path)
    whole, stopped = (arguments(faces, tmp_path / name, "--iterations", STEPS) for name in ("whole", "stopped"))
    run(*COMMAND, *whole, env=release)
    stop_early(release, stopped, tmp_path / "stopped")
    assert json.loads((tmp_path / "stopped/run.json").read_text())["format"] == version
    assert (
        "resuming from step" in cli(*stopped).stderr
        and "already trained" in cli(*whole, "--loss", "contrastive").stderr
    )
    assert_same_result(tmp_path / "stopped", tmp_path / "whole")

    then = json.loads(run(*COMMAND, "evaluate", tmp_path / "whole", strangers, "--json", env=release).stdout)
    model = siamese.load(tmp_path / "whole")
    now = model.evaluate(strangers, report=tmp_path / "report.html")
    assert {key: now[key] for key in then} == then
    assert model.identify(strangers, [strangers / "person2/00.png"], far=0.3)[0].identity == "person2"
