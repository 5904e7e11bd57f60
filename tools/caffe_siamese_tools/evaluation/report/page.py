"""The page itself. Every name from the user's data goes through `escape`."""

from __future__ import annotations

from html import escape
from typing import Any

import numpy as np

from caffe_siamese.data.dataset import Dataset, LabelledSet
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.evaluation.hardest import hardest_pairs
from caffe_siamese_tools.evaluation.report import plots, sections
from caffe_siamese_tools.evaluation.sampled_pairs import sampled_pairs
from caffe_siamese_tools.evaluation.scores import deciding_pairs, is_supported
from caffe_siamese_tools.evaluation.table import rates_text, table
from caffe_siamese_tools.run.card import ModelCard

MISTAKES = 10
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 71em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 1.8em }
th { text-align: left; font-weight: normal; color: #555; padding-right: 2em }
td { padding-right: 2em; overflow-wrap: anywhere } th, td { vertical-align: top }
.warning { background: #fdecdf; border-left: 4px solid #d55e00; padding: .6em 1em; font-weight: 600 }
.inputs { display: flex; flex-wrap: wrap; gap: 1em; font-size: 12px; overflow-wrap: anywhere }
.inputs img { max-width: 90vw; outline: 1px solid #ccc } .inputs figcaption { width: 0; min-width: 100% }
figure { margin: 0 } figcaption { color: #555 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(24em, 100%), 1fr)); gap: 1.5em }
.charts img { width: 100% }
.pairs { display: grid; grid-template-columns: repeat(auto-fill, 200px); gap: 1em; font-size: 12px }
.pairs img { width: 96px; height: 96px; object-fit: contain; margin-right: 4px; background: #eee }
.pairs figcaption, .key { overflow-wrap: anywhere } .key span { display: inline-block; margin-right: 1em }
"""


def render(
    title: str,
    dataset: Dataset,
    rows: np.ndarray,
    curve: Curve | None,
    figures: dict[str, Any],
    card: ModelCard,
    settings: dict[str, Any],
) -> str:
    """`settings` are shown as they are, by name."""
    _, height, width = card.preprocessing.shape
    listed = table({**figures, "warning": None})
    if card.threshold and curve and is_supported(curve) and "at_threshold" not in figures:
        rates = rates_text(*curve.rates_at(card.threshold.distance))
        listed.append((f"at the threshold, {card.threshold.distance:.4g}", f"{rates}; it was chosen on this data"))
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style>",
        f"<h1>{escape(title)}</h1><p>{dataset.describe()}</p>",
        f'<p class="warning">{escape(figures["warning"].capitalize())}.</p>' if "warning" in figures else "",
        sections.rows_table(listed),
        f"<h2>As the net sees them, at {height} x {width}</h2>",
        "<p>If you cannot tell who or what these are, the crop or the size is wrong.</p>",
        sections.as_the_net_sees(dataset, card.preprocessing),
        *(_charts_and_mistakes(dataset, rows, curve, figures, card) if curve and is_supported(curve) else ()),
        "<h2>Settings and data</h2>",
        sections.rows_table(settings.items()),
        "</html>\n",
    ]
    return "\n".join(lines)


def _charts_and_mistakes(
    dataset: Dataset, rows: np.ndarray, curve: Curve, figures: dict[str, Any], card: ModelCard
) -> list[str]:
    threshold = card.threshold.distance if card.threshold else None
    charts = []
    if (history := figures.get("history")) and history["training"]:
        charts.append(("Training", plots.training(history["training"])))
        charts.append(("Validation error", plots.validation(history["validation"], figures["best_step"])))
    labels = dataset.labels if isinstance(dataset, LabelledSet) else None
    charts += [
        ("ROC", plots.roc(curve)),
        ("Distances", plots.histograms(curve, threshold)),
        ("Map of the embeddings", plots.embedding_map(rows, labels)),
    ]
    lines = ['<h2>Charts</h2><div class="charts">']
    lines += [
        f"<figure><figcaption>{name}</figcaption>{sections.image_tag(png, name)}</figure>" for name, png in charts
    ]
    lines += [_key(dataset), "</div>"]

    limit = curve.threshold() if threshold is None else threshold
    if isinstance(dataset, LabelledSet):
        sample = sampled_pairs(dataset, rows)
        is_whole = len(sample.same) == curve.same.sum() + curve.different.sum()
        lines.append(f"<h2>Identities that fail most{'' if is_whole else ', in a sample of the pairs'}</h2>")
        lines.append(sections.failing_identities(dataset, sample, limit))
    different, same = hardest_pairs(deciding_pairs(dataset), rows, MISTAKES)
    return [
        *lines,
        f"<h2>Worst false accepts: different, yet within {limit:.3g}</h2>",
        sections.mistakes(dataset, card.preprocessing, [pair for pair in different if pair[2] <= limit]),
        f"<h2>Worst false rejects: same, yet beyond {limit:.3g}</h2>",
        sections.mistakes(dataset, card.preprocessing, [pair for pair in same if pair[2] > limit]),
    ]


def _key(dataset: Dataset) -> str:
    """What the map's colours mean."""
    if not isinstance(dataset, LabelledSet):
        return ""
    if len(dataset.identities) > len(plots.IDENTITY_COLORS):
        return "<p>The map is coloured by identity; colours repeat.</p>"
    entries = zip(plots.IDENTITY_COLORS, map(escape, dataset.identities))
    key = "".join(f'<span><b style="color: {color}">&#9679;</b> {name}</span>' for color, name in entries)
    return f'<p class="key">Identities on the map:<br>{key}</p>'
