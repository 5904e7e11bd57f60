"""The Python API: what it takes, what it refuses, and what it leaves as it was."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import cv2
import numpy as np
import pytest

import caffe_siamese_tools as siamese
import support
from caffe_siamese_tools.system.devices import on_device
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text, run_apart
from support import cli, refusal
from support_training import flat

SMALL = {"iterations": 4, "size": 16, "batch_size": 8, "solver": "SGD", "gpu": support.GPU}
needs_mpi = pytest.mark.skipif(not find_spec("mpi4py"), reason="the mpi extra is not installed")


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    return handlers, sys.stderr, os.fstat(2).st_ino, dict(os.environ), os.getcwd(), len(os.listdir("/proc/self/fd"))


def test_train_can_be_called_again_and_leaves_the_process_as_it_was(faces, tmp_path, capfd):
    before = process_state()
    first = siamese.train(faces, out=tmp_path / "first", **SMALL)
    with ThreadPoolExecutor(1) as other_thread:
        second = other_thread.submit(siamese.train, faces, tmp_path / "second", **SMALL).result()
    assert process_state() == before and isinstance(first, siamese.Model)
    assert first.metrics["eer"] == pytest.approx(second.metrics["eer"])
    assert "step 4 of 4" in capfd.readouterr().err
    load_net_text('layer { type: "Input" top: "x" input_param { shape { dim: 1 } } }', caffe.TEST)
    assert capfd.readouterr() == ("", "")  # Caffe is as quiet as before


@needs_mpi
def test_so_it_can_with_workers(faces, tmp_path):
    for name, workers in [("a", 2), ("b", 1), ("c", 2)]:
        siamese.train(faces, tmp_path / name, workers=workers, **SMALL)
        np.testing.assert_allclose(
            flat(tmp_path / name / "model.caffemodel"), flat(tmp_path / "a/model.caffemodel"), atol=2e-6
        )


@needs_mpi
def test_and_in_a_script_under_a_launcher(faces, tmp_path):
    script = f"""
import os, signal, sys
import caffe_siamese_tools as siamese
state = lambda: (signal.getsignal(signal.SIGTERM), sys.stderr, os.fstat(2).st_ino)
before = state()
for out in "ab":
    model = siamese.train({str(faces)!r}, out, **{SMALL})
    assert state() == before
os.write(1, b"%d " % model.metrics["best_step"])
"""
    done = support.run(*support.MPIEXEC, "-n", 2, sys.executable, "-c", script, cwd=tmp_path)
    assert done.stdout == "4 4 " and "Creating layer" not in done.stderr
    assert "Iteration" in (tmp_path / "b/caffe.log").read_text()


def test_ctrl_c_takes_a_snapshot_and_reaches_the_caller(faces, tmp_path, capfd):
    def interrupt():
        while not list(tmp_path.glob("snapshots/*.npz")):
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            siamese.train(faces, tmp_path, **{**SMALL, "iterations": 2000})
    finally:
        signal.signal(signal.SIGINT, earlier)
    step = capfd.readouterr().err.split("stopped at step ")[1].split(";")[0]
    assert (tmp_path / f"snapshots/train_iter_{step.replace(',', '')}.npz").exists()
    assert siamese.load(tmp_path).metrics is None


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"iteration": 5}, "did you mean 'iterations'"),
        ({"iterations": -1}, "'iterations' is -1, wanted a whole number"),
        ({"iterations": 2.5}, "wanted a whole number"),
        ({"mirror": "yes"}, "wanted true or false"),
        ({"layout": "twins"}, "wanted one of all-pairs"),
        ({"channels": True}, "wanted 1 or 3"),
        ({"size": (8, 8, 3)}, "wanted a side or HEIGHTxWIDTH"),
        ({"workers": 0}, "'workers' is 0"),
        ({"gpu": "first"}, "'gpu' is 'first'"),
        ({"test": 5}, "wanted a path"),
        ({"label_pattern": "("}, "wanted a regular expression"),
    ],
)
def test_keywords_are_checked_before_anything_is_written(keywords, words, faces, tmp_path):
    with pytest.raises(siamese.InputError, match=words):
        siamese.train(faces, tmp_path / "run", **keywords)
    assert not list(tmp_path.iterdir())


def test_keywords_and_options_make_the_same_run(faces, tmp_path):
    words = "--size", "16x18", "--mean", "1,2,3", "--no-normalize", "--no-identity", "x", "--no-identity", "7"
    cli("generate", faces, "--out", tmp_path / "a", *words)
    solver = siamese.generate(
        faces, tmp_path / "b", size=(16, 18), mean=np.arange(1, 4), normalize=False, no_identity=["x", 7]
    )
    assert solver == tmp_path / "b/solver.prototxt"
    assert (tmp_path / "a/run.json").read_text() == (tmp_path / "b/run.json").read_text()


def test_the_methods_check_their_keywords_too(trained, strangers):
    model = siamese.load(trained)
    for call in [
        lambda: model.evaluate(strangers, ways=1),
        lambda: model.evaluate(None),
        lambda: model.calibrate(strangers, far=2),
        lambda: model.export("m.onnx", overwrite=True),
        lambda: model.embed([], workers=-1),
        lambda: siamese.load(trained, gpu=-1),
        lambda: siamese.generate(strangers, ""),
        lambda: siamese.convert("absent", trained / "report.html"),
        lambda: model.export(trained / "model.caffemodel", force=True),
        lambda: model.save_embeddings(strangers, trained / "seen.npz", force=True),
        lambda: siamese.load(trained, scale=2),
    ]:
        with pytest.raises(siamese.InputError):
            call()


def test_evaluate_and_calibrate_give_what_the_commands_print(trained, strangers, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    model = siamese.load(run)
    assert model.evaluate(strangers, ways=3) == json.loads(
        cli("evaluate", run, strangers, "--ways", 3, "--json").stdout
    )
    result = model.calibrate(strangers, far=0.01)
    assert result["threshold"] == model.card.threshold.distance == siamese.load(run).card.threshold.distance
    assert result == json.loads(cli("calibrate", run, strangers, "--far", 0.01, "--workers", 2, "--json").stdout)


def test_paths_arrays_and_bytes_are_the_same_image(trained, faces):
    model, path = siamese.load(trained), faces / "person0/00.png"
    array = cv2.imread(str(path))
    rows = model.embed(
        iter([str(path), path, path.read_bytes(), bytearray(path.read_bytes()), array, np.asfortranarray(array)])
    )
    np.testing.assert_allclose(rows, np.tile(rows[0], (6, 1)), atol=1e-6)
    greys = model.embed([array[..., 0], array[..., :1], array[..., [0, 0, 0]]])
    np.testing.assert_allclose(greys, np.tile(greys[0], (3, 1)), atol=1e-6)
    np.testing.assert_allclose(model.embed(np.stack([array, array])), rows[:2], atol=1e-6)


@pytest.mark.parametrize(
    "image",
    [
        None,
        3,
        [[0]],
        b"",
        b"text",
        np.zeros((9, 9, 3)),
        *(np.zeros(shape, np.uint8) for shape in [9, (3, 9, 9), (9, 9, 4), (0, 9)]),
    ],
)
def test_anything_else_is_no_image(trained, faces, image):
    with pytest.raises(siamese.InputError, match=r"^image 1: "):
        siamese.load(trained).compare(faces / "person0/00.png", image)


@pytest.mark.parametrize(
    "images", ["a.jpg", np.array("a.jpg"), b"data", np.zeros((9, 9, 3), np.uint8), np.zeros((9, 9), np.uint8), None]
)
def test_one_image_is_no_list(trained, images):
    with pytest.raises(siamese.InputError, match="wanted a list of images"):
        siamese.load(trained).embed(images)


def test_threads_can_share_a_model(trained, faces):
    model, paths = siamese.load(trained, support.GPU), sorted(faces.glob("*/*"))
    lists = [paths[start:] for start in range(0, 64, 4)]
    with ThreadPoolExecutor(4) as threads:
        for found, images in zip(threads.map(model.embed, lists), lists):
            np.testing.assert_allclose(found, model.embed(images), atol=1e-5)


def test_a_model_neither_heeds_nor_changes_the_callers_mode(trained, faces):
    """Without a GPU, a forward in GPU mode aborts."""
    script = f"""
import caffe_siamese_tools as siamese
from caffe_siamese_tools.system.pycaffe import caffe
model = siamese.load({str(trained)!r})
caffe.set_mode_gpu()
print(model.compare(*[{str(faces / "person0/00.png")!r}] * 2).same, flush=True)
caffe.Net({str(trained / "deploy.prototxt")!r}, caffe.TEST).forward()
"""
    done = support.run(sys.executable, "-c", script, status=None)
    assert done.stdout == "True\n"
    assert (done.returncode == 0) == (run_apart("caffe.set_device(0)") is None)
    assert on_device(None, threading.get_ident) != threading.get_ident()


@pytest.mark.parametrize("command", ["train", "evaluate", "calibrate", "embed", "export", "convert"])
def test_a_usage_error_points_to_that_commands_help(command):
    words = ["a", "b"] if command in ("evaluate", "calibrate", "embed") else ["a"]
    out = [] if command in ("evaluate", "calibrate") else ["--out", "c"]
    assert refusal(command, *words, *out, "--wrong").endswith(f"--wrong; see 'caffe-siamese {command} --help'")
