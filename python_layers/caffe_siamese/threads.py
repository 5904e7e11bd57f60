"""The thread pools of the libraries that we call."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

import cv2
from threadpoolctl import threadpool_limits


@contextmanager
def single_threaded() -> Iterator[None]:
    """OpenCV and BLAS use one thread inside this block, and for good in a process that is forked in it.

    Such a process would otherwise inherit OpenCV's pool without its threads.
    """
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(threads)
