"""Knowing an image by its content. Runs store these fingerprints, so their form is part of the run folder's format.

Two images are copies if the net gets the same pixels from them. The exception is a JPEG that was decoded at a
reduced size, whose pixels differ a little from those of its lossless copies. It is matched with those by a thumbnail.
"""

from __future__ import annotations

import hashlib

import cv2
import numpy as np

_SIDE = 8
FINGERPRINT = np.dtype([("hash", "<u8"), ("was_reduced", "?"), ("thumbnail", "u1", (_SIDE * _SIDE,))])
_LEVELS, _SHARE_OF_CONTRAST = 1, 0.03  # the thumbnails of copies differ by at most the sum of these
_LEAST_CONTRAST = 8  # flatter thumbnails tell nothing


def fingerprint(pixels: np.ndarray, was_reduced: bool) -> np.void:
    """One FINGERPRINT, of a loaded image."""
    digest = hashlib.sha256(pixels.tobytes()).digest()[:8]
    grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) if pixels.shape[2] == 3 else pixels.reshape(pixels.shape[:2])
    thumbnail = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return np.frombuffer(digest + bytes([was_reduced]) + thumbnail.tobytes(), FINGERPRINT)[0]


def no_fingerprints() -> np.ndarray:
    return np.empty(0, FINGERPRINT)


def union(*lists: np.ndarray) -> np.ndarray:
    joined = np.concatenate(lists)
    return joined[np.unique(joined["hash"], return_index=True)[1]]


def find_originals(prints: np.ndarray) -> np.ndarray:
    """For each image a number that it shares with just its copies: the position of one of them."""
    _, first, kinds = np.unique(prints["hash"], return_index=True, return_inverse=True)
    found = first[kinds]
    reduced, whole = np.flatnonzero(prints["was_reduced"]), np.flatnonzero(~prints["was_reduced"])
    if reduced.size and whole.size:
        from scipy.spatial import cKDTree

        thumbnails = prints["thumbnail"][whole].astype(float)
        reach = _LEVELS + 255 * _SHARE_OF_CONTRAST
        gaps, nearest = cKDTree(prints["thumbnail"][reduced]).query(thumbnails, p=np.inf, distance_upper_bound=reach)
        contrast = np.ptp(thumbnails, axis=1)
        is_copy = (gaps <= _LEVELS + _SHARE_OF_CONTRAST * contrast) & (contrast >= _LEAST_CONTRAST)
        found[whole[is_copy]] = found[reduced[nearest[is_copy]]]
    return found


def found_in(prints: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `prints`, whether `others` has a copy of its image."""
    numbers = find_originals(np.concatenate([prints, others]))
    return np.isin(numbers[: len(prints)], numbers[len(prints) :])
