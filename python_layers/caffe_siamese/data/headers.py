"""What an image file says about itself, read without decoding its pixels."""

from __future__ import annotations

import io
import re
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

Header = Any  # a Pillow image that has not been loaded

# Named one by one, since `Image.open` has a limit on size of its own, which is below that of some cameras.
_FORMATS: tuple[Any, ...] = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    PpmImagePlugin.PpmImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
    WebPImagePlugin.WebPImageFile,
    Jpeg2KImagePlugin.Jpeg2KImageFile,
    GifImagePlugin.GifImageFile,
)
if find_spec("PIL.AvifImagePlugin"):  # from Pillow 11.2 on
    _FORMATS += (import_module("PIL.AvifImagePlugin").AvifImageFile,)
_WIDTH, _HEIGHT, _ORIENTATION, _LARGEST_SAMPLE = 256, 257, 274, 281  # TIFF's and EXIF's tags
_NETPBM = re.compile(rb"P[2356](?:(?:\s|#[^\n]*\n)+(\d+)){3}")  # the third number is the value of white


def read_header(data: bytes) -> Header | None:
    """None for what Pillow does not understand, which OpenCV may yet decode."""
    for image_class in _FORMATS:
        try:
            return image_class(io.BytesIO(data))
        except SyntaxError:  # Pillow's word for another format
            continue
        except Exception:  # a damaged file raises all kinds
            break
    return None


def shown_size(header: Header) -> tuple[int, int]:
    """The height and width, once the image is turned as it says."""
    width, height = header.size
    orientation = header.getexif().get(_ORIENTATION) if header.format == "JPEG" else None
    if header.format == "TIFF":  # only some versions of Pillow turn its size
        width, height, orientation = map(header.tag_v2.get, (_WIDTH, _HEIGHT, _ORIENTATION))
    is_on_its_side = orientation in (5, 6, 7, 8)
    return (width, height) if is_on_its_side else (height, width)


def has_transparency(header: Header) -> bool:
    return header.mode in ("RGBA", "RGBa", "LA", "PA") or "transparency" in header.info


def stated_white(header: Header | None, data: bytes) -> int | None:
    """The largest value that a sample can have, if the file says more of it than its number of bytes does."""
    if netpbm := _NETPBM.match(data[:4096]):
        return int(netpbm[1]) if data[1:2] in b"56" or int(netpbm[1]) > 255 else None  # OpenCV scales 8-bit text
    if header and header.format == "PNG":
        chunk = data.find(b"sBIT", 0, data.find(b"IDAT"))
        return 2 ** min(data[chunk + 4], 16) - 1 if chunk > 0 else None
    if header and header.format == "TIFF" and _LARGEST_SAMPLE in header.tag_v2:
        return max(header.tag_v2[_LARGEST_SAMPLE])
    return None
