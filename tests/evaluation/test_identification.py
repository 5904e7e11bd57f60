"""Galleries: `identify`, and the figures of a search."""

import base64
import json
import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import caffe_siamese_tools as siamese
from caffe_siamese.maths.normalize import unit_rows
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.evaluation.gallery import Gallery
from support import cli, refusal, write_identities
from support_data import dataset_of
from support_photos import write_signatures


def templates_of(rows, labels, normalize=True):
    means = {name: rows[np.array(labels) == name].mean(axis=0) for name in labels if name}
    return {name: mean / np.linalg.norm(mean) if normalize else mean for name, mean in means.items()}


@given(st.integers(0, 99), st.sampled_from([1, 3, 40, 3000]), st.booleans())
def test_the_nearest_templates_are_those_of_a_plain_loop(seed, count, normalize):
    rng = np.random.default_rng(seed)
    rows, query = rng.normal(size=(count, 5)).astype(np.float32), rng.normal(size=5).astype(np.float32)
    labels = ["one"] + [f"p{n}" if n else "" for n in rng.integers(count, size=count - 1)]
    wanted = sorted(
        (np.linalg.norm(mean - query), name) for name, mean in templates_of(rows, labels, normalize).items()
    )
    found = Gallery(rows.copy(), np.array(labels), normalize, "").nearest(query, 4)
    assert [each.identity for each in found] == [name for _, name in wanted[:4]]
    np.testing.assert_allclose([each.distance for each in found], [distance for distance, _ in wanted[:4]], atol=1e-5)


@pytest.mark.parametrize("likeness", [0, 1.0], ids=["as calibrated", "more alike"])
def test_strangers_are_named_no_more_often_as_the_gallery_grows(likeness):
    rng = np.random.default_rng(0)

    def people(count, likeness):
        return unit_rows((rng.normal(size=(count, 48)) + likeness).astype(np.float32))

    dataset = dataset_of([2] * 100)
    rows = unit_rows(people(100, 0)[dataset.labels] + 0.5 * people(200, 0))
    stored = scores.choose_threshold(dataset, rows, scores.curve_of(dataset, rows), None)
    strangers = people(2000, likeness)
    for size in 20, 200, 2000:
        gallery = Gallery(people(size, likeness), np.arange(size).astype(str), True, "")
        nearest = np.sqrt(2 - 2 * (strangers @ gallery.templates.T).max(axis=1))
        assert 0.005 < (nearest <= gallery.threshold(stored, 0.05)).mean() < 0.1
        assert (nearest <= gallery.threshold(replace(stored, impostors=()), 0.05)).mean() < 0.1  # as older runs have it


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Five people enrolled with three images each, and probes of those and of three more. Names give the cameras."""
    folder = tmp_path_factory.mktemp("desk")
    for path in sorted(write_identities(folder / "all", 8, 8, seed=3).glob("*/*")):
        person, number = int(path.parent.name[6:]), int(path.stem)
        part = "gallery" if number < 3 and person < 5 else "probes"
        (folder / part / f"p{person}").mkdir(parents=True, exist_ok=True)
        pixels = cv2.imread(str(path)) + np.random.default_rng(8 * person + number).normal(0, 70, (24, 20, 1))
        cv2.imwrite(str(folder / part / f"p{person}/{person + 1}_c{number % 2}_{number}.png"), pixels.clip(0, 255))
    return folder


def embedded(model, folder):
    paths = sorted(folder.glob("*/*"))
    return paths, model.embed(paths), [path.parent.name for path in paths]


def test_identify_gives_the_same_from_data_a_file_and_the_command(trained, desk, tmp_path):
    model = siamese.load(trained)
    paths, rows, _ = embedded(model, desk / "probes")
    templates = templates_of(*embedded(model, desk / "gallery")[1:])
    results = model.identify(desk / "gallery", paths, far=0.2)
    for row, result in zip(rows, results):
        ranked = sorted((np.linalg.norm(row - mean), name) for name, mean in templates.items())
        is_named = ranked[0][0] <= result.threshold
        assert result.identity == (ranked[0][1] if is_named else None)
        assert result.distance == pytest.approx(ranked[0][0], abs=1e-5)
        assert [each.identity for each in result.runners_up] == [name for _, name in ranked[int(is_named) :][:3]]
    assert {None, "p0"} <= {result.identity for result in results}

    cli("embed", trained, desk / "gallery", "--out", tmp_path / "staff.npz")
    moved = shutil.copytree(trained, tmp_path / "moved")
    printed = json.loads(cli("identify", moved, tmp_path / "staff.npz", *paths, "--far", 0.2, "--json").stdout)
    assert [(each["image"], each["identity"]) for each in printed] == [result[:2] for result in results]
    lines = cli("identify", trained, desk / "gallery", *paths, "--far", 0.2).stdout.splitlines()
    assert [": unknown, distance" in line for line in lines] == [result.identity is None for result in results]
    assert model.identify(model.enroll(tmp_path / "staff.npz"), paths[:1])[0].threshold <= model.card.threshold.distance


def test_a_flat_folder_names_people_by_their_files(trained, desk, tmp_path):
    image = shutil.copy(next(desk.glob("gallery/p0/*")), tmp_path / "Ann Lee.png")
    shutil.copy(next(desk.glob("gallery/p1/*")), tmp_path / "bob.png")
    assert siamese.load(trained).identify(tmp_path, [image])[0].identity == "Ann Lee"


def test_a_file_of_another_model_or_a_broken_one_is_refused(trained, desk, tmp_path):
    image, snapshot = next(desk.glob("probes/*/*")), min(trained.glob("snapshots/*.caffemodel"))
    cli("embed", trained, desk / "gallery", "--out", tmp_path / "other.npz", "--weights", snapshot)
    assert "another model" in refusal("identify", trained, tmp_path / "other.npz", image)
    with pytest.raises(siamese.InputError, match="another model"):
        siamese.load(trained).identify(siamese.load(trained, weights=snapshot).enroll(desk / "gallery"), [image])
    np.savez(tmp_path / "old.npz", embeddings=np.zeros((1, 64)), labels=["a"], paths=["a"])
    assert "does not say which model" in refusal("identify", trained, tmp_path / "old.npz", image)
    np.savez(tmp_path / "pickled.npz", model=np.array([{}]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:999])
    for name in "pickled.npz", "cut.npz":
        assert "is damaged" in refusal("identify", trained, tmp_path / name, image)


@pytest.mark.parametrize("pattern", [None, r"^(-?\d+)_c(?P<camera>\d)"])
def test_ranks_and_average_precision_against_a_loop(trained, desk, tmp_path, pattern):
    model, gallery = siamese.load(trained), shutil.copytree(desk / "gallery", tmp_path / "gallery")
    if pattern:  # a junk image that is the very probe would else always rank first
        shutil.copy(next(desk.glob("probes/p0/*")), gallery / "p0/-1_c0_9.png")
    figures = model.evaluate(desk / "probes", gallery=gallery, label_pattern=pattern)
    enrolled, firsts, precisions = list(zip(*embedded(model, desk / "gallery"))), [], []
    for path, row, name in zip(*embedded(model, desk / "probes")):
        counted = [each for each in enrolled if not (pattern and each[0].name[:4] == path.name[:4])]
        ranked = sorted((np.linalg.norm(row - other), its == name) for _, other, its in counted)
        distances, hits = np.array(ranked).T
        if hits.any():
            firsts.append(hits.argmax() + 1)
            precisions.append(average_precision_score(hits, -distances))
    assert figures["probes"] == len(firsts) == 25 and np.mean(precisions) < 1
    wanted = {
        "rank_1": np.mean(np.array(firsts) == 1),
        "rank_5": np.mean(np.array(firsts) <= 5),
        "map": np.mean(precisions),
    }
    for key, value in wanted.items():
        assert figures[key] == pytest.approx(value) and figures["intervals"][key][0] < value


def test_the_open_set_figures_are_what_identify_answers(trained, desk, tmp_path):
    model = siamese.load(trained)
    found = model.evaluate(desk / "probes", gallery=desk / "gallery", report=tmp_path / "report.html")["open_set"]
    paths, rows, names = embedded(model, desk / "probes")
    gallery = model.enroll(desk / "gallery")
    answers, nearest = model.identify(gallery, paths), [gallery.nearest(row, 1)[0] for row in rows]
    assert (found["known_probes"], found["strangers"]) == (25, 24)
    at = found["at_threshold"]
    assert at["strangers_named"] == np.mean([each.identity is not None for each in answers[25:]])
    assert at["identified"] == np.mean([each.identity == name for each, name in zip(answers[:25], names)])
    assert at["misnamed"] == np.mean([each.identity not in (name, None) for each, name in zip(answers[:25], names)])
    third = sorted(each.distance for each in nearest[25:])[2]  # a tenth of 24 strangers is two
    wanted = np.mean([each.identity == name and each.distance < third for each, name in zip(nearest[:25], names)])
    assert found["identified_at_far"] == {"1e-1": wanted, "1e-2": None, "1e-3": None}
    assert "rank 1" in (tmp_path / "report.html").read_text()


def test_one_probe_for_each_person_will_do_and_a_probe_does_not_find_itself(trained, desk, tmp_path):
    for person in range(5):
        (tmp_path / f"p{person}").mkdir()
        shutil.copy(min(desk.glob(f"gallery/p{person}/*")), tmp_path / f"p{person}")
    model = siamese.load(trained)
    assert "rank 1" in cli("evaluate", trained, tmp_path, "--gallery", desk / "gallery").stdout
    assert model.evaluate(tmp_path, gallery=desk / "gallery")["probes"] == 5
    assert "no image has another" in refusal("evaluate", trained, tmp_path, "--gallery", tmp_path)


def test_several_references_against_forgeries(trained, tmp_path):
    model, probes = siamese.load(trained), write_signatures(tmp_path / "probes", genuine=7, pen=6)
    for path in probes.glob("???/[012].png"):
        (tmp_path / "references" / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(tmp_path / "references" / path.parent.name / path.name)
    for writer in "000", "001":  # their forgeries are still forgeries
        shutil.rmtree(probes / writer)
    found = model.evaluate(probes, gallery=tmp_path / "references", forgery_suffix="_forg")["references"]
    templates = templates_of(*embedded(model, tmp_path / "references")[1:])
    _, rows, names = embedded(model, probes)
    closeness = [-np.linalg.norm(row - templates[name[:3]]) for row, name in zip(rows, names)]
    assert (found["same_pairs"], found["different_pairs"]) == (16, 24)
    assert found["auc"] == pytest.approx(roc_auc_score([len(name) == 3 for name in names], closeness))


def test_the_report_shows_the_nets_very_input_and_who_fails_most(trained, desk, tmp_path):
    model = siamese.load(trained)
    model.evaluate(desk / "probes", report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    png = base64.b64decode(re.search(r'class="inputs">.*?base64,([^"]+)', page)[1])
    paths, rows, names = embedded(model, desk / "probes")
    assert (cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)[::4, ::4] == cv2.imread(str(paths[0]))).all()

    accepted, names = np.linalg.norm(rows[:, None] - rows, axis=2) <= model.card.threshold.distance, np.array(names)
    listed = re.findall(r"<th>(p\d)<td>(\d+) of \d+<td>(\d+) of", page)
    assert listed and "<th>--iterations<td>40" in page
    for name, rejects, accepts in listed:
        own = accepted[names == name]
        assert (2 * int(rejects), int(accepts)) == ((~own[:, names == name]).sum(), own[:, names != name].sum())


@pytest.mark.parametrize(("people", "twice"), [(6, 1), (10, 3), (100, 3), (30, 30)])
def test_one_person_under_two_names_is_no_stranger(people, twice, capsys):
    rng = np.random.default_rng(0)

    def images(centres, count):
        return unit_rows(
            (centres.repeat(count, axis=0) + 0.4 * rng.normal(size=(len(centres) * count, 64))).astype("f4")
        )

    dataset, rows, centres = dataset_of([2] * 50), images(rng.normal(size=(50, 64)), 2), rng.normal(size=(people, 64))
    dataset = dataset.with_labels(np.arange(100) // 2)
    stored = scores.choose_threshold(dataset, rows, scores.curve_of(dataset, rows), None)
    stored, thresholds = replace(stored, distance=2), []
    for enrolled in centres, np.concatenate([centres, centres[:twice]]):
        gallery = Gallery(images(enrolled, 3), np.arange(len(enrolled)).astype(str).repeat(3), True, "")
        thresholds.append(gallery.threshold(stored, None))
        assert ("look like one identity" in capsys.readouterr().err) == (len(enrolled) > people)
    assert thresholds[1] == pytest.approx(thresholds[0], abs=0.1)


def test_a_catch_all_is_neither_enrolled_nor_a_probes_identity(trained, desk, tmp_path):
    mixed, image = shutil.copytree(desk / "gallery", tmp_path / "mixed"), next(desk.glob("probes/p7/*"))
    shutil.copytree(desk / "probes/p7", mixed / "unknown")
    cli("embed", trained, mixed, "--out", tmp_path / "mixed.npz")
    assert "catch-all" in refusal("evaluate", trained, mixed, "--gallery", desk / "probes")
    for gallery in mixed, tmp_path / "mixed.npz":
        assert "catch-all" in refusal("identify", trained, gallery, image)
        assert sorted(siamese.load(trained).enroll(gallery, no_identity="unknown").identities) == [
            f"p{n}" for n in range(5)
        ]
