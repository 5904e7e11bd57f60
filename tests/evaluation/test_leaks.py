"""Images are known by their content, and none that a run has seen is passed off as new."""

import json
import shutil

import cv2
import pytest

import caffe_siamese_tools as siamese
from caffe_siamese.data.fingerprints import found_in
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.seen import stored_seen
from caffe_siamese_tools.system.pycaffe import caffe
from support import cli, edit, refusal, write_identities, write_image
from support_images import photo


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def disguised(source, folder):
    """The same pictures under other names, in another format."""
    for path in source.glob("*/*"):
        write_image(folder / f"old {path.parent.name}" / f"copy of {path.stem}.bmp", cv2.imread(str(path)))
    return folder


def pictures_fed(run, name, phase):
    """All the different images that one of the run's nets is given, under plain pycaffe."""
    net = caffe.Net(str(run / f"{name}.prototxt"), phase)
    return {image.tobytes() for _ in range(60) for image in net.forward(end="pair_data")["data"]}


def generate(data, run, *options):
    said = cli("generate", data, "--out", run, "--distort", 0, *options).stderr
    return said, pictures_fed(run, "train", caffe.TRAIN), pictures_fed(run, "test", caffe.TEST)


@pytest.mark.parametrize("form", ["folder inside", "list", "copy"])
def test_test_images_are_kept_out_of_training(faces, tmp_path, form):
    data = shutil.copytree(faces, tmp_path / "faces")
    test = write_identities(data / "testing", 3, 4, seed=5)
    if form == "list":
        test = data / "test.txt"
        test.write_text("".join(f"testing/person{who}/0{shot}.png {who}\n" for who in range(3) for shot in range(4)))
    elif form == "copy":
        test = disguised(test, tmp_path / "copy")
    said, trained_on, tested_on = generate(data, tmp_path / "run", "--test", test)
    assert "kept out of training: 12 images" in said
    assert (len(trained_on), len(tested_on), len(trained_on & tested_on)) == (72, 12, 0)


def test_a_copy_of_all_the_training_data_is_no_test(faces, tmp_path):
    assert "--test names the training data" in refusal(
        "generate", faces, "--out", tmp_path / "run", "--test", disguised(faces, tmp_path / "copy")
    )


def test_copies_count_once_and_never_cross_the_split(faces, tmp_path):
    data = shutil.copytree(faces, tmp_path / "data")
    for path in list(data.glob("*/*")):
        shutil.copy(path, path.with_name(f"{path.stem} (1).png"))
    said, trained_on, tested_on = generate(data, tmp_path / "run")
    assert "left out 72 copies" in said
    assert (len(trained_on), len(tested_on), len(trained_on & tested_on)) == (54, 18, 0)


def test_copies_count_once_in_the_figures(trained, strangers, tmp_path):
    data, model = shutil.copytree(strangers, tmp_path / "data"), siamese.load(trained)
    shutil.copy(data / "person0/00.png", data / "person0/again.png")
    assert model.evaluate(data) == model.evaluate(strangers)


def test_a_split_folder_trains_validates_and_tests_on_its_parts(tmp_path):
    for seed, part in enumerate(["train", "val", "test"]):
        write_identities(tmp_path / "data" / part, 4, 6 - seed, seed=seed)
    model = siamese.train(tmp_path / "data", tmp_path / "run", iterations=2)
    figures = model.evaluate(tmp_path / "data")
    assert (model.metrics["images"], figures["images"], figures["seen_images"]) == (20, 16, 0)


def test_evaluate_leaves_out_what_the_run_has_seen(trained, faces, strangers, tmp_path):
    mixed, model = disguised(faces, shutil.copytree(strangers, tmp_path / "mixed")), siamese.load(trained)
    found, wanted = model.evaluate(mixed), model.evaluate(strangers)
    assert (found.pop("left_out_images"), wanted.pop("left_out_images")) == (72, 0)
    assert found["at_threshold"] == pytest.approx(wanted["at_threshold"]) and found["auc"] == pytest.approx(
        wanted["auc"]
    )
    assert (found["images"], found["seen_images"]) == (72, 0)
    assert "left out, as not new" in cli("evaluate", trained, mixed).stdout


def test_seen_images_alone_are_scored_as_such(trained, faces, tmp_path):
    done = cli("evaluate", trained, disguised(faces, tmp_path))
    assert "trained on this data" in done.stderr and "72 of the 72 images" in done.stdout
    assert "stored threshold" not in done.stdout


def test_listed_pairs_with_a_seen_image_are_left_out(trained, faces, strangers, tmp_path):
    lines = [
        f"{a}/person0/00.png {b}/person{1 - same}/01.png {same}"
        for a in (faces, strangers)
        for b in (faces, strangers)
        for same in (0, 1)
    ]
    (tmp_path / "pairs.txt").write_text("\n".join(lines))
    figures = siamese.load(trained).evaluate(tmp_path / "pairs.txt")
    assert [figures[key] for key in ("same_pairs", "different_pairs", "seen_images", "left_out_images")] == [1, 1, 0, 3]


def test_calibrate_takes_no_training_image(run, faces, strangers, tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"{path} {path.parent.name}\n" for path in faces.glob("*/*")))
    for data in tmp_path / "list.txt", disguised(faces, tmp_path / "copy"):
        assert "trained on this" in refusal("calibrate", run, data)
    mixed, model = disguised(faces, shutil.copytree(strangers, tmp_path / "mixed")), siamese.load(run)
    assert model.calibrate(mixed) == pytest.approx(model.calibrate(strangers))


def test_only_the_latest_calibration_counts_as_seen(run, strangers, tmp_path):
    model, others = siamese.load(run), write_identities(tmp_path / "others", 3, 4, seed=7)
    model.calibrate(strangers)
    assert model.evaluate(strangers)["seen_images"] == 72
    model.calibrate(others)
    assert (model.evaluate(strangers)["seen_images"], model.evaluate(others)["seen_images"]) == (0, 12)


def test_the_shipped_files_hold_no_record_of_images(trained):
    assert set(json.loads((trained / "model.json").read_text())["threshold"]) == {
        "distance",
        "far",
        "false_accepts",
        "impostors",
    }
    seen = stored_seen(RunFolder(trained))
    assert (len(seen.trained), len(seen.validated), found_in(seen.trained, seen.validated).sum()) == (54, 18, 0)


def test_a_net_that_would_train_on_the_validation_data_is_refused(faces, tmp_path):
    siamese.generate(faces, tmp_path)
    edit(tmp_path / "train.prototxt", "holdout: 0.27, ", "")
    assert "would train on 18 images that test.prototxt validates on" in refusal("train", faces, "--out", tmp_path)


def test_a_run_inherits_what_its_starting_weights_have_seen(trained, faces, strangers, tmp_path):
    start = {"weights": trained / "model.caffemodel", "iterations": 2}
    # Of the 72 images, the earlier run trained on 54 and held 18 out.
    model = siamese.train(strangers, tmp_path / "run", test=faces, **start)
    assert model.metrics["images"] == 18
    assert "trained on this" in refusal("calibrate", tmp_path / "run", faces)


def test_so_it_does_if_it_resizes_otherwise_or_the_solver_names_the_weights(trained, faces, strangers, tmp_path):
    weights, small = trained / "model.caffemodel", {"size": (22, 18), "resize": "linear"}
    assert siamese.load(trained / "deploy.prototxt", weights=weights, **small).evaluate(faces)["seen_images"] == 72
    assert (
        siamese.train(strangers, tmp_path / "a", test=faces, weights=weights, iterations=1, **small).metrics["images"]
        == 18
    )
    with open(siamese.generate(strangers, tmp_path / "b", test=faces, iterations=1), "a") as solver:
        solver.write(f'weights: "{weights}"')
    assert siamese.train(strangers, tmp_path / "b", test=faces, iterations=1).metrics["images"] == 18


def test_a_large_jpeg_and_its_lossless_copy_are_one_image(tmp_path):
    for number in range(40):
        folder = "photos" if number < 20 else "others"
        write_image(tmp_path / f"{folder}/{number % 4}/{number}.jpg", photo((600 + 7 * number, 811), number))
    model = siamese.train(tmp_path / "photos", tmp_path / "run", iterations=1, size=32)
    assert stored_seen(RunFolder(tmp_path / "run")).trained["was_reduced"].all()
    assert model.evaluate(disguised(tmp_path / "photos", tmp_path / "copy"))["seen_images"] == 20
    figures = model.evaluate(disguised(tmp_path / "others", tmp_path / "new"))
    assert (figures["images"], figures["seen_images"]) == (20, 0)
