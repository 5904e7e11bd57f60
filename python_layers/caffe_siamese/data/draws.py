"""Random numbers that can be had for any batch without going through the batches before it."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import kernel


@kernel
def _splitmix64(key: np.ndarray, start: int, out: np.ndarray) -> None:
    for i in range(len(out)):
        bits = key[0] + np.uint64(start + i) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[i] = ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


class Draws:
    """One endless stream, cut into a table per batch. Seeding a NumPy generator costs more than a batch does."""

    def __init__(self, seed: tuple[int, ...], rows: int, columns: int) -> None:
        self._key, self._shape = np.random.SeedSequence(seed).generate_state(1, np.uint64), (rows, columns)

    def __call__(self, number: int) -> np.ndarray:
        """Batch `number`'s table, uniform on [0, 1)."""
        table = np.empty(self._shape)
        _splitmix64(self._key, number * table.size, table.ravel())
        return table
