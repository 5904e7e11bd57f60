"""Databases of pairs stacked as channels, as Caffe's siamese example stores them."""

import json

import cv2
import numpy as np
import pytest

import support
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.errors import InputError
from support_data import datum, pair_data, write_leveldb, write_lmdb

WRITERS = pytest.mark.parametrize("write", [write_lmdb, write_leveldb])


@WRITERS
@pytest.mark.parametrize("channels", [1, 3])
def test_each_record_is_a_pair_and_the_database_is_left_untouched(tmp_path, write, channels):
    images = np.random.default_rng(0).integers(256, size=(200, 2, 20, 24, channels), dtype=np.uint8)
    folder = write(tmp_path / "db", [datum(np.dstack(pair), number % 2) for number, pair in enumerate(images)])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    dataset = open_dataset(str(folder))
    assert dataset.pairs[:, 2].tolist() == [0, 1] * 100
    found = [[dataset.store.fetch(dataset.items[image]) for image in pair[:2]] for pair in dataset.pairs]
    np.testing.assert_array_equal(np.reshape(found, images.shape), images)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@WRITERS
def test_such_a_database_trains_and_is_scored(tmp_path, faces, write):
    def face(person, shot):
        return cv2.imread(str(faces / f"person{person % 6}/{shot % 12:02}.png"), cv2.IMREAD_GRAYSCALE)

    pairs = [(face(n, n // 6), face(n + apart, n // 6 + 1), 1 - apart) for n in range(72) for apart in (0, 1)]
    folder = write(tmp_path / "db", [datum(np.dstack([a, b]), same) for a, b, same in pairs])
    said = support.cli("train", folder, "--out", tmp_path / "run", "--iterations", 40, *support.device()).stderr
    assert "took 216 copies for the images that they repeat" in said
    figures = json.loads(support.cli("evaluate", tmp_path / "run", folder, "--json").stdout)
    assert (figures["same_pairs"], figures["different_pairs"]) == (72, 72) and figures["auc"] > 0.9
    (tmp_path / "net").write_text(pair_data(folder, ("data", "sim"), channels=1, batch_size=4))
    log = support.run("caffe", "time", "--model", tmp_path / "net", "--iterations", 1, env={"GLOG_minloglevel": "0"})
    assert "Top shape: 4 1 24 20" in log.stderr


def test_a_damaged_leveldb_is_refused(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(300, 20, 24), dtype=np.uint8)
    for table in write_leveldb(tmp_path, [datum(image, 0) for image in images]).glob("*.ldb"):
        table.write_bytes(b"junk" + table.read_bytes()[4:])
    with pytest.raises(InputError, match="cannot be read as a LevelDB: Corruption"):
        open_dataset(str(tmp_path))
