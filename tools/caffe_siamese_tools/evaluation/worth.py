"""Whether a model is better than what costs nothing."""

from __future__ import annotations

from typing import Callable

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.framing import rescaled

NEAR_CHANCE = 0.4
_RAW_SIDE = 32


def raw_rows(dataset: Dataset, take: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The pixels as the net gets them, averaged down to about 32 x 32 if there are more."""
    rows = []
    for item in dataset.items[:, None]:
        pixels = take(item)[0]
        zoom = _RAW_SIDE / np.sqrt(pixels.shape[0] * pixels.shape[1])
        rows.append((rescaled(pixels, zoom) if zoom < 1 else pixels).ravel())
    return np.array(rows, np.float32)


def warning_about(error: float, baselines: dict[str, float]) -> str | None:
    """All are equal error rates on the same data."""
    if error >= NEAR_CHANCE:
        return f"this model is near chance: it errs on {error:.0%} of the pairs, and a coin would on 50%"
    for key, name in ("raw_pixels", "comparing raw pixels"), ("starting_weights", "the weights that it started from"):
        if error >= baselines.get(key, np.inf):
            return f"this model is no better than {name}"
    return None
