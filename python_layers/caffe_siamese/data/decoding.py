"""From an image file's bytes to 8-bit pixels: as a viewer shows them, or as Caffe's own layers read them."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from PIL import ImageOps

from caffe_siamese.data.headers import Header, has_transparency, read_header, stated_white
from caffe_siamese.errors import InputError

MAX_PIXELS = 2**28  # 268 million; the largest sensors in cameras and phones have about 200
_DARK = 2**14  # a 16-bit image with nothing brighter than this most likely holds 10 to 14 bits
_PALE = 224  # a pixel that is no darker than this cannot be seen on white
_OVERSAMPLING = 4  # a reduced JPEG keeps at least this many pixels, along each side, for each one that is wanted
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_DAMAGED = "cannot be decoded: it is damaged, or not an image that OpenCV reads"


class Picture(NamedTuple):
    pixels: np.ndarray
    was_reduced: bool = False
    subjects: int = 1  # how many faces, or the like, an alignment has found in it


def decode_as_caffe(data: bytes, color: bool) -> np.ndarray:
    """BGR or grey, turned as EXIF says. Alpha is dropped, and deeper samples lose their low byte."""
    _checked_header(data)
    return _decode(data, cv2.IMREAD_COLOR if color else cv2.IMREAD_GRAYSCALE)


def decode_as_viewer(data: bytes, bit_depth: int | None = None, wanted_side: int | None = None) -> Picture:
    """BGR or grey, whichever the file is: turned as EXIF says, over its whole range, and on a background.

    If the caller will shrink it to `wanted_side` by averaging, a JPEG's decoder does a part of that, far sooner.
    """
    header = _checked_header(data)
    if flags := _reduction(header, wanted_side):
        return Picture(_decode(data, flags), was_reduced=True)
    if header and has_transparency(header):
        return Picture(_on_background(header, data, bit_depth))
    return Picture(_opaque(header, data, bit_depth))


def _reduction(header: Header | None, wanted_side: int | None) -> int | None:
    if header and header.format == "JPEG" and wanted_side:
        for factor, flags in _REDUCTIONS.items():
            if min(header.size) >= factor * _OVERSAMPLING * wanted_side:
                return flags
    return None


def _checked_header(data: bytes) -> Header | None:
    header = read_header(data)
    if header:
        _check_size(*header.size)
    return header


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"found an image of {width} x {height}, wanted at most {MAX_PIXELS:,} pixels; shrink it")


def _decode(data: bytes, flags: int) -> np.ndarray:
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:  # an empty file, for one
        pixels = None
    if pixels is None:
        raise InputError(_DAMAGED)
    _check_size(pixels.shape[1], pixels.shape[0])
    return pixels


def _opaque(header: Header | None, data: bytes, bit_depth: int | None) -> np.ndarray:
    pixels = _decode(data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    white = _white_of(pixels, stated_white(header, data), bit_depth)
    if pixels.dtype == np.uint8 and white == 255:
        return pixels
    return cv2.convertScaleAbs(np.maximum(pixels, 0), alpha=255 / white)


def _white_of(pixels: np.ndarray, stated: int | None, bit_depth: int | None) -> float:
    """The value that stands for white."""
    if pixels.dtype == np.uint8 and not stated:
        return 255
    lit = pixels[pixels > 0]
    brightest = np.percentile(lit, 99.9) if lit.size else 0  # a sensor's few hot pixels say nothing of the range
    if stated and brightest <= stated:  # beyond it, the samples were already stretched, as PNG's standard asks
        return stated
    if pixels.dtype == np.uint8:
        return 255
    if pixels.dtype.kind == "f" and brightest <= 1:
        return 1
    if bit_depth and brightest < 2**bit_depth:
        return 2**bit_depth - 1
    if not bit_depth and pixels.dtype == np.uint16 and not 0 < brightest < _DARK:
        return 2**16 - 1
    raise InputError(
        f"found {pixels.dtype} samples that reach {brightest:g}, and the file does not state their range; "
        "give --bit-depth with the number of bits in use, such as 10 or 12 (or 16, if the image is truly this dark)"
    )


def _on_background(header: Header, data: bytes, bit_depth: int | None) -> np.ndarray:
    """On white; or on black, if white would hide it. Pillow decodes, since OpenCV gives no alpha once it turns."""
    is_deep = ";16" in str(header.tile)  # Pillow would keep only the high byte
    try:
        rgba = np.asarray(ImageOps.exif_transpose(header).convert("RGBA"))
    except Exception:  # a damaged file raises all kinds
        raise InputError(_DAMAGED) from None
    colors = _opaque(header, data, bit_depth) if is_deep else cv2.cvtColor(rgba, cv2.COLOR_RGBA2BGR)
    if rgba[..., 3].min() == 255:
        return colors
    alpha = cv2.merge([rgba[..., 3]] * 3) if colors.ndim == 3 else np.ascontiguousarray(rgba[..., 3])
    on_black = cv2.multiply(colors, alpha, scale=1 / 255)
    on_white = cv2.add(on_black, 255 - alpha)
    on_either = np.atleast_3d(on_black).max(axis=2) > 255 - _PALE, np.atleast_3d(on_white).min(axis=2) < _PALE
    seen_on_black, seen_on_white = map(np.count_nonzero, on_either)
    # A page with a transparent margin is pale too, but its white is paper and not ink.
    is_ink = not seen_on_white or seen_on_black < alpha.shape[0] * alpha.shape[1] / 2
    return on_black if is_ink and seen_on_black > 10 * seen_on_white else on_white
