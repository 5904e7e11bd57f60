"""Padding, and finding ink and faces."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_siamese.data import faces
from caffe_siamese.data.framing import view_of
from caffe_siamese.data.preprocessing import Preprocessing, Resizing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.given_images import given_images
from support_images import photo, strokes
from support_photos import EYES, placed, portrait


def load(image, *shape, **settings):
    return Resizing(*shape, "area", **settings).load(given_images([image]).store, 0)


def centre_of(weights):
    moments = cv2.moments(weights.astype(np.float32))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


@given(st.floats(0.08, 2), st.floats(-180, 180))
def test_a_view_puts_each_point_where_its_matrix_says(scale, degrees):
    image = cv2.circle(np.zeros((301, 403), np.uint8), (250, 100), int(8 / scale), 255, -1)
    matrix = cv2.getRotationMatrix2D((250, 100), degrees, scale)
    matrix[:, 2] += np.subtract((20, 30), (250, 100))
    np.testing.assert_allclose(centre_of(view_of(image, matrix, (48, 64))), (20, 30), atol=0.1)


def test_a_view_that_shrinks_averages():
    stripes = np.tile(np.uint8([0, 255]), (200, 100))
    assert np.abs(view_of(stripes, np.eye(2, 3) / 8, (20, 20))[1:-1, 1:-1] - 127.5).max() < 2


@given(st.integers(20, 300), st.integers(20, 300), st.sampled_from([1, 3]))
def test_padding_keeps_a_circle_round_and_whole(height, width, channels):
    image = np.full((height, width, 3), 200, np.uint8)
    cv2.circle(image, (8 * (width - 1), 8 * (height - 1)), 7 * min(height, width), (0, 0, 0), -1, cv2.LINE_AA, 4)
    view = load(image, channels, 120, 160, keep_aspect=True)[..., 0]
    rows, columns = (np.flatnonzero((view < 100).any(axis=axis)) for axis in (1, 0))
    zoom = min(120 / height, 160 / width)
    for found, middle in (rows, 59.5), (columns, 79.5):
        assert abs(len(found) - zoom * min(height, width) * 7 / 8) <= 2 + 2 * zoom
        assert abs(found.mean() - middle) <= 1 + zoom / 2
    assert (view[[0, -1]][:, [0, -1]] == 200).all()


@given(st.integers(0, 50), st.integers(0, 250), st.integers(0, 150), st.floats(0.6, 2), st.booleans())
def test_ink_comes_out_alike_wherever_it_is_and_however_large(seed, left, top, scale, light_on_dark):
    def page(ink, shading):
        paper = np.linspace(230 - shading, 230, ink.shape[1])
        pixels = (paper * (1 - 0.9 * ink / 255)).astype(np.uint8)
        return load(255 - pixels if light_on_dark else pixels, 1, 32, 48, align="ink")[..., 0].astype(float)

    scribble = np.pad(strokes((80, 120), seed), 30)
    moved = cv2.warpAffine(scribble, np.array([[scale, 0, left], [0, scale, top]]), (640, 480))
    assert np.corrcoef(page(scribble, 0).ravel(), page(moved, 20).ravel())[0, 1] > 0.9


def test_ink_is_centred_and_a_blank_page_is_refused():
    page = 255 - np.pad(strokes(), ((200, 10), (5, 300)))
    np.testing.assert_allclose(centre_of(255 - load(page, 1, 40, 40, align="ink")[..., 0]), 19.5, atol=0.5)
    with pytest.raises(InputError, match="image 0: found no writing"):
        load(np.random.default_rng(0).integers(240, 250, (90, 90), np.uint8), 1, 40, 40, align="ink")


@given(st.integers(0, 1000))
def test_the_similarity_is_the_least_squares_one(seed):
    points = np.random.default_rng(seed).uniform(0, 500, (5, 2))
    equations = np.concatenate([[[x, -y, 1, 0], [y, x, 0, 1]] for x, y in points])
    a, b, x, y = np.linalg.lstsq(equations, faces.TEMPLATE.ravel(), rcond=None)[0]
    np.testing.assert_allclose(faces.similarity(points, faces.TEMPLATE), [[a, -b, x], [b, a, y]], atol=1e-8)


@pytest.mark.parametrize(
    ("degrees", "scale", "size"),
    [(0, 1, (640, 480)), (30, 0.5, (640, 480)), (-25, 0.4, (900, 500)), (9, 0.4, (3000, 2000))],
)
def test_the_eyes_land_on_the_template(detector, degrees, scale, size):
    picture, matrix = placed(portrait(), degrees, scale, np.multiply(size, (0.55, 0.45)), size)
    points, count = faces.find_face(picture)
    eyes = faces.similarity(points, faces.TEMPLATE) @ [*(matrix @ [*EYES.T, (1, 1)]), (1, 1)]
    assert count == 1 and np.abs(eyes.T - faces.TEMPLATE[:2]).max() < 5


def test_the_largest_face_is_taken_and_none_is_an_error(detector):
    picture, _ = placed(portrait(), 0, 0.35, (120, 200))
    picture, _ = placed(portrait(), 0, 0.6, (440, 200), canvas=picture)
    points, count = faces.find_face(picture)
    assert count == 2 and np.abs(points[:2].mean(axis=0) - (440, 200)).max() < 10
    for image in photo((300, 400)), photo((1, 1)), photo((2, 900)):
        with pytest.raises(InputError, match="found no face"):
            load(image, 3, 112, 112, align="face")


def test_a_cropped_or_grey_face_is_found_too(detector):
    aligned = load(portrait(), 3, 112, 112, align="face")
    points, count = faces.find_face(cv2.cvtColor(aligned, cv2.COLOR_BGR2GRAY))
    assert count == 1 and np.abs(points - faces.TEMPLATE).mean() < 4


def test_another_file_is_no_detector(tmp_path):
    (tmp_path / "other.onnx").write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=r"other\.onnx: is damaged, or is not face_detection_yunet.*SHA-256"):
        faces.use_detector(str(tmp_path / "other.onnx"))


def test_rgb_and_a_spread_per_channel():
    pixels, blob = photo((5, 4))[None], np.empty((1, 3, 5, 4), np.float32)
    Preprocessing(3, 5, 4, mean=(1, 2, 3), scale=2, spread=(4, 5, 6), rgb=True).fill(blob, pixels)
    for plane, source, mean, spread in zip(blob[0], (2, 1, 0), (1, 2, 3), (4, 5, 6)):
        np.testing.assert_allclose(plane, (pixels[0, ..., source] - float(mean)) * 2 / spread, rtol=1e-6)
