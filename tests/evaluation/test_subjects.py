"""Alignment and forgeries, through every command."""

import itertools
import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import caffe_siamese_tools as siamese
import support
from support import cli, device, refusal, write_image
from support_images import photo
from support_photos import placed, portrait, write_portraits, write_signatures

SMALL = ["--backbone", "convnet", "--iterations", 20, "--batch-size", 8]


@pytest.fixture(scope="module")
def aligned(detector, tmp_path_factory):
    """A run that aligns faces, and what `train` said. Its data has an image with no face."""
    folder = tmp_path_factory.mktemp("aligned")
    write_image(write_portraits(folder / "data", 4, 10) / "person1/wall.jpg", photo((240, 320)))
    copy = shutil.copy(detector, folder / "detector.onnx")
    options = ["--align", "face", "--face-detector", copy, "--size", 32, *SMALL, *device()]
    done = support.command("train", folder / "data", "--out", folder / "run", *options)
    support.run("caffe", "train", "--solver", folder / "run/solver.prototxt")
    copy.unlink()
    return folder / "run", done.stderr


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    folder = write_portraits(tmp_path_factory.mktemp("others"), 4, 3, seed=1)
    write_image(folder / "person0/wall.jpg", photo((240, 320), 1))
    return folder


def test_training_lists_what_it_left_out(aligned):
    run, messages = aligned
    assert "left out 1 image in which no face was found: person1/wall.jpg" in messages
    assert (run / "left_out.txt").read_text() == f"{run.parent}/data/person1/wall.jpg\n"


def test_a_moved_run_aligns_with_no_network_and_no_face_is_no_verdict(aligned, others, tmp_path):
    run = shutil.copytree(aligned[0], tmp_path / "moved")
    two, _ = placed(portrait(), 0, 0.3, (120, 200), canvas=placed(portrait(), 0, 0.6, (440, 200))[0])
    face, two = others / "person0/0.jpg", write_image(tmp_path / "two.jpg", two)
    done = support.command("compare", run, face, two, env={"HF_HUB_OFFLINE": "1"})
    assert "distance" in done.stdout and f"took the largest face of several in 1 image: {two}" in done.stderr
    assert refusal("compare", run, face, others / "person0/wall.jpg").endswith("wall.jpg: found no face in it")
    with pytest.raises(siamese.InputError, match="image 1: found no face"):
        siamese.load(run).embed([face, photo((99, 99))])


def test_where_a_face_is_does_not_matter(aligned, others):
    model, faces = siamese.load(aligned[0]), sorted(others.glob("*/[012].jpg"))
    rows = model.embed(faces)
    nearest = np.linalg.norm(rows[:, None] - rows, axis=2).argsort(axis=1)[:, 1]
    assert (nearest // 3 == np.arange(12) // 3).mean() > 0.85


def test_evaluate_and_embed_count_and_list_what_they_leave_out(aligned, others, tmp_path):
    model = siamese.load(aligned[0])
    figures = model.evaluate(others, report=tmp_path / "report.html")
    assert (figures["images"], figures["same_pairs"], figures["nothing_found_in"]) == (12, 12, ["person0/wall.jpg"])
    model.save_embeddings(others, tmp_path / "rows.npz")
    with np.load(tmp_path / "rows.npz") as arrays:
        assert list(arrays["left_out"]) == ["person0/wall.jpg"]
        np.testing.assert_allclose(arrays["embeddings"], model.embed([others / p for p in arrays["paths"]]), atol=1e-5)

    names = sorted(str(path.relative_to(others)) for path in others.glob("*/*"))
    lines = [f"{a} {b} {int(a[:7] == b[:7])}\n" for a, b in itertools.combinations(names, 2)]
    (tmp_path / "pairs.txt").write_text("".join(lines))
    listed = model.evaluate(others, pairs=tmp_path / "pairs.txt")
    assert (listed["same_pairs"], listed["auc"]) == (12, pytest.approx(figures["auc"]))


def test_the_manual_aligns_a_face_as_the_product(aligned, others, manual, onnxruntime, tmp_path):
    for name, target in ("RUN", aligned[0]), ("a.jpg", others / "person0/0.jpg"), ("b.jpg", others / "person1/0.jpg"):
        (tmp_path / name).unlink()
        (tmp_path / name).symlink_to(target)
    cli("export", "RUN", "--out", "model.onnx")
    theirs = manual("model.json", "Faces beside ONNX Runtime")
    np.testing.assert_allclose(theirs["rows"], siamese.load("RUN").embed(["a.jpg", "b.jpg"]), atol=1e-4)


@pytest.mark.parametrize("layout", ["all-pairs", "slice"])
def test_forgeries_are_trained_against_and_scored_apart(tmp_path, layout):
    data, test = (
        write_signatures(tmp_path / name, genuine=10, forged=5, seed=seed) for seed, name in enumerate(["data", "test"])
    )
    words = ["train", data, "--out", tmp_path / "run", "--align", "ink", "--size", "16x40", "--layout", layout, *SMALL]
    assert "--forgery-suffix=_forg" in refusal(*words)
    assert "skilled forgeries: equal error rate" in cli(*words, "--forgery-suffix", "_forg", *device()).stdout

    figures = json.loads(cli("evaluate", tmp_path / "run", test, "--json").stdout)
    paths = sorted(test.glob("*/*"))
    rows, random, skilled = siamese.load(tmp_path / "run").embed(paths), [], []
    for (a, first), (b, second) in itertools.combinations(zip(paths, rows), 2):
        a, b, closeness = a.parent.name, b.parent.name, -np.linalg.norm(first - second)
        if "forg" not in a + b:
            random.append((a == b, closeness))
        if "forg" not in a and a[:3] == b[:3]:
            skilled.append((a == b, closeness))
    for found, pairs in (figures, random), (figures["forgeries"], skilled):
        assert found["same_pairs"] + found["different_pairs"] == len(pairs)
        assert found["auc"] == pytest.approx(roc_auc_score(*zip(*pairs)), abs=1e-3)
    threshold = figures["at_threshold"]["threshold"]
    accepted = np.mean([-closeness <= threshold for same, closeness in skilled if not same])
    assert figures["forgeries"]["at_threshold"]["far"] == pytest.approx(accepted, abs=0.01)


def test_a_suffix_that_fits_nothing_and_a_softmax_over_forgeries_are_refused(faces, tmp_path):
    assert "found no identity" in refusal("generate", faces, "--out", tmp_path / "a", "--forgery-suffix", "_forg")
    words = [write_signatures(tmp_path / "data"), "--out", tmp_path / "b", "--forgery-suffix", "_forg"]
    assert "no class for forgeries" in refusal("generate", *words, "--identification-weight", 1)
