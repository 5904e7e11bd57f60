"""The defaults that follow from what the images show."""

import json

import cv2
import numpy as np
import pytest

import support
from support import cli, write_identities, write_image
from support_images import photo
from support_photos import placed, portrait, published_file, write_portraits, write_signatures


def chosen(data, folder, *options):
    messages = cli("generate", data, "--out", folder / "run", *options).stderr
    return json.loads((folder / "run/run.json").read_text())["chosen"], messages


def test_thumbnails_get_a_small_net_and_no_photo_changes(faces, tmp_path):
    settings, _ = chosen(faces, tmp_path)
    assert (settings["backbone"], settings["mirror"], settings["photo_changes"]) == ("lenet", False, 0)


def test_portraits_get_a_pretrained_net_photo_changes_and_a_hint(tmp_path):
    published_file("resnet18")
    settings, messages = chosen(write_portraits(tmp_path / "data"), tmp_path)
    assert (settings["backbone"], settings["size"], settings["photo_changes"]) == ("resnet18", [97, 129], 1)
    assert ("--align face" in messages) == hasattr(cv2, "CascadeClassifier") and not settings["keep_aspect"]


@pytest.mark.parametrize(("shape", "pen", "is_fine"), [((200, 500), 2, True), ((105, 105), 4, False)])
def test_writing_gets_the_size_that_its_strokes_need(tmp_path, shape, pen, is_fine):
    data = write_signatures(tmp_path / "data", forged=0, shape=shape, pen=pen)
    settings, _ = chosen(data, tmp_path, "--backbone", "convnet")
    height, width = settings["size"]
    assert (height, width > 160) == ((96, True) if is_fine else (32, False))
    assert (settings["mirror"], settings["photo_changes"]) == (False, 0)


def test_upright_and_wide_photos_together_are_padded_unless_refused(tmp_path):
    for number in range(16):
        shape = (120, 60) if number % 2 else (60, 120)
        write_image(tmp_path / f"data/{number // 4}/{number}.png", photo(shape, number))
    assert chosen(tmp_path / "data", tmp_path / "a", "--backbone", "convnet")[0]["keep_aspect"]
    assert not chosen(tmp_path / "data", tmp_path / "b", "--backbone", "convnet", "--no-keep-aspect")[0]["keep_aspect"]


@pytest.mark.parametrize("symmetric", [False, True])
def test_photos_are_mirrored_unless_left_and_right_matter(tmp_path, symmetric):
    data = write_identities(tmp_path / "data", 12, 4, (64, 64, 3))
    for path in data.glob("*/*") if symmetric else ():
        half = cv2.imread(str(path))[:, :32]
        write_image(path, np.hstack([half, half[:, ::-1]]))
    assert chosen(data, tmp_path / "a", "--backbone", "convnet")[0]["mirror"] == symmetric
    opposite = "--no-mirror" if symmetric else "--mirror"
    assert chosen(data, tmp_path / "b", "--backbone", "convnet", opposite)[0]["mirror"] != symmetric


def test_the_demo_needs_no_network(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    done = support.command("generate", "/usr/share/datasets/fashion-mnist", "--out", tmp_path / "run", env=offline)
    assert "lenet on 1 x 28 x 28" in done.stderr


def test_cropped_faces_get_the_net_that_keeps_places(tmp_path):
    published_file("resnet18")
    rng = np.random.default_rng(0)
    for number in range(16):
        face, _ = placed(portrait(), rng.uniform(-5, 5), 0.35, rng.uniform(47, 53, 2), (100, 120))
        write_image(tmp_path / f"data/{number // 4}/{number}.png", face)
    assert chosen(tmp_path / "data", tmp_path)[0]["backbone"] == "resnet14"
