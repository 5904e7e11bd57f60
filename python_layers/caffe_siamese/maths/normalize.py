"""Rows scaled to unit length. Plain NumPy, so that inference does not wait for Numba to load."""

from __future__ import annotations

import numpy as np

# A shorter row has no direction worth keeping: it comes out as zeros, and gets no gradient.
MIN_NORM = 1e-12


def inverse_norms(rows: np.ndarray) -> np.ndarray:
    """1 / |row| as an N x 1 column; 0 for a zero row, NaN for one that is not finite."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    inverse = (norms >= MIN_NORM) / np.maximum(norms, MIN_NORM)
    return np.where(np.isfinite(norms), inverse, np.nan).astype(np.float32)[:, None]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows * inverse_norms(rows)


def write_gradient(rows: np.ndarray, inverse: np.ndarray, unit_diff: np.ndarray, diff: np.ndarray) -> None:
    """With y = x / |x|: dx = (dy - y · <y, dy>) / |x|."""
    np.multiply(rows, inverse, out=diff)
    diff *= -np.einsum("ij,ij->i", diff, unit_diff)[:, None]
    diff += unit_diff
    diff *= inverse
