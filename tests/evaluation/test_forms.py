"""However one data set is written down, it gives the same figures. Those are checked against plain loops."""

import itertools
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import caffe_siamese_tools as siamese
import support
from support import cli, refusal
from support_data import LEVELDB, datum, write_leveldb, write_lmdb

LISTS = [
    ("", "{path} {label}"),
    ("who,file", "{label},{path}"),
    ("", "{row}\t{label}\t{path}"),
    ("row item group file", "{row} {label} 1 {path}"),
    ('"","path","label"', '"{row}","{path}","{label}"'),
    ("A title\nfile;label;camera", "{path};{label};{camera}"),
]


@pytest.fixture(scope="module")
def model(trained):
    return siamese.load(trained, support.GPU)


def write_forms(folder, images, labels):
    """Each form's path, with the options that it needs."""
    names = [f"{label}/{row:02}.png" if label >= 0 else f"{row:02}.png" for row, label in enumerate(labels)]
    for row, (name, image) in enumerate(zip(names, images)):
        support.write_image(folder / "folders" / name, image)
        support.write_image(folder / "flat" / f"{labels[row]}_{row}.bmp", image)
    yield folder / "folders", {}
    yield folder / "flat", {"label_pattern": r"(.*)_"}
    for number, (header, line) in enumerate(LISTS):
        lines = [line.format(path=name, label=labels[row], row=row, camera=row % 2) for row, name in enumerate(names)]
        (folder / f"{number}.txt").write_text("\n".join([header, *lines]))
        yield folder / f"{number}.txt", {"root": folder / "folders"}
    for write in [write_lmdb, write_leveldb] if LEVELDB else [write_lmdb]:
        yield write(folder / write.__name__, list(map(datum, images, labels))), {}


@settings(max_examples=8)
@given(st.lists(st.integers(-1, 4), max_size=12), st.integers(0, 99))
def test_every_form_gives_the_figures_of_a_plain_loop(model, scratch, more_labels, seed):
    labels, rng = [0, 0, 0, 0, 0, 1, 1, *more_labels], np.random.default_rng(seed)
    images = [cv2.resize(rng.integers(256, size=(3, 3, 3), dtype=np.uint8), (20, 24)) for _ in labels]
    rows = model.embed(images).astype(float)
    pairs = [(a, b) for a, b in itertools.combinations(range(len(labels)), 2) if max(labels[a], labels[b]) >= 0]
    same = [labels[a] == labels[b] for a, b in pairs]
    distances = np.array([np.linalg.norm(rows[a] - rows[b]) for a, b in pairs])
    nearest = [np.argsort(np.linalg.norm(rows - row, axis=1))[1] for row in rows]
    hits = [labels[nearest[row]] == label for row, label in enumerate(labels) if label >= 0 and labels.count(label) > 1]
    wanted = [len(labels), sum(same), len(pairs) - sum(same), roc_auc_score(same, -distances), np.mean(hits)]
    for path, options in write_forms(Path(tempfile.mkdtemp(dir=scratch)), images, labels):
        figures = model.evaluate(path, **options)
        found = [figures[key] for key in ("images", "same_pairs", "different_pairs", "auc", "precision_at_1")]
        assert found == pytest.approx(wanted), path


def test_each_side_of_a_pair_of_folders_is_the_mean_of_its_images(model, strangers, tmp_path):
    for person, half in itertools.product(range(4), range(2)):
        for shot in range(3 * half, 3 + 5 * half):
            support.write_image(
                tmp_path / f"p{person}/{half}/{shot}.png", cv2.imread(str(strangers / f"person{person}/{shot:02}.png"))
            )
    pairs = [("p0/0", "p0/1", 1), ("p0/0", "p1/1", 0), ("p2/0", "p2/1", 1), ("p2/0", "p3/1", 0)] * 5
    lines = [f"{row // 2 + 1}, {row % 2 + 1}, {a}, {b}, {same}" for row, (a, b, same) in enumerate(pairs)]
    (tmp_path / "splits.txt").write_text(
        "\n".join(["split number, pair number, first name, second name, is same", *lines])
    )
    figures = model.evaluate(tmp_path, pairs=tmp_path / "splits.txt", report=tmp_path / "report.html")
    assert (figures["same_pairs"], figures["different_pairs"], figures["eer"]) == (10, 10, 0)

    def mean_of(side):
        mean = model.embed(sorted((tmp_path / side).iterdir())).mean(axis=0)
        return mean / np.linalg.norm(mean)

    distances = sorted(np.linalg.norm(mean_of(a) - mean_of(b)) for a, b, _ in pairs)
    run = shutil.copytree(model._folder.path, tmp_path / "run")
    threshold = siamese.load(run).calibrate(tmp_path, pairs=tmp_path / "splits.txt")["threshold"]
    assert threshold == pytest.approx((distances[9] + distances[10]) / 2, abs=1e-5)


@pytest.mark.parametrize("flat", [False, True])  # then only the pictures tell
def test_reversed_flags_stop_every_command_until_the_user_says(trained, strangers, tmp_path, flat):
    def name(person, shot):
        path = tmp_path / f"{person % 6}{'_' if flat else '/'}{shot}.png"
        return support.write_image(path, cv2.imread(str(strangers / f"person{person % 6}/{shot:02}.png"))).relative_to(
            tmp_path
        )

    pairs, run = tmp_path / "pairs.csv", shutil.copytree(trained, tmp_path / "run")
    pairs.write_text(
        "".join(f"{name(n, n // 6)},{name(n + other, 11 - n // 6)},{other}\n" for n in range(30) for other in (0, 1))
    )
    for words in ["evaluate", run, pairs], ["calibrate", run, pairs], ["generate", pairs, "--out", tmp_path / "new"]:
        assert "flags seem reversed" in refusal(*words) and "--same-flag 0" in refusal(*words)
    model = siamese.load(run)
    right, as_written = (model.evaluate(pairs, same_flag=flag)["auc"] for flag in (0, 1))
    assert right > 0.9 and as_written == pytest.approx(1 - right)
    cli("generate", pairs, "--out", tmp_path / "new", "--same-flag", 0)
    assert "same_flag: 0" in (tmp_path / "new/train.prototxt").read_text()


def test_a_catch_all_stops_every_command_until_the_user_says(trained, tmp_path):
    data = support.write_identities(tmp_path / "data", 6, 4, seed=2)
    for number, path in enumerate(support.write_identities(tmp_path / "more", 12, 1, seed=3).glob("*/*")):
        support.write_image(data / f"new_whale/{number}.png", cv2.imread(str(path)))
    for words in ["evaluate", trained, data], ["calibrate", trained, data], ["train", data, "--out", tmp_path / "run"]:
        assert "--no-identity 'new_whale'" in refusal(*words)
    report = "--report", tmp_path / "report.html"
    assert "36 same, 528 different" in cli("evaluate", trained, data, "--no-identity", "new_whale", *report).stdout
    assert "102 same" in cli("evaluate", trained, data, "--real-identity", "new_whale").stdout
    options = "--no-identity", "new_whale", "--identification-weight", 1, "--iterations", 20, *support.device()
    assert "12 images of 6 identities and 8 of none" in cli("train", data, "--out", tmp_path / "run", *options).stderr
    assert "ignore_label: 6" in (tmp_path / "run/train.prototxt").read_text()


def test_a_flat_folder_names_the_option_that_would_label_it(trained, strangers):
    assert "--label-pattern" in refusal("evaluate", trained, strangers / "person0")
