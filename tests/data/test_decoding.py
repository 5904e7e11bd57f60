"""What the net sees is what a person sees."""

import json
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import caffe_siamese_tools as siamese
import support
from caffe_siamese.data import decoding
from caffe_siamese.data.cache import ImageCache, map_saved
from caffe_siamese.data.decoding import decode_as_caffe
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.headers import read_header, shown_size
from caffe_siamese.data.messages import read_mean_file
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.given_images import given_images
from caffe_siamese_tools.system.pycaffe import pb
from support_images import (
    by_pillow,
    deepened,
    encoded,
    every_kind,
    ink,
    pgm,
    photo,
    png_chunk,
    strokes,
    turned,
    with_significant_bits,
)

GREY = photo((40, 60))[..., 0].copy()


def decode_as_viewer(*arguments, **options):
    return decoding.decode_as_viewer(*arguments, **options).pixels


def load(data, *settings, **more):
    return Resizing(*settings, **more).load(given_images([data]).store, 0).astype(int)


def flattened(rgba, background):
    """Pillow's own compositing, as BGR."""
    image = Image.alpha_composite(Image.new("RGBA", rgba.shape[1::-1], background), Image.fromarray(rgba))
    return np.asarray(image)[..., 2::-1]


@given(st.tuples(*[st.integers(0, 255) | st.just(255)] * 3), st.sampled_from(["PNG", "TIFF"]))
def test_ink_of_any_colour_is_seen_on_its_background(rgb, kind):
    rgba = ink(rgb, strokes())
    found = decode_as_viewer(by_pillow(rgba, kind)).astype(int)
    np.testing.assert_allclose(found, flattened(rgba, "black" if min(rgb) >= 224 else "white"), atol=1)
    assert np.ptp(found) > 30


def test_the_other_ways_of_being_transparent():
    covered = np.where(strokes() > 127, 255, 0).astype(np.uint8)
    palette = Image.fromarray(covered // 255).convert("P")
    palette.putpalette([0, 0, 0] * 2)
    for data in [
        by_pillow(np.dstack([0 * covered, covered]), "PNG"),
        by_pillow(palette, "PNG", transparency=0),
        by_pillow(np.where(covered, 0, 1).astype(np.uint8), "PNG", transparency=1),
        by_pillow(ink((0, 0, 0), covered), "WEBP", lossless=True),
        turned(ink((0, 0, 0), covered), "PNG"),
        encoded(deepened(ink((0, 0, 0), covered), 65535)),
    ]:
        np.testing.assert_array_equal(load(data, 1, 40, 60)[..., 0], 255 - covered)


def test_two_signers_on_transparent_paper_differ(trained):
    first, second = (by_pillow(ink((0, 0, 0), strokes(seed=seed)), "PNG") for seed in (1, 2))
    model = siamese.load(trained)
    assert model.compare(first, second).distance > 0.01
    assert model.compare(first, flattened(ink((0, 0, 0), strokes(seed=1)), "white")).distance < 1e-3


@pytest.mark.parametrize(
    "data",
    [
        *(pgm(GREY, white) for white in (127, 255, 1023, 4095, 65535)),
        b"P2 60 40 4095 " + " ".join(map(str, deepened(GREY, 4095).flat)).encode() + b"\n",
        b"P2 60 40 127 " + " ".join(map(str, deepened(GREY, 127).flat)).encode() + b"\n",
        encoded(deepened(GREY, 65535)),
        with_significant_bits(encoded(deepened(GREY, 4095)), 12),
        with_significant_bits(encoded(deepened(GREY, 65535)), 12),  # stretched, as the standard asks
        by_pillow(deepened(GREY, 1023), "TIFF", tiffinfo={281: 1023}),
        encoded((GREY / 255).astype(np.float32), ".tif"),
    ],
    ids=lambda data: ascii(data[:24]),
)
def test_an_image_is_read_over_the_range_that_it_states(data):
    np.testing.assert_allclose(decode_as_viewer(data), GREY, atol=2)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_deep_data_of_no_stated_range_wants_its_depth(suffix, bits):
    data = encoded(deepened(photo((40, 60)), 2**bits - 1), suffix)
    with pytest.raises(InputError, match="does not state their range; give --bit-depth"):
        decode_as_viewer(data)
    np.testing.assert_array_equal(decode_as_viewer(data, bits), photo((40, 60)))
    with pytest.raises(InputError, match="--bit-depth"):
        decode_as_viewer(data, bits - 1)


def test_a_run_takes_the_depth_of_new_files(trained, faces, tmp_path):
    original = faces / "person0/00.png"
    deep = support.write_image(tmp_path / "deep.png", deepened(cv2.imread(str(original)), 4095))
    assert "deep.png: found uint16" in support.refusal("compare", trained, original, deep)
    assert support.cli("compare", trained, original, deep, "--bit-depth", 12).stdout.startswith("distance 0.0000")


@pytest.mark.parametrize("shape", [(1200, 1200), (20, 1200)])
def test_thin_strokes_keep_all_their_ink_when_they_are_shrunk(shape):
    page = np.full(shape, 255, np.uint8)
    page[:, 2::75] = page[:, 3::75] = 0
    shrunk = load(encoded(page), 1, 32, 32, "area")
    assert shrunk.mean() == pytest.approx(page.mean(), abs=0.5) and (shrunk[0, ::2] < 250).all()
    assert (load(encoded(page), 1, 32, 32, "linear") == 255).all()


def test_a_generated_run_averages(trained):
    assert json.loads((trained / "model.json").read_text())["preprocessing"]["resize"] == "area"


def test_a_large_jpeg_is_decoded_small_and_turned_to_nearly_the_same_pixels():
    picture = photo((1500, 2000))
    data = turned(picture[..., ::-1], "JPEG")
    assert decode_as_viewer(data, wanted_side=32).shape == (188, 250, 3)
    assert shown_size(read_header(data)) == shown_size(read_header(turned(picture, "TIFF"))) == (1500, 2000)
    difference = np.abs(load(data, 3, 24, 32, "area") - load(picture, 3, 24, 32, "area"))
    assert difference.mean() < 1.5 and difference.max() < 8


@pytest.mark.parametrize("decode", [decode_as_viewer, lambda data: decode_as_caffe(data, True)])
def test_a_huge_image_is_refused_before_it_is_decoded(decode):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0))
    data = b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(bytes(999))) + png_chunk(b"IEND", b"")
    tracemalloc.start()
    with pytest.raises(InputError, match="20000 x 20000, wanted at most 268,435,456 pixels"):
        decode(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@given(st.sampled_from(sorted(every_kind())), st.integers(0, 400), st.binary(max_size=4))
def test_a_damaged_file_is_read_or_refused(name, place, junk):
    data = every_kind()[name]
    for damaged in data[:place], data[:place] + junk + data[place + len(junk) :]:
        try:
            assert load(damaged, 3, 8, 8, "area", bit_depth=12).shape == (8, 8, 3)
        except InputError as error:
            assert str(error).startswith("image 0: ") and "\n" not in str(error)


@pytest.mark.parametrize(
    "shape", [{"num": 1, "channels": 1, "height": 24, "width": 20}, {"shape": {"dim": [1, 1, 24, 20]}}]
)
def test_a_mean_file_must_have_the_images_shape(tmp_path, shape):
    path = tmp_path / "mean"
    path.write_bytes(pb.BlobProto(data=range(480), **shape).SerializeToString())
    np.testing.assert_array_equal(read_mean_file(str(path), (1, 24, 20))[..., 0], np.arange(480).reshape(24, 20))
    with pytest.raises(InputError, match=r"shape \(1, 24, 20\), wanted \(1, 20, 24\)"):
        read_mean_file(str(path), (1, 20, 24))


def test_images_are_decoded_once_until_a_file_changes(tmp_path, monkeypatch):
    data, loads, real = support.write_identities(tmp_path / "data", 2, 3), [], Resizing.load_picture
    monkeypatch.setattr(Resizing, "load_picture", lambda *arguments: loads.append(arguments[2]) or real(*arguments))

    def cache():
        return ImageCache(open_dataset(str(data)), Resizing(3, 8, 8))

    first = cache()
    wanted = first.take(np.arange(6))
    assert cache().decoded is first.decoded
    first.decoded.save(tmp_path)
    del first
    saved = map_saved(tmp_path)
    np.testing.assert_array_equal(cache().take(np.arange(6)), wanted)
    assert sorted(loads) == list(range(6))
    support.write_image(data / "person0/00.png", np.zeros((5, 5), np.uint8))
    assert cache().decoded not in saved and not cache().take(np.arange(1)).any()


def test_a_hot_pixel_does_not_hide_the_depth():
    deep = deepened(GREY, 4095)
    deep[0, 0] = 65535
    with pytest.raises(InputError, match="--bit-depth"):
        decode_as_viewer(encoded(deep))
    np.testing.assert_array_equal(decode_as_viewer(encoded(deep), 12)[1:], GREY[1:])


def test_a_dark_speck_does_not_hide_white_ink_and_paper_is_not_ink():
    drawing, page = (
        ink((255, 255, 255), strokes()),
        np.dstack([*[255 - strokes(pen=1)] * 3, np.full((40, 60), 255, np.uint8)]),
    )
    drawing[0, 0], page[:3, :, 3] = (0, 0, 0, 255), 0
    np.testing.assert_allclose(decode_as_viewer(by_pillow(drawing, "PNG")), flattened(drawing, "black"), atol=1)
    np.testing.assert_allclose(decode_as_viewer(by_pillow(page, "PNG")), flattened(page, "white"), atol=1)


def test_a_transparent_avif():
    pytest.importorskip("PIL.AvifImagePlugin", reason="this Pillow cannot write one")
    found = decode_as_viewer(by_pillow(ink((0, 0, 0), strokes()), "AVIF", quality=100))
    np.testing.assert_allclose(found[..., 0], 255 - strokes(), atol=3)
