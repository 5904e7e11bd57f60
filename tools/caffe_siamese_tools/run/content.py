"""What kind of images the data has, from a sample of them. The defaults follow from this."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Callable, NamedTuple, TypeVar

import cv2
import numpy as np

from caffe_siamese.data.cache import map_images
from caffe_siamese.data.dataset import ImageSet
from caffe_siamese.data.faces import TEMPLATE_SIDE
from caffe_siamese.data.framing import grey_of, rescaled
from caffe_siamese.data.headers import read_header, shown_size
from caffe_siamese.data.ink import ink_box, ink_of, is_paper
from caffe_siamese.data.options import FACE, INK
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.data.selection import Selection
from caffe_siamese.data.separation import sample_pairs, separation_of
from caffe_siamese.errors import InputError

T = TypeVar("T")
SAMPLE = 200  # images whose size and colours are looked at
CLOSE_LOOKS = 16  # images whose content is
THUMBNAIL = 48  # images with no more to show than a square of this side are thumbnails
# Times, between the proportions of the narrowest tenth of the images and the widest. Writing bears stretching well.
WIDELY_DIFFERENT, WIDELY_DIFFERENT_WRITING = 1.7, 3
_STROKE_PIXELS = 1.75  # across a stroke, for its shape and not just its course to show
_THICKEST_STROKE = 0.1  # of the side; anything thicker is an object on a plain background
_TELLING_SEPARATION = 1.0  # standard deviations
_LAID_OUT_ALIKE = 0.06  # mean correlation of the outlines: 0.15 in aligned faces, and 0 in snapshots
_WHOLE_PORTRAIT = 0.55  # a face that is narrower than this share of the image has not been cropped


@dataclass(frozen=True)
class Content:
    size: tuple[float, float]  # the usual height and width of the subject
    shapes_differ: bool = False
    stroke: float | None = None  # of writing: the pen's width, as a share of the side of a square of that area
    is_portrait: bool = False  # a face with much around it
    is_laid_out_alike: bool = False  # the same parts lie at the same places, as in cropped faces

    @property
    def detail(self) -> float:
        """The side of the smallest square that shows what there is."""
        side = float(np.sqrt(np.prod(self.size)))
        return side if self.stroke is None else min(side, _STROKE_PIXELS / self.stroke)

    @property
    def is_photo(self) -> bool:
        return self.stroke is None and self.detail > THUMBNAIL


def sample_of(images: ImageSet, count: int = SAMPLE) -> np.ndarray:
    return images.items[images.evenly_spaced(count)]


def look_at(images: ImageSet, align: str | None, bit_depth: int | None) -> Content:
    """A bad image is passed over here, to be reported with all the others."""
    if align == FACE:
        return Content((TEMPLATE_SIDE, TEMPLATE_SIDE), is_laid_out_alike=True)
    sizes = _sizes(images)
    height, width = np.median(sizes, axis=0).tolist()
    if height * width <= THUMBNAIL**2:
        return Content((height, width))

    small = Resizing(1, 128, 128, "area", bit_depth=bit_depth)
    looks = _of_each(images, sample_of(images, CLOSE_LOOKS), small, partial(_look_closely, align=align))
    if not looks:
        return Content((height, width))
    height_share, width_share = np.median([look.subject_share for look in looks], axis=0).tolist()
    strokes = [look.stroke for look in looks if look.stroke < _THICKEST_STROKE]
    narrow, wide = np.percentile(sizes[:, 1] / sizes[:, 0], [10, 90])
    outlines = np.array([look.outlines for look in looks])
    correlations = (outlines @ outlines.T)[np.triu_indices(len(looks), 1)]
    is_writing = 2 * len(strokes) > len(looks)
    widely = WIDELY_DIFFERENT_WRITING if is_writing else WIDELY_DIFFERENT
    return Content(
        (height * height_share, width * width_share),
        shapes_differ=bool(align is None and wide > widely * narrow),
        stroke=float(np.median(strokes)) if is_writing else None,
        is_portrait=2 * sum(look.is_portrait for look in looks) > len(looks),
        is_laid_out_alike=bool(correlations.sum() > _LAID_OUT_ALIKE * len(correlations)),
    )


class _Look(NamedTuple):
    outlines: np.ndarray  # where a thumbnail is lighter or darker than its surroundings, as a unit vector
    subject_share: tuple[float, float] = 1, 1  # of the image's height and width
    stroke: float = np.nan
    is_portrait: bool = False


def _look_closely(pixels: np.ndarray, align: str | None) -> _Look:
    thumbnail = cv2.resize(grey_of(pixels), (24, 24), interpolation=cv2.INTER_AREA).astype(np.float32)
    outlines = (thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 2)).ravel()
    outlines /= max(float(np.linalg.norm(outlines)), 1)
    if align != INK and not is_paper(pixels):
        return _Look(outlines, is_portrait=_is_whole_portrait(pixels))
    ink, whole = ink_of(pixels), np.array(pixels.shape[1::-1])
    box = ink_box(ink) if align == INK else None
    sides = whole if box is None else box.sides
    return _Look(outlines, (sides[1] / whole[1], sides[0] / whole[0]), _stroke_width(ink) / np.sqrt(sides.prod()))


def _sizes(images: ImageSet) -> np.ndarray:
    sizes = []
    for item in sample_of(images):
        with suppress(InputError):
            image = images.store.fetch(item)
            header = read_header(image) if isinstance(image, bytes) else None
            sizes.append(shown_size(header) if header else Resizing(1, 1, 1).decoded(images.store, item).shape[:2])
    return np.array(sizes or [(32, 32)])


def _of_each(images: ImageSet, items: np.ndarray, resizing: Resizing, measure: Callable[[np.ndarray], T]) -> list[T]:
    """`resizing` says how to decode the images; they keep their proportions."""

    def measured(item: int) -> T | None:
        try:
            return measure(resizing.decoded(images.store, item))
        except InputError:
            return None

    return [found for found in map_images(measured, items.tolist()) if found is not None]


def _stroke_width(ink: np.ndarray) -> float:
    """A long stroke's area is its width times half its outline."""
    mask = (ink > 0).astype(np.uint8)
    outlines = cv2.findContours(np.pad(mask, 1), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    length = sum(cv2.arcLength(outline, True) for outline in outlines)
    return 2 * int(mask.sum()) / length if length else np.nan


def _is_whole_portrait(pixels: np.ndarray) -> bool:
    """By the old detector that OpenCV's wheels carry, since a mere hint is not worth a download."""
    cascade = os.path.join(os.path.dirname(cv2.__file__), "data", "haarcascade_frontalface_default.xml")
    if not os.path.exists(cascade):
        return False
    small = rescaled(grey_of(pixels), 200 / max(pixels.shape[:2]))
    faces = cv2.CascadeClassifier(cascade).detectMultiScale(small, 1.2, 4)
    return bool(len(faces)) and max(face[2] for face in faces) < _WHOLE_PORTRAIT * min(small.shape)


def has_color(images: ImageSet, bit_depth: int | None) -> bool:
    def is_in_color(pixels: np.ndarray) -> bool:
        return pixels.ndim == 3 and bool((pixels[..., 1:] != pixels[..., :1]).any())

    small, items = Resizing(3, 32, 32, "area", bit_depth=bit_depth), sample_of(images)
    return any(any(_of_each(images, part, small, is_in_color)) for part in np.split(items, [2]))


def mirroring_is_harmless(training: Selection) -> bool:
    """True unless the pixels tell identities apart, and half of that is lost when one image of each pair is mirrored.

    So it is false for fingerprints, say, or labels with text. It is true for faces, and things seen from any side.
    """
    sample = sample_pairs(training.dataset, SAMPLE)
    pixels = (training.cache.take(item)[0] for item in sample.items[:, None])
    images = np.array(
        [np.atleast_3d(cv2.resize(each, (16, 16), interpolation=cv2.INTER_AREA)) for each in pixels], float
    )
    images -= images.mean(axis=(1, 2), keepdims=True)  # the light says nothing about left and right
    a, b, same = sample.pairs.T
    plain, mirrored = (
        separation_of(np.linalg.norm((images[a] - others).reshape(len(a), -1), axis=1), same == 1)
        for others in (images[b], images[b, :, ::-1])
    )
    return not (plain > _TELLING_SEPARATION and mirrored < plain / 2)
