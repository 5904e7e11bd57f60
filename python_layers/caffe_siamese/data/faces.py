"""Finding a face with YuNet (Wu, Peng and Yu 2023), and laying it on the template that face nets are trained with."""

from __future__ import annotations

import threading

import cv2
import numpy as np

from caffe_siamese.data.framing import Framed, nothing_found, view_of
from caffe_siamese.errors import InputError
from caffe_siamese.hub import PublishedFile

YUNET = PublishedFile(
    "opencv/face_detection_yunet",
    "face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
# ArcFace's: the eyes, the tip of the nose and the corners of the mouth, each pair from left to right in the image.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
TEMPLATE_SIDE = 112
SEARCH_SIDES = (256, 768)  # the image is shrunk to each in turn, until a face shows
_CONFIDENCE = 0.7
_MARGIN = 32  # around what is searched, since the detector misses a face that fills its input
_LOOKS, _MOST_TURN = 3, 20  # at a face that was found, and the degrees between two of them
_CLOSE_SIDE = 96
_CLOSE_TEMPLATE = 0.6 * (TEMPLATE - TEMPLATE.mean(axis=0)) + _CLOSE_SIDE / 2
_MIRRORED = [1, 0, 2, 4, 3]  # the order of the five points in a mirror image
_OLDEST_OPENCV = (4, 9)

_model: bytes | None = None  # there is only one, so all of a process can share it
_in_thread = threading.local()  # a detector is not safe to share among threads


def use_detector(path: str) -> None:
    """Take the detector from this file, and so never from the network."""
    global _model
    _model = YUNET.read(path)


def detector_model(path: str | None = None) -> bytes:
    """The detector's file: as already loaded, else from `path`, else from the Hub."""
    global _model
    if tuple(map(int, cv2.__version__.split(".")[:2])) < _OLDEST_OPENCV:
        raise InputError(f"--align face needs OpenCV 4.9 or later, found {cv2.__version__}")
    if _model is None:
        _model = (
            YUNET.read(path) if path else YUNET.download("fetch that file elsewhere, and give --face-detector FILE")
        )
    return _model


def _detect(pixels: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The faces in a view of the image: their five points, as points of the image, and their areas in the view."""
    if not hasattr(_in_thread, "detector"):
        model, no_config = np.frombuffer(detector_model(), np.uint8), np.empty(0, np.uint8)
        _in_thread.detector = cv2.FaceDetectorYN.create("onnx", model, no_config, size, _CONFIDENCE)
    view = view_of(pixels, matrix, size)
    _in_thread.detector.setInputSize(size)
    _, found = _in_thread.detector.detect(view if view.ndim == 3 else cv2.cvtColor(view, cv2.COLOR_GRAY2BGR))
    rows = np.empty((0, 15)) if found is None else found.astype(float)  # a box, five points and a score
    back = cv2.invertAffineTransform(matrix)
    return rows[:, 4:14].reshape(-1, 5, 2) @ back[:, :2].T + back[:, 2], rows[:, 2] * rows[:, 3]


def similarity(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The 2 x 3 matrix of the turn, scale and shift that bring `points` nearest to `targets`, by least squares."""
    source, target = points @ [1, 1j], targets @ [1, 1j]  # as complex numbers, a turn and a scale are one factor
    centred = source - source.mean()
    factor = np.vdot(centred, target) / np.vdot(centred, centred)
    shift = target.mean() - factor * source.mean()
    return np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])


def find_face(pixels: np.ndarray) -> tuple[np.ndarray, int]:
    """The five points of the largest face, and how many faces there are."""
    sides = np.array(pixels.shape[1::-1])
    for side in SEARCH_SIDES:
        scale = min(side / sides.max(), 1)
        width, height = (np.ceil(sides * scale).astype(int) + 2 * _MARGIN).tolist()
        faces, areas = _detect(pixels, np.column_stack([scale * np.eye(2), [_MARGIN] * 2]), (width, height))
        if len(faces):
            return _refined(pixels, faces[areas.argmax()]), len(faces)
        if scale == 1:
            break
    return TEMPLATE, 0


def _tilt(points: np.ndarray) -> float:
    """The turn that sets a face upright, in degrees as OpenCV counts them."""
    matrix = similarity(points, TEMPLATE)
    return float(np.degrees(np.arctan2(matrix[0, 1], matrix[0, 0])))


def _refined(pixels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The detector's points are coarse on a small face. It does better on that face upright and close.

    It also reports less than half of a face's tilt. So each look turns the face further, by what the last one found.
    """
    further = _tilt(points) / 2
    for _ in range(_LOOKS):
        turn = cv2.getRotationMatrix2D((_CLOSE_SIDE / 2, _CLOSE_SIDE / 2), further, 1)
        view = turn @ [*similarity(points, _CLOSE_TEMPLATE), (0, 0, 1)]
        mirrored_view = np.array([[-1, 0, _CLOSE_SIDE - 1], [0, 1, 0]]) @ [*view, (0, 0, 1)]
        # The mean over a view and its mirror image is much steadier than either.
        found = (_look(pixels, view, points) + _look(pixels, mirrored_view, points[_MIRRORED])[_MIRRORED]) / 2
        points, further = found, float(np.clip(_tilt(found) - _tilt(points) - further, -_MOST_TURN, _MOST_TURN))
    return points


def _look(pixels: np.ndarray, view: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The points of the face in a close view; the `expected` ones if that shows none, or only a neighbour's."""
    faces, _ = _detect(pixels, view, (_CLOSE_SIDE, _CLOSE_SIDE))
    gaps = np.linalg.norm(faces - expected, axis=2).mean(axis=1)
    return faces[gaps.argmin()] if len(faces) and gaps.min() < np.ptp(expected, axis=0).max() else expected


def align_face(pixels: np.ndarray, size: tuple[int, int]) -> Framed:
    """At another size than the template's, that is scaled to the height and centred."""
    points, count = find_face(pixels)
    if not count:
        return nothing_found(pixels, size)
    width, height = size
    targets = TEMPLATE * height / TEMPLATE_SIDE + [(width - height) / 2, 0]
    return Framed(view_of(pixels, similarity(points, targets), size), count)
