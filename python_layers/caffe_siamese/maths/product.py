"""Matrix products that leave the cores to Caffe.

NumPy usually brings a BLAS of its own. Once woken, its threads spin for longer than a training step
takes, and Caffe's own BLAS threads then run several times slower. So it gets one thread, and a large product is cut
into parts for ours, which sleep when idle.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

from caffe_siamese.maths.jit import in_parts

# In multiplications. Below the first, OpenBLAS starts no thread anyway. The second takes one thread some 0.3 ms.
_NEVER_THREADED, _PER_THREAD = 2**17, 2**25


@lru_cache(maxsize=None)
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """It takes no more threads than BLAS itself may."""
    work = a.size * b.shape[1]
    if work <= _NEVER_THREADED:
        return np.matmul(a, b, out=out)
    result = np.empty((len(a), b.shape[1]), a.dtype) if out is None else out

    def multiply(start: int, stop: int) -> None:
        np.matmul(a[start:stop], b, out=result[start:stop])

    parts = work // _PER_THREAD
    if parts > 1:
        parts = min([parts, *(library["num_threads"] for library in _blas().info())])
    with _blas().limit(limits=1):
        in_parts(multiply, len(a), parts)()
    return result
