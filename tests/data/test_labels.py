"""Identities from folders and file names, images that have none, and labels that are no identity."""

import dataclasses

import numpy as np
import pytest

from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.labels import refuse_catch_all
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from support_data import dataset_of, named


def tree(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return str(folder)


def test_loose_images_have_no_identity(tmp_path):
    dataset = open_dataset(tree(tmp_path, "x.jpg", "y.jpg", "ann/1.jpg", "ann/2.jpg"))
    assert [identity for _, identity in named(dataset)] == ["", "", "ann", "ann"]
    assert dataset.count_pairs() == (1, 4) and "2 images beside the folders" in dataset.notes[0]


@pytest.mark.parametrize(
    "pattern", [r"^(-?\d+)_", r"^-?\d+", r"(?=.*_c(?P<camera>\d))^(.*?)_", r"(^)(?P<identity>.*?)_"]
)
def test_identities_from_file_names(tmp_path, pattern):
    data = tree(
        tmp_path, "0002_c1s1_01.jpg", "0002_c2s1_07.jpg", "-1_c1s1_02.jpg", "0000_c1s1_03.jpg", "z/0010_c1s1_04.jpg"
    )
    dataset = open_dataset(data, ReadOptions(label_pattern=pattern, no_identity=("0000",)))
    assert [identity for _, identity in named(dataset)] == ["", "", "2", "2", "10"]
    with pytest.raises(InputError, match=r"-1_c1s1_02.jpg: its name does not match"):
        open_dataset(data, ReadOptions(label_pattern=r"^(\d+)_"))


@pytest.mark.parametrize(
    ("train", "test"), [("train", "test"), ("Training_set", "val"), ("bounding_box_train", "bounding_box_test")]
)
def test_a_split_is_taken_as_one(tmp_path, train, test):
    data = tree(tmp_path, f"{train}/ann/1.jpg", f"{test}/ann/2.jpg")
    assert named(open_dataset(data)) == [("ann/1.jpg", "ann")]
    assert (
        named(open_dataset(data, use="test")) == named(open_dataset(data, use="validation")) == [("ann/2.jpg", "ann")]
    )
    assert len(open_dataset(data, use="embed")) == 2


@pytest.mark.parametrize(
    "folders",
    [
        ("query/ann", "gallery/ann"),
        ("ann/train", "ann/test"),
        ("faces_train/ann", "faces_test/ann"),
        ("train2017/ann", "val2017/ann"),
        ("train/ann", "holdout/ann"),
        ("x/train/ann", "x/test/ann"),
    ],
)
def test_one_identity_in_two_parts_is_refused_by_name(tmp_path, folders):
    with pytest.raises(InputError, match=" and ".join(sorted(folders))):
        open_dataset(tree(tmp_path, *(f"{folder}/1.jpg" for folder in folders)))


@pytest.mark.parametrize(
    "folders",
    [
        ("Greek/character01", "Latin/character01"),
        ("Dev", "Val", "Val_Kilmer"),
        ("bus", "train"),
        ("Dev_Patel/1", "Val_Kilmer/1"),
    ],
)
def test_other_folders_are_identities(tmp_path, folders):
    assert open_dataset(tree(tmp_path, *(f"{folder}/1.jpg" for folder in folders))).identities == list(folders)


LIKE_LFW = [530, 236, 144, 121, 109, *[20] * 150, *[3] * 1500, *[1] * 4000]


@pytest.mark.parametrize("sizes", [LIKE_LFW, [530, 236, 144, 121, 109, 77, 71], [6000] * 10, [90, 10], [6, 2, 2, 2]])
def test_uneven_identities_are_no_catch_all(sizes):
    assert refuse_catch_all(dataset_of(sizes), ReadOptions()) is None


@pytest.mark.parametrize("sizes", [[9664, 73, 65, *[3] * 5000], [12, *[4] * 6], [1500, *[5] * 2000]])
def test_a_label_that_dwarfs_the_others_must_be_explained(sizes):
    with pytest.raises(InputError, match=r"label '0' has .* --no-identity '0' .* --real-identity '0'"):
        refuse_catch_all(dataset_of(sizes), ReadOptions())
    refuse_catch_all(dataset_of(sizes), ReadOptions(real_identity=("0",)))


def test_so_must_a_label_named_like_a_catch_all():
    with pytest.raises(InputError, match="label 'Unknown person'"):
        refuse_catch_all(dataclasses.replace(dataset_of([3, 3]), identities=["ann", "Unknown person"]), ReadOptions())


def test_a_missing_value_may_be_declared_an_identity(tmp_path):
    dataset = open_dataset(tree(tmp_path, "-1/a.jpg", "-1/b.jpg", "1/c.jpg"), ReadOptions(real_identity=("-1",)))
    np.testing.assert_array_equal(dataset.labels, [0, 0, 1])
