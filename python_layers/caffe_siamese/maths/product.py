"""Matrix products that leave the cores to Caffe.

NumPy usually brings a BLAS of its own. Once woken, its threads spin for longer than a training step
takes, and Caffe's own BLAS threads then run several times slower. So only a large product may wake them.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

# In multiplications. Below the first, OpenBLAS starts no thread anyway. The second takes one thread some 20 ms.
_NEVER_THREADED, _WORTH_THREADS = 2**17, 2**30


@lru_cache(maxsize=None)
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    if not _NEVER_THREADED < a.size * b.shape[1] < _WORTH_THREADS:
        return np.matmul(a, b, out=out)
    with _blas().limit(limits=1):
        return np.matmul(a, b, out=out)
