"""How kernels are compiled, cached and spread over threads."""

from __future__ import annotations

import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Callable, TypeVar, cast

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise. Full fastmath would assume away the NaNs we look for.
_FLAGS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True}

# Numba renews a cached kernel when its own file changes, but not when a kernel that it calls does.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))

_INFINITY = np.float32(np.inf)

# Waking a thread and waiting for it takes about 0.1 ms, which fewer elements than this do not win back.
ELEMENTS_PER_THREAD = 2**19


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk if there is anywhere to write.

    In a loop over short rows, index with `rows[i, k]`: Numba counts the references of each `rows[i]`,
    which takes longer than the row's arithmetic.
    """
    function.__qualname__ += f"_{_SOURCES:08x}"  # names the cache file
    try:
        return cast(F, numba.njit(cache=True, **_FLAGS)(function))
    except RuntimeError:  # a read-only install and no home folder
        return cast(F, numba.njit(**_FLAGS)(function))


def inlined(function: F) -> F:
    """Mark a scalar function to be compiled into the kernels that call it, so that their loops vectorise."""
    return cast(F, numba.njit(inline="always", **_FLAGS)(function))


@inlined
def is_finite(value: Any) -> bool:
    """A comparison, because the compiler may fold tricks like `value - value` to 0."""
    return abs(value) < _INFINITY


@lru_cache(maxsize=None)
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)


def over_rows(function: Callable[..., Any], rows: int, elements: int) -> Callable[..., Any]:
    """Turn `function(start, stop, *args)` into a function of `args` that covers all `rows`, summing results.

    It uses threads if `elements` is work enough. They sleep when idle; Numba's own would spin, and take
    the cores from Caffe's BLAS.
    """
    return in_parts(function, rows, elements // ELEMENTS_PER_THREAD)


def in_parts(function: Callable[..., Any], rows: int, parts: int) -> Callable[..., Any]:
    """As `over_rows`, on at most so many threads."""
    parts = min(parts, numba.config.NUMBA_NUM_THREADS, rows)
    if parts < 2:
        return partial(function, 0, rows)
    cuts = [rows * part // parts for part in range(parts + 1)]

    def in_threads(*args: Any) -> float:
        others = [_pool(os.getpid()).submit(function, *span, *args) for span in zip(cuts[1:], cuts[2:])]
        results = [function(0, cuts[1], *args), *(other.result() for other in others)]
        return sum(filter(None, results))

    return in_threads
