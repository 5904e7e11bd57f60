"""Working on a blob where it lies, on the GPU. Touching `.data` would bring it to the host and send it back.

pycaffe gives only a blob's address there, so this calls the CUDA driver and the cuBLAS that Caffe has loaded.
"""

from __future__ import annotations

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_float, c_size_t, c_uint, c_void_p
from functools import lru_cache
from typing import Any, Iterator

import numpy as np


@lru_cache(maxsize=None)
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: Any, *arguments: object) -> None:
    if status := function(*arguments):
        raise RuntimeError(f"{function.__name__} failed with status {status}")


def is_on_gpu(blob: Any) -> bool:
    """False also in a Caffe that is too old to give addresses.

    pycaffe cannot ask for Caffe's mode. But in GPU mode, and only then, Caffe pins a blob's memory on the host.
    """
    if not hasattr(type(blob), "_gpu_data_ptr"):
        return False
    try:
        return _driver().cuMemHostGetFlags(byref(c_uint()), c_void_p(blob.data.ctypes.data)) == 0
    except OSError:  # a GPU build on a machine with no driver
        return False


def wait() -> None:
    """Return once the GPU has finished all that it was given."""
    _call(_driver().cuCtxSynchronize)


@contextmanager
def pinned(array: np.ndarray) -> Iterator[None]:
    """Inside this block the GPU reads `array` directly. If the system refuses, uploads are merely slower."""
    address = c_void_p(array.ctypes.data)
    refused = _driver().cuMemHostRegister_v2(address, c_size_t(array.nbytes), 0)
    try:
        yield
    finally:
        if not refused:
            _driver().cuMemHostUnregister(address)


def upload(array: np.ndarray, blob: Any) -> None:
    """`blob.data[...] = array`, for a contiguous float32 array of the blob's size."""
    if array.size != blob.count:
        raise ValueError(f"cannot put {array.size} values into a blob of {blob.count}")
    _call(_driver().cuMemcpyHtoD_v2, c_void_p(blob._gpu_data_ptr), c_void_p(array.ctypes.data), c_size_t(array.nbytes))


def copy(count: int, source: int, target: int) -> None:
    """Copy `count` floats between two addresses on the GPU."""
    _call(_driver().cuMemcpyDtoD_v2, c_void_p(target), c_void_p(source), c_size_t(4 * count))


class Blas:
    """Arithmetic on the current GPU. It is queued among Caffe's own work, and does not wait for it."""

    def __init__(self) -> None:
        import caffe

        self._library, self._handle = ctypes.CDLL(caffe._caffe.__file__), c_void_p()
        _call(self._library.cublasCreate_v2, byref(self._handle))

    def blend(self, count: int, source: int, share: float, target: int) -> None:
        """target = (1 - share) · target + share · source, for `count` floats at these addresses."""
        library, handle, x, y = self._library, self._handle, c_void_p(source), c_void_p(target)
        _call(library.cublasSscal_v2, handle, count, byref(c_float(1 - share)), y, 1)
        _call(library.cublasSaxpy_v2, handle, count, byref(c_float(share)), x, 1, y, 1)
