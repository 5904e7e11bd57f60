"""The page itself. Every name from the user's data goes through `escape`."""

from __future__ import annotations

from base64 import b64encode
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any

import cv2
import numpy as np

from caffe_siamese.data.cache import map_images
from caffe_siamese.data.dataset import Dataset, LabelledSet
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.hardest import Pairs, hardest_pairs
from caffe_siamese_tools.evaluation.report import plots
from caffe_siamese_tools.evaluation.scores import deciding_pairs
from caffe_siamese_tools.evaluation.table import table
from caffe_siamese_tools.run.card import ModelCard

MISTAKES = 10
THUMBNAIL = 96
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 71em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 1.8em }
th { text-align: left; font-weight: normal; color: #555; padding-right: 2em }
figure { margin: 0 } figcaption { color: #555 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24em, 100%), 1fr)); gap: 1.5em }
.charts img { width: 100% }
.pairs { display: grid; grid-template-columns: repeat(auto-fill, 200px); gap: 1em; font-size: 12px }
.pairs img { width: 96px; height: 96px; object-fit: contain; margin-right: 4px; background: #eee }
.pairs figcaption, .key { overflow-wrap: anywhere } .key span { display: inline-block; margin-right: 1em }
"""


def render(
    title: str, dataset: Dataset, rows: np.ndarray, curve: Curve, figures: dict[str, Any], card: ModelCard
) -> str:
    threshold = card.threshold.distance if card.threshold else None
    resizing = replace(card.preprocessing, channels=3, height=THUMBNAIL, width=THUMBNAIL, crop=0, align=None)
    charts = []
    if (history := figures.get("history")) and history["training"]:
        charts.append(("Training", plots.training(history["training"])))
        charts.append(("Validation error", plots.validation(history["validation"], figures["best_step"])))
    charts += [
        ("ROC", plots.roc(curve)),
        ("Distances", plots.histograms(curve, threshold)),
        (
            "Map of the embeddings",
            plots.embedding_map(rows, dataset.labels if isinstance(dataset, LabelledSet) else None),
        ),
    ]
    limit = curve.threshold() if threshold is None else threshold
    different, same = hardest_pairs(deciding_pairs(dataset), rows, MISTAKES)
    accepts, rejects = [pair for pair in different if pair[2] <= limit], [pair for pair in same if pair[2] > limit]
    shown = sorted({image for pair in accepts + rejects for image in pair[:2]})
    thumbnails = dict(zip(shown, map_images(partial(_thumbnail, dataset, resizing), shown)))
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
        f"<h1>{escape(title)}</h1><p>{dataset.describe()}</p><table>",
        *(f"<tr><th>{name}<td>{value}" for name, value in table(figures)),
        '</table><h2>Charts</h2><div class="charts">',
        *(f"<figure><figcaption>{name}</figcaption>{_image(png, name)}</figure>" for name, png in charts),
        _key(dataset),
        f"</div><h2>Worst false accepts: different, yet within {limit:.3g}</h2>",
        _gallery(dataset, thumbnails, accepts),
        f"<h2>Worst false rejects: same, yet beyond {limit:.3g}</h2>",
        _gallery(dataset, thumbnails, rejects),
        "</html>\n",
    ]
    return "\n".join(lines)


def _image(png: bytes, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{b64encode(png).decode()}">'


def _key(dataset: Dataset) -> str:
    """What the map's colours mean."""
    if not isinstance(dataset, LabelledSet):
        return ""
    if len(dataset.identities) > len(plots.IDENTITY_COLORS):
        return "<p>The map is coloured by identity; colours repeat.</p>"
    entries = zip(plots.IDENTITY_COLORS, map(escape, dataset.identities))
    key = "".join(f'<span><b style="color: {color}">&#9679;</b> {name}</span>' for color, name in entries)
    return f'<p class="key">Identities on the map:<br>{key}</p>'


def _gallery(dataset: Dataset, thumbnails: dict[int, bytes], pairs: Pairs) -> str:
    cards = []
    for *images, distance in pairs:
        names = [_caption(dataset, image) for image in images]
        pictures = "".join(_image(thumbnails[image], name) for image, name in zip(images, names))
        caption = "<br>".join([f"<b>{distance:.3f}</b>", *map(escape, names)])
        cards.append(f"<figure>{pictures}<figcaption>{caption}</figcaption></figure>")
    return f'<div class="pairs">{"".join(cards)}</div>' if cards else "<p>None.</p>"


def _caption(dataset: Dataset, image: int) -> str:
    name = dataset.name(image)
    identity = dataset.identity(image) if isinstance(dataset, LabelledSet) else ""
    return name if not identity or name.startswith(f"{identity}/") else f"{name} (label {identity})"


def _thumbnail(dataset: Dataset, resizing: Resizing, image: int) -> bytes:
    pixels = resizing.decoded(dataset.store, dataset.items[image])
    size = [max(1, side * THUMBNAIL // max(pixels.shape[:2])) for side in pixels.shape[1::-1]]
    return cv2.imencode(".png", cv2.resize(pixels, tuple(size), interpolation=cv2.INTER_AREA))[1].tobytes()
