"""Finding handwriting on its paper."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from caffe_siamese.data.framing import Framed, centred_view, grey_of, nothing_found

SPREADS = 2.4  # standard deviations of the ink, from the middle of the view to its nearer edge
_FAINTEST = 24  # grey levels; a page with no stronger mark is blank
_MOST_SHADING, _LEAST_PAPER = 80, 0.75  # of a page: grey levels across it, and the share that is bare
_GRID, _WINDOW = 48, 21  # the paper is sampled on a grid of this side, and its shade is a median over such a window


class Box(NamedTuple):
    middle: np.ndarray  # x and y
    sides: np.ndarray  # width and height


def _paper_of(grey: np.ndarray) -> np.ndarray:
    """A coarse map of its shade, which is uneven in a photo of a page."""
    samples = cv2.resize(grey, (_GRID, _GRID), interpolation=cv2.INTER_NEAREST)
    reach = _WINDOW // 2  # mirrored at the edges; repeating those would take a stroke along one for paper
    return cv2.medianBlur(np.pad(samples, reach, "reflect"), _WINDOW)[reach:-reach, reach:-reach]


def _contrast(grey: np.ndarray) -> np.ndarray:
    return cv2.absdiff(grey, cv2.resize(_paper_of(grey), grey.shape[::-1]))


def is_paper(pixels: np.ndarray) -> bool:
    """Whether most of the image is one plain surface."""
    grey = grey_of(pixels)
    return bool(np.ptp(_paper_of(grey)) < _MOST_SHADING and (_contrast(grey) < _FAINTEST / 2).mean() > _LEAST_PAPER)


def ink_of(pixels: np.ndarray) -> np.ndarray:
    """How far each pixel is from the shade of the paper around it, or 0 if it is paper. Ink may be dark or light."""
    contrast = _contrast(grey_of(pixels))
    return cv2.threshold(contrast, max(int(contrast.max()) // 4, _FAINTEST), 0, cv2.THRESH_TOZERO)[1]


def ink_box(ink: np.ndarray) -> Box | None:
    """Around the ink's centre of mass, and sized by its spread. A stray dot hardly moves it."""
    moments = cv2.moments(ink)
    if not moments["m00"]:
        return None
    middle, variances = (
        np.array([[moments["m10"], moments["m01"]], [moments["mu20"], moments["mu02"]]]) / moments["m00"]
    )
    return Box(middle, 2 * SPREADS * np.sqrt(np.maximum(variances, 1)))


def align_ink(pixels: np.ndarray, size: tuple[int, int]) -> Framed:
    """The ink's box, centred, and as large as it fits."""
    box = ink_box(ink_of(pixels))
    if box is None:
        return nothing_found(pixels, size)
    return Framed(centred_view(pixels, box.middle, float((size / box.sides).min()), size))
