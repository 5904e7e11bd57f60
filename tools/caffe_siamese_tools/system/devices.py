"""Computing on the CPU or on a GPU.

Caffe's mode belongs to the thread, and pycaffe cannot ask for it, so it could not be set and put back.
Each device therefore has a thread of its own, and the caller's mode neither matters nor changes.
"""

from __future__ import annotations

import ctypes
import os
import queue
import threading
from concurrent.futures import Future, wait
from functools import lru_cache
from typing import Any, Callable, TypeVar

from caffe_siamese.errors import InputError
from caffe_siamese_tools.system.pycaffe import caffe, run_apart, show_children_only

T = TypeVar("T")
_home_gpu: int | None = None


@lru_cache(maxsize=None)
def check_gpu(gpu: int, *, needed_now: bool = True) -> None:
    """Refuse a GPU that this Caffe cannot use. One that is not `needed_now` may be on another machine."""
    cause = run_apart("caffe.set_device(int(sys.argv[1]))", str(gpu), sees_all_gpus=True)
    if cause and "CPU-only" in cause:
        raise InputError(f"--gpu {gpu}: this Caffe was built CPU-only; leave --gpu out, or use a GPU build")
    if cause and needed_now:
        raise InputError(f"--gpu {gpu}: Caffe cannot use that GPU: {cause}")


def count_gpus() -> int:
    """How many this process can see. Unlike a question to Caffe, one to the driver takes no memory on any of them."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def gpu_of_rank(first_gpu: int, local_rank: int, visible_gpus: int) -> int:
    """The ranks on a machine take the GPUs in turn. But a launcher may show each just its own, which is then GPU 0."""
    return first_gpu if visible_gpus == 1 else first_gpu + local_rank


def settle_on(gpu: int) -> None:
    """Keep this process off the other GPUs. It changes no thread's mode.

    Even in CPU mode, the first net of a thread takes memory on that thread's current GPU, which at first is GPU 0.
    """
    global _home_gpu
    check_gpu(gpu)
    caffe.set_device(gpu)
    show_children_only(gpu)
    _home_gpu = gpu


def use_device(gpu: int | None) -> None:
    """Make this thread compute on the GPU from now on. None leaves it as it is, which at first means the CPU."""
    if gpu is not None:
        check_gpu(gpu)
        caffe.set_device(gpu)
        caffe.set_mode_gpu()


def on_device(gpu: int | None, job: Callable[[], T]) -> T:
    """Run `job` on the device and wait for its result: `on_device(0, net.forward)`.

    Jobs run one at a time, so a net that is used only in this way is safe to share among threads.
    """
    if gpu is not None:
        check_gpu(gpu)
    thread = _threads.get((os.getpid(), gpu))  # a fork has none of its parent's threads
    if thread is None:
        thread = _threads.setdefault((os.getpid(), gpu), _DeviceThread(gpu))
    if thread is threading.current_thread():
        return job()
    result: Future[T] = Future()
    thread.jobs.put((job, result))
    while not result.done():
        wait([result], timeout=0.1)  # in between, Python runs the handlers of signals that another thread received
    return result.result()


class _DeviceThread(threading.Thread):
    """Not a `ThreadPoolExecutor`, which refuses work once the main thread has ended, while a server's go on."""

    def __init__(self, gpu: int | None) -> None:
        super().__init__(name="caffe", daemon=True)
        self._gpu = gpu
        self.jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        if self._gpu is None and _home_gpu is not None:
            caffe.set_device(_home_gpu)
        use_device(self._gpu)
        while True:
            self._do(*self.jobs.get())

    @staticmethod
    def _do(job: Callable[[], T], result: Future[T]) -> None:
        try:
            result.set_result(job())
        except BaseException as error:
            result.set_exception(error)


_threads: dict[tuple[int, int | None], _DeviceThread] = {}
