"""Euclidean distances between embeddings.

They are worked out in float64 and rounded to float32, so that a pair has the same distance whichever
way it is reached, and ties stay ties.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterator, Tuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from caffe_siamese.maths.distances import squared_distance, squares_from_dots
from caffe_siamese.maths.jit import kernel
from caffe_siamese.system import count_cores

T = TypeVar("T")
Blocks = Iterator[Tuple[int, np.ndarray]]  # a first row, and the distances from it and the rows after it

_BLOCK_VALUES = 2**22
_CLOSE = 1e-5  # below this share of |a|² + |b|², a dot product no longer gives float32's digits


@kernel
def _listed(rows: np.ndarray, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    for pair in range(out.size):
        out[pair] = np.sqrt(np.float32(squared_distance(rows, a[pair], rows, b[pair], np.float64)))


def pair_distances(rows: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.empty(len(a), np.float32)
    _listed(rows, np.ascontiguousarray(a), np.ascontiguousarray(b), out)
    return out


@kernel
def _from_dots(rows: np.ndarray, norms: np.ndarray, start: int, first: int, dots: np.ndarray, out: np.ndarray) -> None:
    close = np.empty(dots.shape[1], np.bool_)
    for i in range(len(out)):
        line, distances = dots[i], out[i]
        squares_from_dots(rows, norms, start + i, first, _CLOSE, line, close)
        for j in range(line.size):
            distances[j] = np.sqrt(np.float32(line[j]))


def over_blocks(rows: np.ndarray, work: Callable[[Blocks], T], *, onward: bool = False) -> list[T]:
    """Share the table of all distances among threads, each of which calls `work` on its blocks of rows.

    With `onward`, a block's columns begin at its own first row, so each pair is met about once.
    A block is overwritten by the next.
    """
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    norms, count = np.einsum("ij,ij->i", centred, centred), len(rows)
    step = int(np.clip(_BLOCK_VALUES // count, 1, 128))
    threads = min(count_cores(), 8, -(-count // step))

    def blocks(thread: int) -> Blocks:
        dots, distances = np.empty(step * count), np.empty(step * count, np.float32)
        for start in range(thread * step, count, threads * step):
            first = start if onward else 0
            shape = min(step, count - start), count - first
            table, out = (buffer[: shape[0] * shape[1]].reshape(shape) for buffer in (dots, distances))
            np.matmul(centred[start : start + step], centred[first:].T, out=table)
            _from_dots(rows, norms, start, first, table, out)
            yield start, out

    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, map(blocks, range(threads))))
