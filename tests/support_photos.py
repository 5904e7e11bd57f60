"""Portraits and signatures made for the tests, and the published files that some of them need."""

import os

import cv2
import matplotlib
import numpy as np
import pytest

from caffe_siamese.data.faces import YUNET
from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.backbones import BACKBONES
from support import write_image

# In Matplotlib's portrait of Grace Hopper, read off the picture: the middles of her eyes.
EYES = np.array([[223.0, 190.0], [307.0, 186.0]])


def portrait():
    path = os.path.join(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    if not os.path.exists(path):
        pytest.skip("Debian's package of Matplotlib lacks its sample portrait")
    return cv2.imread(path)


def placed(image, degrees, scale, middle, size=(640, 480), canvas=None):
    """A picture with the portrait's eyes around `middle`, and the matrix that took them there."""
    matrix = cv2.getRotationMatrix2D(tuple(EYES.mean(axis=0)), degrees, scale)
    matrix[:, 2] += middle - EYES.mean(axis=0)
    canvas = np.full((size[1], size[0], 3), 90, np.uint8) if canvas is None else canvas
    return cv2.warpAffine(image, matrix, size, canvas, cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT), matrix


def write_portraits(folder, identities=4, images=4, seed=0):
    """Each identity is the one portrait under a pattern of light of its own, anywhere in a larger picture."""
    rng, original = np.random.default_rng(seed), portrait()
    for identity in range(identities):
        light = cv2.resize(rng.uniform(0.6, 1.2, (12, 12, 3)), original.shape[1::-1])
        person = (original * light).clip(0, 255).astype(np.uint8)
        for image in range(images):
            middle = rng.uniform((100, 80), (220, 140))
            picture, _ = placed(person, rng.uniform(-15, 15), rng.uniform(0.3, 0.45), middle, (320, 240))
            write_image(folder / f"person{identity}" / f"{image}.jpg", picture)
    return folder


def signature(points, rng, shake, shape=(120, 300), pen=1):
    page = np.full(shape, 245, np.uint8)
    line = (points + rng.normal(0, shake, points.shape)) * shape[::-1]
    return cv2.polylines(page, [line.astype(np.int32)], False, 30, pen, cv2.LINE_AA)


def write_signatures(folder, writers=6, genuine=5, forged=4, seed=0, **page):
    """A forger has the shape of a signature, but a shakier hand."""
    rng = np.random.default_rng(seed)
    for writer in range(writers):
        points = np.column_stack([np.linspace(0.1, 0.9, 12), rng.uniform(0.15, 0.85, 12)])
        for suffix, count, shake in ("", genuine, 0.005), ("_forg", forged, 0.04):
            for image in range(count):
                write_image(folder / f"{writer:03}{suffix}" / f"{image}.png", signature(points, rng, shake, **page))
    return folder


def detector_file(folder):
    """YuNet: the file that CAFFE_SIAMESE_TEST_DETECTOR names, or else the Hub's. Skips if neither is there."""
    if tuple(map(int, cv2.__version__.split(".")[:2])) < (4, 9):
        pytest.skip("this OpenCV is too old for YuNet")
    if named := os.environ.get("CAFFE_SIAMESE_TEST_DETECTOR"):
        return named
    (folder / "yunet.onnx").write_bytes(_downloaded(YUNET, "nor does CAFFE_SIAMESE_TEST_DETECTOR name it"))
    return str(folder / "yunet.onnx")


def published_file(backbone):
    return _downloaded(BACKBONES[backbone].published, "this test needs it")


def _downloaded(file, reason):
    try:
        return file.download(reason)
    except InputError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))
