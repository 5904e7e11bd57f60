"""From an image file's bytes to 8-bit pixels: as a viewer shows them, or as Caffe's own layers read them."""

from __future__ import annotations

import cv2
import numpy as np
from PIL import ImageOps

from caffe_siamese.data.headers import Header, has_transparency, read_header, stated_white
from caffe_siamese.errors import InputError

MAX_PIXELS = 2**28  # 268 million; the largest sensors in cameras and phones have about 200
_DARK = 2**12  # a 16-bit image with nothing brighter than this most likely holds 10 or 12 bits
_PALE = 224  # an image with nothing darker than this cannot be seen on white
_OVERSAMPLING = 4  # a reduced JPEG keeps at least this many pixels, along each side, for each one that is wanted
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_DAMAGED = "cannot be decoded: it is damaged, or not an image that OpenCV reads"


def decode_as_caffe(data: bytes, color: bool) -> np.ndarray:
    """BGR or grey, turned as EXIF says. Alpha is dropped, and deeper samples lose their low byte."""
    _checked_header(data)
    return _decode(data, cv2.IMREAD_COLOR if color else cv2.IMREAD_GRAYSCALE)


def decode_as_viewer(data: bytes, bit_depth: int | None = None, wanted_side: int | None = None) -> np.ndarray:
    """BGR or grey, whichever the file is: turned as EXIF says, over its whole range, and on a background.

    If the caller will shrink it to `wanted_side` by averaging, a JPEG's decoder does a part of that, far sooner.
    """
    header = _checked_header(data)
    if header and header.format == "JPEG" and wanted_side:
        for factor, flags in _REDUCTIONS.items():
            if min(header.size) >= factor * _OVERSAMPLING * wanted_side:
                return _decode(data, flags)
    if header and has_transparency(header):
        return _on_background(header, data, bit_depth)
    return _opaque(header, data, bit_depth)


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
    brightest = pixels.max()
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
    return on_black if on_white.min() >= _PALE and on_black.max() >= 255 - _PALE else on_white
