"""evaluate, calibrate, embed and compare, and the Python API, on a trained run."""

import json
import os
import shutil
import sys
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import roc_auc_score

import caffe_siamese_tools
import support
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model import embedder as model_module
from caffe_siamese_tools.system.forked import forked_map
from caffe_siamese_tools.system.pycaffe import pb
from support import cli, refusal


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def evaluate(*arguments):
    return json.loads(cli("evaluate", *arguments, "--json", *support.device()).stdout)


def embedded(run, data, tmp_path):
    cli("embed", run, data, "--out", tmp_path / "e.npz", "--force", *support.device())
    with np.load(tmp_path / "e.npz") as arrays:
        return arrays["embeddings"], arrays["labels"], arrays["paths"]


def all_pairs(run, data, tmp_path):
    rows, labels, _ = embedded(run, data, tmp_path)
    a, b = np.triu_indices(len(rows), 1)
    return pdist(rows), labels[a] == labels[b]


def test_evaluate_scores_what_embed_writes(trained, strangers, tmp_path):
    figures, (distances, same) = evaluate(trained, strangers), all_pairs(trained, strangers, tmp_path)
    at = figures["at_threshold"]
    assert figures["auc"] == pytest.approx(roc_auc_score(same, -distances), abs=1e-5)
    assert at["far"] == pytest.approx(np.mean(distances[~same] <= at["threshold"]))
    assert f"{figures['eer']:.2%}" in cli("evaluate", trained, strangers).stdout


def test_embed_compare_and_the_api_agree(trained, faces, tmp_path):
    rows, labels, paths = embedded(trained, faces / "person0", tmp_path)
    assert (set(labels), paths[1]) == ({""}, "01.png")
    model, (a, b) = caffe_siamese_tools.load(trained), (faces / "person0" / name for name in paths[:2])
    np.testing.assert_allclose(model.embed([a, b]), rows[:2], atol=1e-5)
    assert model.embed([]).shape == (0, rows.shape[1])
    result = json.loads(cli("compare", trained, a, b, "--json").stdout)
    assert result["distance"] == pytest.approx(np.linalg.norm(rows[0] - rows[1]), abs=1e-5)
    assert (result["verdict"], result["threshold"]) == ("same", model.compare(a, b).threshold)
    assert cli("compare", trained, a, faces / "person1/00.png").stdout.endswith(": different\n")


def test_a_threshold_is_never_scored_on_its_own_data(run, faces, strangers, tmp_path):
    pairs = tmp_path / "pairs.txt"
    pairs.write_text("person0/00.png person0/01.png 1\nperson0/00.png person1/00.png 0\n")
    assert "trained on this" in refusal("calibrate", run, faces)
    assert "trained on this" in refusal("calibrate", run, faces, "--pairs", pairs)
    assert "too small to measure" in refusal("calibrate", run, strangers, "--far", 1e-6)
    cli("calibrate", run, strangers, "--far", 0.01)
    distances, same = all_pairs(run, strangers, tmp_path)
    assert 0.005 < np.mean(distances[~same] <= caffe_siamese_tools.load(run).card.threshold.distance) <= 0.01
    for data in ([faces], [strangers], [shutil.copytree(strangers, tmp_path / "copy")], [strangers, "--pairs", pairs]):
        assert "at_threshold" not in evaluate(run, *data)


def test_lfw_protocol_reads_each_image_once(trained, faces, tmp_path, monkeypatch):
    for name, shot in [(f"person{person}", shot) for person in range(2) for shot in range(1, 12)]:
        support.write_image(tmp_path / name / f"{name}_{shot:04}.jpg", cv2.imread(str(faces / name / f"{shot:02}.png")))
    pairs = tmp_path / "pairs.txt"
    pairs.write_text("10\t1\n" + "".join(f"person0\t1\t{n}\nperson0\t1\tperson1\t{n}\n" for n in range(2, 12)))
    loads, load = [], Preprocessing.load_picture
    monkeypatch.setattr(
        Preprocessing, "load_picture", lambda *arguments: loads.append(arguments[2]) or load(*arguments)
    )
    folds = evaluate(trained, tmp_path, "--pairs", pairs)["folds"]
    assert (len(folds["accuracies"]), sorted(loads)) == (10, list(range(21)))
    assert folds["mean"] > 0.8
    (tmp_path / "person1/person1_0003.jpg").unlink()
    assert "pairs.txt:5: " in refusal("evaluate", trained, tmp_path, "--pairs", pairs)


def test_an_outside_net_scores_as_its_run(trained, strangers, tmp_path):
    card = caffe_siamese_tools.load(trained).card
    images, net = card.preprocessing, trained / "deploy.prototxt"
    options = ["--mean", ",".join(map(str, images.mean)), "--scale", images.scale, "--resize", images.resize]
    options += ["--size", f"{images.height}x{images.width}", "--crop", images.crop, *["--normalize"] * card.normalize]
    found = evaluate(net, strangers, "--weights", trained / "model.caffemodel", *options)
    assert found["auc"] == pytest.approx(evaluate(trained, strangers)["auc"], abs=1e-5)
    assert "needs its --weights" in refusal("evaluate", net, strangers)
    assert "for a prototxt" in refusal("evaluate", trained, strangers, *options)
    assert "no such run" in refusal("evaluate", tmp_path / "absent.prototxt", strangers, *options)


def test_faulty_weights_are_refused(trained, faces, tmp_path):
    weights, file = pb.NetParameter.FromString((trained / "model.caffemodel").read_bytes()), tmp_path / "w"
    last = [layer for layer in weights.layer if layer.blobs][-1]
    last.blobs[0].data[0] = np.nan
    file.write_bytes(weights.SerializeToString())
    assert "00.png: the model gives it a NaN" in refusal("evaluate", trained, faces, "--weights", file)
    name, last.name = last.name, "renamed"
    file.write_bytes(weights.SerializeToString())
    assert f"no weights for layer {name!r}" in refusal("evaluate", trained, faces, "--weights", file)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("model.json", '"distance": ', '"distance": "far", "far": ', "'distance' is 'far'"),
        ("model.json", '"normalize": ', '"normalize": "no", "was": ', "normalize is 'no'"),
        ("model.json", '"threshold": ', '"threshold": 0.5, "was": ', "as JSON objects"),
        ("model.json", '"threshold": ', '"threshold": null, "was": ', "has no threshold"),
        ("model.json", '"feature": "', '"feature": "x', "that model.json names"),
        ("deploy.prototxt", "dim: 3", "dim: 1", "takes images of shape"),
        ("deploy.prototxt", '"Convolution"', '"Conv"', "has type 'Conv'"),
        ("deploy.prototxt", 'bottom: "data"', 'bottom: "date"', "'date'"),
        ("deploy.prototxt", "pool: MAX", "pool: AVE", "layer 'pool1' is not as in the net that was trained"),
        ("deploy.prototxt", "kernel_size: 5", "kernel_size: 50", "layer 'conv1' is not as in the net"),
        ("model.json", '"scale": 0.', '"scale": 1.', "scale is not as in the net that was trained"),
        ("deploy.prototxt", "num_output", "outputs", "cannot be parsed"),
    ],
)
def test_slips_in_a_run_are_named(run, faces, file, old, new, message):
    (run / file).write_text((run / file).read_text().replace(old, new, 1))
    assert message in refusal("compare", run, *[faces / "person0/00.png"] * 2)


@pytest.mark.parametrize("command", [["embed", "--out"], ["evaluate", "--report"]])
def test_nothing_is_overwritten_unasked(trained, faces, tmp_path, command):
    (tmp_path / "mine").write_text("mine")
    assert "--force" in refusal(command[0], trained, faces, command[1], tmp_path / "mine")
    assert (tmp_path / "mine").read_text() == "mine"


def test_workers_change_neither_rows_nor_errors(trained, faces, tmp_path, monkeypatch):
    monkeypatch.setattr(model_module, "_WORTH_SHARING", 0)
    large = support.write_image(tmp_path / "large.png", np.zeros((900, 900, 3), np.uint8))  # wakes OpenCV's threads
    model, paths = caffe_siamese_tools.load(trained, support.GPU), [large, *sorted(faces.glob("*/*"))] * 4
    np.testing.assert_allclose(model.embed(paths, workers=2), model.embed(paths), atol=1e-5)
    with pytest.raises(InputError, match=r"absent\.png: No such file"):
        model.embed([*paths, tmp_path / "absent.png"], workers=2)


def test_workers_are_other_processes_and_may_die():
    assert os.getpid() not in list(forked_map(lambda _: os.getpid(), range(4), 2))
    with pytest.raises(InputError, match="a worker process died"):
        list(forked_map(os._exit, range(4), 2))


def test_workers_end_with_a_killed_parent():
    """`run` returns only when every process that holds its pipes is gone."""
    job = "lambda _: (os.kill(parent, 9), time.sleep(700))"
    setup = "import os, time; from caffe_siamese_tools.system.forked import forked_map; parent = os.getpid()"
    support.run(sys.executable, "-c", f"{setup}; list(forked_map({job}, range(2), 2))", status=-9)


@pytest.mark.parametrize(("command", "heavy"), [("--help", {"numpy", "caffe"}), ("compare", {"numba", "onnx"})])
def test_quick_commands_load_nothing_heavy(trained, faces, command, heavy):
    arguments = [command, trained, *[faces / "person0/00.png"] * 2]
    log = support.command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "argparse" in loaded and not heavy & loaded


def test_the_report_is_self_contained_and_names_stay_text(trained, faces, tmp_path):
    name, data, tags = "<script>\"'&é", tmp_path / "<i>", []
    for folder in (name, "twin"):  # the same pictures under two names make false accepts certain
        shutil.copytree(faces / "person0", data / folder)
    shutil.copy(faces / "person1/00.png", data / name / "stray.png")
    cli("evaluate", trained, data, "--report", tmp_path / "report.html")
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not {"script", "i", "link", "a"} & {tag for tag, _ in tags}
    pictures = {attributes["alt"]: attributes["src"] for tag, attributes in tags if tag == "img"}
    assert {"Training", "ROC", "Distances", f"{name}/stray.png", "twin/00.png"} <= set(pictures)
    assert all(source.startswith("data:image/png;base64,") for source in pictures.values())
