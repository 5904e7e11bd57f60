"""Sharing work among forked processes, which inherit a net and open data; neither could be pickled."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any, Callable, Iterator, Sequence, TypeVar

from caffe_siamese.errors import InputError
from caffe_siamese.threads import single_threaded

T = TypeVar("T")
_jobs: list[Callable[[int], Any]] = []  # filled only in a worker


def forked_map(job: Callable[[int], T], tasks: Sequence[int], workers: int) -> Iterator[T]:
    """`map(job, tasks)` in `workers` processes of one thread each."""
    pool = ProcessPoolExecutor(min(workers, len(tasks)), multiprocessing.get_context("fork"), _start, (job,))
    try:
        with single_threaded(), pool:
            yield from pool.map(_run, tasks)
    except BrokenProcessPool:
        raise InputError("a worker process died, perhaps for lack of memory; try fewer --workers") from None


def _start(job: Callable[[int], Any]) -> None:
    gc.freeze()  # freeing the parent's garbage could reach for its GPU
    _jobs.append(job)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run(task: int) -> Any:
    return _jobs[0](task)
