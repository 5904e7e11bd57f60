"""Cutting a view out of an image: shifted, turned and scaled, but never stretched."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import cv2
import numpy as np


class Framed(NamedTuple):
    pixels: np.ndarray
    subjects: int = 1  # how many were found. With none, the pixels are blank.


def rescaled(pixels: np.ndarray, scale: float) -> np.ndarray:
    """The whole image in its own proportions, averaged where it shrinks."""
    width, height = (max(round(side * scale), 1) for side in pixels.shape[1::-1])
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


def view_of(pixels: np.ndarray, matrix: np.ndarray, size: tuple[int, int], fill: Sequence[float] = (0,)) -> np.ndarray:
    """The view of `size` (a width and a height) in which each point (x, y) of the image lies at `matrix` @ (x, y, 1).

    A warp looks at only four pixels for each that it makes, so an image that is to shrink is first averaged down.
    """
    scale = float(np.hypot(*matrix[:, 0]))
    if scale < 1:
        sides = np.array(pixels.shape[1::-1])
        pixels = rescaled(pixels, scale)
        steps = sides / pixels.shape[1::-1]
        # The middle of a new pixel p lies at steps * p + (steps - 1) / 2 among the old ones.
        matrix = np.column_stack([matrix[:, :2] * steps, matrix @ [*((steps - 1) / 2), 1]])
    return cv2.warpAffine(pixels, matrix, size, borderValue=tuple(fill))


def centred_view(pixels: np.ndarray, middle: np.ndarray, scale: float, size: tuple[int, int]) -> np.ndarray:
    """The view around the point `middle`. Beyond the image it has the usual colour of the image's edge."""
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    matrix = np.column_stack([scale * np.eye(2), (np.array(size) - 1) / 2 - scale * middle])
    return view_of(pixels, matrix, size, np.atleast_1d(np.median(edge, axis=0)).tolist())


def padded(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The whole image, as large as it fits."""
    sides = np.array(pixels.shape[1::-1])
    return centred_view(pixels, (sides - 1) / 2, float((size / sides).min()), size)


def nothing_found(pixels: np.ndarray, size: tuple[int, int]) -> Framed:
    return Framed(np.zeros((size[1], size[0], *pixels.shape[2:]), np.uint8), 0)


def grey_of(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.ndim == 3 else pixels
