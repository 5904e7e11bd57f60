"""The parts of a report that show the data itself. Every name from it goes through `escape`."""

from __future__ import annotations

from base64 import b64encode
from dataclasses import replace
from html import escape
from typing import Iterable

import cv2
import numpy as np

from caffe_siamese.data.cache import map_images
from caffe_siamese.data.dataset import Dataset, LabelledSet
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.evaluation.hardest import Pairs
from caffe_siamese_tools.evaluation.sampled_pairs import SampledPairs

THUMBNAIL = 96
SEEN_IMAGES = 8
WORST_IDENTITIES = 10
_LEAST_SHOWN_SIDE = 112  # smaller inputs are shown with each pixel as a block


def image_tag(png: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{b64encode(png).decode()}">'


def rows_table(rows: Iterable[tuple[str, object]]) -> str:
    return "<table>" + "\n".join(f"<tr><th>{escape(name)}<td>{escape(str(value))}" for name, value in rows) + "</table>"


def _png(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".png", pixels)[1].tobytes()


def _caption(dataset: Dataset, image: int) -> str:
    name = dataset.name(image)
    identity = dataset.identity(image) if isinstance(dataset, LabelledSet) else ""
    return name if not identity or name.startswith(f"{identity}/") else f"{name} (label {identity})"


def as_the_net_sees(dataset: Dataset, preprocessing: Preprocessing) -> str:
    """A few images after alignment, resizing and cropping, pixel for pixel."""
    images = dataset.evenly_spaced(SEEN_IMAGES).tolist()
    plain = replace(preprocessing, mean=(0,), scale=1, spread=(1,), rgb=False)
    blob = np.empty((1, *preprocessing.shape))
    zoom = max(_LEAST_SHOWN_SIDE // max(preprocessing.shape[1:]), 1)
    cards = []
    for image, pixels in zip(images, map_images(lambda image: plain.load(dataset.store, dataset.items[image]), images)):
        plain.fill(blob, pixels[None])
        shown = blob[0].transpose(1, 2, 0).astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)
        name = _caption(dataset, image)
        cards.append(f"<figure>{image_tag(_png(shown), name)}<figcaption>{escape(name)}</figcaption></figure>")
    return f'<div class="inputs">{"".join(cards)}</div>'


def failing_identities(dataset: LabelledSet, pairs: SampledPairs, threshold: float) -> str:
    """Those with the highest sum of the two error rates, over the pairs that they are in."""
    owners, is_wrong = pairs.owners[pairs.images], (pairs.distances <= threshold) != pairs.same
    count = len(dataset.identities)

    def tally(chosen: np.ndarray) -> np.ndarray:
        first, second = owners[chosen].T
        return np.bincount(np.append(first, second[second != first]), minlength=count)[:count]

    rejected, same, accepted, different = map(
        tally, (is_wrong & pairs.same, pairs.same, is_wrong & ~pairs.same, ~pairs.same)
    )
    # One pair more in each divisor, so that an identity with a single pair does not lead the list.
    badness = rejected / (same + 1) + accepted / (different + 1)
    worst = [label for label in np.argsort(-badness, kind="stable")[:WORST_IDENTITIES].tolist() if badness[label]]
    lines = [
        f"<tr><th>{escape(dataset.identities[label])}<td>{rejected[label]:,} of {same[label]:,}"
        f"<td>{accepted[label]:,} of {different[label]:,}"
        for label in worst
    ]
    head = "<tr><th>identity<th>same pairs rejected<th>different pairs accepted"
    return f"<table>{head}{''.join(lines)}</table>" if lines else "<p>None.</p>"


def mistakes(dataset: Dataset, preprocessing: Preprocessing, pairs: Pairs) -> str:
    resizing = replace(preprocessing, channels=3, height=THUMBNAIL, width=THUMBNAIL, crop=0, align=None)

    def thumbnail(image: int) -> str:
        pixels = resizing.decoded(dataset.store, dataset.items[image])
        size = [max(1, side * THUMBNAIL // max(pixels.shape[:2])) for side in pixels.shape[1::-1]]
        return image_tag(_png(cv2.resize(pixels, tuple(size), interpolation=cv2.INTER_AREA)), _caption(dataset, image))

    thumbnails, cards = list(map_images(thumbnail, [image for pair in pairs for image in pair[:2]])), []
    for (*images, distance), first, second in zip(pairs, thumbnails[::2], thumbnails[1::2]):
        caption = "<br>".join([f"<b>{distance:.3f}</b>", *(escape(_caption(dataset, image)) for image in images)])
        cards.append(f"<figure>{first}{second}<figcaption>{caption}</figcaption></figure>")
    return f'<div class="pairs">{"".join(cards)}</div>' if cards else "<p>None.</p>"
