"""Working memory, and moving values from one order into another."""

from __future__ import annotations

import math
import threading

import numpy as np

from caffe_siamese.maths.jit import inlined, kernel

NOTHING = np.empty(0, np.float32)  # for an array that a kernel can do without
_LINE = 16  # floats in a line of the CPU's cache
_scratch = threading.local()


@inlined
def aligned_in_kernel(size: int) -> np.ndarray:
    """An empty array that starts on a line of the cache, so that no vector of it straddles two."""
    array = np.empty(size + _LINE, np.float32)
    start = (_LINE - np.intp(array.ctypes.data) // 4 % _LINE) % _LINE
    return array[start : start + size]


def aligned(*shape: int) -> np.ndarray:
    return aligned_in_kernel.py_func(math.prod(shape)).reshape(shape)  # type: ignore[attr-defined]


def scratch(name: str, *shape: int) -> np.ndarray:
    """Memory that all layers of this thread share under `name`. It holds only until the next one asks for it."""
    size, array = math.prod(shape), getattr(_scratch, name, NOTHING)
    if array.size < size:
        array = aligned(size)
        setattr(_scratch, name, array)
    return array[:size].reshape(shape)


def transpose(source: np.ndarray, rows: int, columns: int, target: np.ndarray, add: bool = False) -> np.ndarray:
    """`source` is a stack of tables of `rows` x `columns`. Write each, transposed, into `target`, or `add` it."""
    _transpose(source.reshape(-1, rows, columns), target.reshape(-1, columns, rows), add)
    return target


@kernel
def _transpose(source: np.ndarray, target: np.ndarray, add: bool) -> None:
    tables, rows, columns = source.shape
    for table in range(tables):
        for first in range(0, rows, _LINE):  # a few rows at a time, whose lines stay in the cache
            for column in range(columns):
                for row in range(np.uintp(first), np.uintp(min(first + _LINE, rows))):
                    value = source[table, row, column]
                    target[table, column, row] = target[table, column, row] + value if add else value
