"""PairData's blobs against those of Caffe's own data layers, and its distortions against SciPy's."""

import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import support
from caffe_siamese.data.augmentation import Augmentation, warp
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.new_identities import NewIdentities
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.system.pycaffe import caffe
from support_data import batches, pair_data

# One EXIF entry: the orientation is 6, so the stored image wants a quarter turn clockwise.
EXIF = b"\xff\xe1\0\x22Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A list of six images: grey, colour, with alpha, 16-bit, small, and turned by EXIF."""
    folder, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    shapes = {"grey.png": (30, 20), "rgb.JPG": (41, 57, 3), "alpha.png": (20, 20, 4), "deep.png": (25, 31)}
    shapes.update({"small one.bmp": (5, 7, 3), "turned.jpg": (24, 40, 3)})
    for name, shape in shapes.items():
        kind = np.uint16 if name == "deep.png" else np.uint8
        path = support.write_image(folder / name, rng.integers(np.iinfo(kind).max, size=shape, dtype=kind))
    path.write_bytes(b"\xff\xd8" + EXIF + path.read_bytes()[2:])
    (folder / "list.txt").write_text("".join(f"{name} {n // 2 * 5}\n" for n, name in enumerate(shapes)))
    return folder / "list.txt"


def native(kind, parameters):
    return batches(f'layer {{ name: "in" type: "{kind}" top: "data" top: "label" {parameters} }}', 2, caffe.TEST)


def test_exif_rotation_is_applied(mixed):
    stored = cv2.imread(str(mixed.parent / "turned.jpg"), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(
        Preprocessing(3, 1, 1).decoded(open_dataset(str(mixed)).store, 5), np.rot90(stored, -1)
    )


@pytest.mark.parametrize("channels, mean", [(1, [100]), (3, [10, 100, 200]), (3, [50])])
@pytest.mark.parametrize("crop", [0, 11])
@pytest.mark.native_data
def test_equals_image_data(mixed, channels, mean, crop):
    wanted = native(
        "ImageData",
        f"""transform_param {{ scale: 0.25 crop_size: {crop} mean_value: {mean} }}
            image_data_param {{ source: "{mixed}" root_folder: "{mixed.parent}/" batch_size: 6
                                new_height: 18 new_width: 14 is_color: {channels // 3} }}""",
    )
    options = {"height": 18, "width": 14, "channels": channels, "mean": mean, "scale": 0.25, "crop": crop}
    found = batches(pair_data(mixed, batch_size=6, batches="listed", shuffle=False, **options), 2, caffe.TEST)
    np.testing.assert_array_equal(found["label"], wanted["label"])
    np.testing.assert_allclose(found["data"], wanted["data"], atol=0.25)  # two builds of OpenCV: one grey level
    assert np.abs(found["data"] - wanted["data"]).mean() < 0.01


@pytest.mark.parametrize("flags", [[], ["--gray"], ["--encoded", "--encode_type=png"], ["--gray", "--encode_type=jpg"]])
@pytest.mark.native_data
def test_an_lmdb_reads_as_in_caffes_data_layer(tmp_path, mixed, flags):
    database = tmp_path / "db"
    support.run(
        "convert_imageset", "--resize_height=9", "--resize_width=12", *flags, f"{mixed.parent}/", mixed, database
    )
    wanted = native("Data", f'data_param {{ source: "{database}" backend: LMDB batch_size: 6 }}')
    dataset, preprocessing = open_dataset(str(database)), Preprocessing(wanted["data"].shape[2], 9, 12, decode="caffe")
    found = np.empty_like(wanted["data"][0])
    preprocessing.fill(found, np.stack([preprocessing.load(dataset.store, i) for i in range(6)]))
    np.testing.assert_array_equal(found, wanted["data"][0])
    assert [int(dataset.identities[label]) for label in dataset.labels] == wanted["label"][0].tolist()
    assert len(open_dataset(str(database / "data.mdb"))) == 6  # a second reader in one process


@pytest.mark.native_data
def test_a_mean_file_is_subtracted_as_in_image_data(tmp_path, faces):
    listing, mean = tmp_path / "list.txt", tmp_path / "mean.binaryproto"
    listing.write_text("".join(f"{faces}/person{n}/00.png {n}\n" for n in range(4)))
    support.run("convert_imageset", "", listing, tmp_path / "db")
    support.run("compute_image_mean", tmp_path / "db", mean)
    transform = f'transform_param {{ mean_file: "{mean}" crop_size: 9 }}'
    wanted = native("ImageData", f'{transform} image_data_param {{ source: "{listing}" batch_size: 4 }}')
    layer = pair_data(listing, batch_size=4, batches="listed", shuffle=False, mean_file=str(mean), crop=9)
    np.testing.assert_array_equal(batches(layer, 2, caffe.TEST)["data"], wanted["data"])
    assert np.isin(batches(layer)["data"] % 1, [0, 0.25, 0.5, 0.75]).all()  # the mean of four, cropped at random


@given(st.integers(0, 999), st.floats(0, 5), st.booleans(), st.integers(0, 3), st.integers(1, 12), st.integers(1, 12))
def test_distortion_is_the_affine_map_that_the_manual_states(seed, distort, mirror, turn, height, width):
    rng = np.random.default_rng(seed)
    image, draws = rng.integers(256, size=(1, 12, 12, 3), dtype=np.uint8), rng.random((1, 12))
    maps = Augmentation(mirror, distort).maps(
        np.array([NewIdentities(turns=True).poses[turn]]), draws, (12, 12), (width, height)
    )
    found = warp(image, maps, (width, height))[0]
    amount, size = (2 * draws[0] - 1) * distort, np.array([width, height])
    angle, sign = np.radians(10) * amount[0], -1 if mirror and draws[0, 6] < 0.5 else 1
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = matrix @ [[1, 0.1 * amount[1]], [0, 1]] @ np.diag(np.exp(0.1 * amount[2:4]) * [sign, 1])
    middle = (size - 1) / 2
    offset = middle + np.floor(draws[0, 7:9] * (13 - size)) + 0.06 * size * amount[4:6]
    points = (np.dstack(np.meshgrid(range(width), range(height))) - middle) @ matrix.T + offset
    turned_points = np.dstack([*np.meshgrid(range(width), range(height)), np.ones((height, width))]) @ maps[0].T
    for channel in range(3):
        plane = np.rot90(image[0, :, :, channel], turn).astype(float)
        wanted = ndimage.map_coordinates(plane, [points[..., 1], points[..., 0]], order=1, mode="nearest")
        unturned = image[0, :, :, channel].astype(float)
        by_the_map = ndimage.map_coordinates(unturned, turned_points.T[::-1], order=1, mode="nearest").T
        np.testing.assert_allclose(by_the_map, wanted, atol=1e-6)
        # OpenCV places a point to 1/32 of a pixel along each axis, and neighbours in noise differ by up to 255.
        np.testing.assert_allclose(found[..., channel], wanted, atol=2 * 255 / 60 + 0.5)
