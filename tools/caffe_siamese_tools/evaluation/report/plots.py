"""The report's charts, each as PNG bytes."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from matplotlib import cm
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from caffe_siamese.data.dataset import NO_IDENTITY
from caffe_siamese_tools.evaluation.curve import Curve

SAME, DIFFERENT, INK = "#0072b2", "#d55e00", "#333333"
MAP_POINTS = 3000
_TAB20 = [to_hex(color) for color in cm.tab20(np.arange(20))]
IDENTITY_COLORS = _TAB20[::2] + _TAB20[1::2]  # the strong ones first


def _axes(x: str, y: str) -> Any:
    axes = Figure(figsize=(5, 3.4)).add_axes((0.15, 0.15, 0.81, 0.75), xlabel=x, ylabel=y)
    for side in ("top", "right"):
        axes.spines[side].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _png(axes: Any) -> bytes:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, ncol=3, loc="lower right", bbox_to_anchor=(1, 1), fontsize=9, borderaxespad=0)
    picture = io.BytesIO()
    axes.figure.savefig(picture, format="png", dpi=150)
    return picture.getvalue()


def _series(entries: list[dict[str, Any]], name: str) -> np.ndarray:
    return np.array([[entry["step"], entry[name]] for entry in entries], float).T


def training(entries: list[dict[str, Any]]) -> bytes:
    axes = _axes("step", "mean over the batch")
    for name, label, color in [
        ("different", "different distance", DIFFERENT),
        ("same", "same distance", SAME),
        ("loss", "loss", INK),
    ]:
        axes.plot(*_series(entries, name), label=label, color=color)
    axes.set_ylim(bottom=0)
    return _png(axes)


def validation(entries: list[dict[str, Any]], best_step: int) -> bytes:
    axes = _axes("step", "equal error rate")
    axes.plot(*_series(entries, "eer"), "o-", color=INK, markersize=3)
    axes.axvline(best_step, color=SAME, linestyle=":", label="model kept")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.update_datalim([(0, 0)])
    axes.set(xlim=(0, None), ylim=(0, None))
    return _png(axes)


def roc(curve: Curve) -> bytes:
    axes = _axes("false-accept rate", "true-accept rate")
    far, tar = curve.roc
    least = min(1 / curve.different.sum(), 0.1)
    axes.semilogx(np.maximum(far, least / 2), tar, color=SAME)
    axes.set(xlim=(least, 1), ylim=(0, 1.01))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _png(axes)


def histograms(curve: Curve, threshold: float | None) -> bytes:
    axes = _axes("distance", "share of its kind")
    for name, counts, color in [("same", curve.same, SAME), ("different", curve.different, DIFFERENT)]:
        shares, edges = np.histogram(
            curve.highest, 60, (0, float(curve.highest[-1]) or 1), weights=counts / counts.sum()
        )
        axes.fill_between(edges, np.append(shares, 0), step="post", alpha=0.55, color=color, label=name)
    if threshold is not None:
        axes.axvline(threshold, color=INK, linestyle="--", label=f"threshold {threshold:.3g}")
    axes.set_ylim(bottom=0)
    return _png(axes)


def embedding_map(rows: np.ndarray, labels: np.ndarray | None) -> bytes:
    """The two directions of most variance."""
    shown = np.random.default_rng(0).permutation(len(rows))[:MAP_POINTS]
    left, lengths, _ = np.linalg.svd(rows[shown] - rows[shown].mean(axis=0), full_matrices=False)
    points = np.pad(left * lengths, ((0, 0), (0, 1)))
    axes = _axes("first principal component", "second")
    colors: Any = SAME
    if labels is not None:
        colors = np.where(labels[shown] == NO_IDENTITY, INK, np.take(IDENTITY_COLORS, labels[shown], mode="wrap"))
    axes.scatter(points[:, 0], points[:, 1], c=colors, s=6 if len(shown) > 500 else 20, linewidths=0)
    return _png(axes)
