"""Processes that prepare the coming batches in shared memory.

Threads could not, since Caffe holds Python's lock while it computes. The helpers are forks, so they share the decoded
images, and start under the `caffe` binary too. They have no files, and end when their line to the parent does.
"""

from __future__ import annotations

import gc
import itertools
import math
import mmap
import os
import signal
import socket
import warnings
from contextlib import suppress
from typing import Callable, Iterator, NoReturn

import numpy as np

from caffe_siamese.threads import single_threaded

Fill = Callable[[int, np.ndarray], np.ndarray]  # as `Feed.fill`

# Caffe never frees a Python layer, so nothing else would end the helpers of a net that is no longer used.
IDLE_SECONDS = 60.0
_SIGNALS_FOR_THE_PARENT = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class HelperLost(Exception):
    """A helper could not start, or has failed, ended or stalled."""


class Helpers:
    """Of `count` helpers, each fills every count-th batch, from the number `first` on, into a slot of its own.

    A helper sends a byte down its line when its slot is full, and gets one back when it may fill it again.
    """

    def __init__(self, fill: Fill, shape: tuple[int, ...], count: int, first: int) -> None:
        self.first_number = self.next_number = first
        self.process_ids: list[int] = []
        self._lines: list[socket.socket] = []
        self._parent = os.getpid()
        try:
            self.slots, self._labels = _shared((count, *shape), np.float32), _shared((count, shape[0]), np.float64)
            with single_threaded(), warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # about forks of a process that has threads
                for index in range(count):
                    self._start(fill, index)
        except (OSError, RuntimeError) as error:  # no memory or processes left, or Python is shutting down
            self.close()
            raise HelperLost from error

    def _start(self, fill: Fill, index: int) -> None:
        ours, theirs = socket.socketpair()
        self._lines.append(ours)
        with theirs:
            process_id = os.fork()
            if not process_id:
                numbers = itertools.count(self.first_number + index, len(self.slots))
                _serve(theirs, fill, numbers, self.slots[index], self._labels[index])
        self.process_ids.append(process_id)

    def take(self, use: Callable[[np.ndarray], object], patience: float) -> np.ndarray:
        """Call `use` on the images of the next batch, and return their labels. Waits up to `patience` seconds."""
        index = (self.next_number - self.first_number) % len(self.slots)
        line = self._lines[index]
        try:
            line.settimeout(patience)
            if os.getpid() != self._parent or not line.recv(1):
                raise HelperLost
            use(self.slots[index])
            labels = self._labels[index].copy()
            line.send(b".")
        except OSError as error:
            raise HelperLost from error
        self.next_number += 1
        return labels

    def close(self) -> None:
        while self._lines:
            self._lines.pop().close()
        while self.process_ids and os.getpid() == self._parent:  # a fork of the parent leaves them to it
            process_id = self.process_ids.pop()
            with suppress(ChildProcessError, ProcessLookupError):  # the program has collected it itself
                if os.waitpid(process_id, os.WNOHANG)[0] == 0:
                    os.kill(process_id, signal.SIGKILL)
                    os.waitpid(process_id, 0)


def _shared(shape: tuple[int, ...], kind: type) -> np.ndarray:
    """An array that forks share. Its memory has no name, so it cannot be left behind."""
    return np.ndarray(shape, kind, mmap.mmap(-1, math.prod(shape) * np.dtype(kind).itemsize))


def _serve(line: socket.socket, fill: Fill, numbers: Iterator[int], images: np.ndarray, labels: np.ndarray) -> NoReturn:
    """A helper's whole life. On an error it just ends: the parent then fills that batch, and meets the error itself."""
    try:
        gc.freeze()  # freeing the parent's garbage could reach for its GPU
        for kind in _SIGNALS_FOR_THE_PARENT:
            signal.signal(kind, signal.SIG_IGN)
        # The parent's locks, pipes and other lines must close when the parent closes them.
        for descriptor in map(int, os.listdir("/dev/fd")):
            if descriptor > 2 and descriptor != line.fileno():
                with suppress(OSError):
                    os.close(descriptor)
        line.settimeout(IDLE_SECONDS)
        for number in numbers:
            labels[...] = fill(number, images)
            line.send(b".")
            if not line.recv(1):
                break
    finally:
        os._exit(0)
