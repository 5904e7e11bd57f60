import os
import shutil

import cv2
import numpy as np
import pytest

import support
from caffe_siamese.data.cache import ImageCache
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError
from support_data import named, write_idx

IMAGES = np.random.default_rng(0).integers(256, size=(4, 30, 20), dtype=np.uint8)


def test_each_folder_with_images_is_an_identity(tmp_path):
    wanted = [("a b/1.JPG", "a b"), ("a b/2.png", "a b"), ("a b/c/1.bmp", "a b/c"), ("d/é.png/1.tif", "d/é.png")]
    for name in [name for name, _ in wanted] + [".git/1.png", "__MACOSX/1.png", "a b/._1.jpg"]:
        support.write_image(tmp_path / name, IMAGES[0])
    for stray in "a b/Thumbs.db", "notes.txt", "CURRENT":
        (tmp_path / stray).touch()
    (tmp_path / "d/loop").symlink_to(tmp_path)
    assert named(open_dataset(str(tmp_path))) == wanted


@pytest.mark.parametrize("name", ["{}-{{}}-idx{{}}-ubyte", "{}-{{}}-idx{{}}-ubyte.gz", "{}-{{}}.idx{{}}-ubyte"])
def test_idx(tmp_path, name):
    file = write_idx(tmp_path, IMAGES, [9, 3, 9, 200], name.format("train"))
    write_idx(tmp_path, IMAGES[:2], [1, 2], name.format("t10k"))
    (tmp_path / "unpacked-images-idx3-ubyte").mkdir()
    for source in tmp_path, file:
        dataset = open_dataset(str(source))
        assert named(dataset) == [("0", "9"), ("1", "3"), ("2", "9"), ("3", "200")]
        np.testing.assert_array_equal([dataset.store.fetch(i) for i in range(4)], IMAGES)
    assert len(open_dataset(str(tmp_path), use="test")) == 2


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    "suffix, spoil, message",
    [
        ("", cut, "its header says"),
        (".gz", cut, "cannot be read"),
        ("", lambda path: path.write_text("<html>Not found</html>"), "wanted IDX"),
        ("", lambda path: os.remove(path.with_name("train-labels-idx1-ubyte")), "no labels beside it"),
        ("", lambda path: write_idx(path.parent, IMAGES, [1]), "4 images, but 1 labels"),
        ("", lambda path: write_idx(path.parent, IMAGES, [1], "more-{}-idx{}-ubyte"), "name the one to read"),
        ("", os.remove, "found no images"),
        ("", lambda path: shutil.rmtree(path.parent), "no such file"),
        (
            "",
            lambda path: [path.with_name(name).touch() for name in ("CURRENT", "MANIFEST-2")],
            "cannot be read as a LevelDB|needs the library",
        ),
        ("", lambda path: path.with_name("data.mdb").write_bytes(b"x" * 9000), "cannot be read as an LMDB"),
    ],
)
def test_bad_sources_are_refused(tmp_path, suffix, spoil, message):
    spoil(write_idx(tmp_path, IMAGES, [0, 0, 1, 1], "train-{}-idx{}-ubyte" + suffix))
    with pytest.raises(InputError, match=message):
        open_dataset(str(tmp_path))


def test_a_path_that_the_system_refuses():
    with pytest.raises(InputError, match=r"too long|no such file"):
        open_dataset("x" * 300)


@pytest.mark.native_data
def test_an_lmdb_cut_short_is_refused(tmp_path, faces):
    (tmp_path / "list.txt").write_text("person0/00.png 0\n" * 30)
    support.run("convert_imageset", f"{faces}/", tmp_path / "list.txt", tmp_path / "db")
    cut(tmp_path / "db/data.mdb")
    with pytest.raises(InputError, match="cut short"):
        open_dataset(str(tmp_path / "db"))


@pytest.mark.parametrize("megabytes", [0, 1])
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("spoil", [os.remove, cut, lambda path: path.write_bytes(b"")])
def test_bad_images_are_reported_at_once_with_their_line(tmp_path, spoil, suffix, megabytes):
    support.write_image(tmp_path / "good.png", IMAGES[0])
    spoil(support.write_image(tmp_path / f"bad{suffix}", cv2.resize(IMAGES[1], (200, 200))))
    (tmp_path / "list.txt").write_text(f"path label\ngood.png 0\n\nbad{suffix} 1\n")
    with pytest.raises(InputError, match=rf"list.txt:4: .*bad{suffix}: (No such file|cannot be decoded)"):
        ImageCache(open_dataset(str(tmp_path / "list.txt")), Preprocessing(1, 8, 8), megabytes)


def test_the_digest_follows_names_and_labels_but_not_the_place(tmp_path, faces):
    copy = shutil.copytree(faces, tmp_path / "copy")
    assert open_dataset(str(copy)).digest() == open_dataset(str(faces)).digest()
    (copy / "person0/11.png").rename(copy / "person1/0.png")
    assert open_dataset(str(copy)).digest() != open_dataset(str(faces)).digest()
