"""Image files of the kinds that people have, as bytes."""

import io
import struct
import zlib

import cv2
import numpy as np
from PIL import Image


def encoded(pixels, suffix=".png"):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def by_pillow(image, kind, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def strokes(shape=(40, 60), seed=0, pen=3):
    """How much ink covers each pixel of a scribble."""
    points = np.random.default_rng(seed).random((8, 2)) * shape[::-1]
    return cv2.polylines(np.zeros(shape, np.uint8), [points.astype(np.int32)], False, 255, pen, cv2.LINE_AA)


def ink(rgb, coverage):
    """RGBA of one colour all over, as drawing programs save it: the picture is in the alpha alone."""
    return np.dstack([np.broadcast_to(np.uint8(rgb), (*coverage.shape, 3)), coverage])


def photo(shape, seed=0):
    return cv2.resize(np.random.default_rng(seed).integers(256, size=(9, 9, 3), dtype=np.uint8), shape[::-1])


def deepened(pixels, white):
    return np.round(pixels * (white / 255)).astype(np.uint16)


def pgm(pixels, white):
    samples = deepened(pixels, white).astype(">u2" if white > 255 else "u1")
    return b"P5\n# a scanner\n%d %d\n%d\n" % (*pixels.shape[::-1], white) + samples.tobytes()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def with_significant_bits(png, bits):
    after_header = 33
    return png[:after_header] + png_chunk(b"sBIT", bytes([bits])) + png[after_header:]


def turned(image, kind):
    """Stored on its side, with the orientation that says so."""
    exif = Image.Exif()
    exif[274] = 6
    return by_pillow(np.rot90(image), kind, **({"tiffinfo": {274: 6}} if kind == "TIFF" else {"exif": exif.tobytes()}))


def every_kind():
    color, grey = photo((40, 60)), photo((40, 60))[..., 0].copy()
    return {
        "plain.png": encoded(color),
        "grey.jpg": encoded(grey, ".jpg"),
        "wide.png": encoded(strokes((8, 300))),
        "large.jpg": encoded(photo((600, 800)), ".jpg"),
        "turned.jpg": turned(photo((300, 200)), "JPEG"),
        "turned.tif": turned(color, "TIFF"),
        "black.png": by_pillow(ink((0, 0, 0), strokes()), "PNG"),
        "white.png": by_pillow(ink((255, 255, 255), strokes()), "PNG"),
        "blue.tif": by_pillow(ink((0, 40, 200), strokes()), "TIFF"),
        "deep.png": encoded(deepened(grey, 4095)),
        "deep with alpha.png": encoded(np.dstack([deepened(color, 4095), deepened(strokes(), 65535)])),
        "stated.png": with_significant_bits(encoded(deepened(grey, 1023)), 10),
        "deep.pgm": pgm(grey, 1023),
        "shallow.pgm": pgm(grey, 63),
    }
