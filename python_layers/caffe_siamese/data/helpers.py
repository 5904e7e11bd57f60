"""Processes that prepare the coming batches in shared memory.

Threads could not, since Caffe holds Python's lock while it computes. The helpers are forks, so they share the decoded
images, and start under the `caffe` binary too. They have no files, and end when their line to the parent does.
"""

from __future__ import annotations

import gc
import math
import mmap
import os
import signal
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Callable, NoReturn

import numpy as np

from caffe_siamese.threads import single_threaded

Fill = Callable[[int, np.ndarray], np.ndarray]  # as `Feed.fill`

# Caffe never frees a Python layer, so nothing else would end the helpers of a net that is no longer used.
IDLE_SECONDS = 60.0
_SIGNALS_FOR_THE_PARENT = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class HelperLost(Exception):
    """A helper could not start, or has failed, ended or stalled."""


class Helpers:
    """Of `count` helpers, each fills every count-th batch, from the number `first` on, into a slot of its own."""

    def __init__(self, fill: Fill, shape: tuple[int, ...], count: int, first: int) -> None:
        self.next_number = first
        self.process_ids: list[int] = []
        self._lines: list[Connection] = []
        self._parent = os.getpid()
        try:
            memory = mmap.mmap(-1, 4 * count * math.prod(shape))  # it has no name, so it cannot be left behind
            self.slots = np.frombuffer(memory, np.float32).reshape(count, *shape)
            with single_threaded(), warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # about forks of a process that has threads
                for slot in self.slots:
                    self._start(fill, slot)
            for number in range(first, first + count):
                self._lines[number % count].send(number)
        except (OSError, RuntimeError) as error:  # no memory or processes left, or Python is shutting down
            self.close()
            raise HelperLost from error

    def _start(self, fill: Fill, slot: np.ndarray) -> None:
        ours, theirs = Pipe()
        self._lines.append(ours)
        with theirs:
            process_id = os.fork()
            if not process_id:
                _serve(theirs, fill, slot)
        self.process_ids.append(process_id)

    def take(self, use: Callable[[np.ndarray], object], patience: float) -> np.ndarray:
        """Call `use` on the images of the next batch, and return their labels. Waits up to `patience` seconds."""
        count = len(self.slots)
        line, slot = self._lines[self.next_number % count], self.slots[self.next_number % count]
        try:
            if os.getpid() != self._parent or not line.poll(patience):
                raise HelperLost
            labels = line.recv()
            use(slot)
            line.send(self.next_number + count)
        except (EOFError, OSError) as error:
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


def _serve(line: Connection, fill: Fill, slot: np.ndarray) -> NoReturn:
    """A helper's whole life. On an error it just ends: the parent then fills that batch, and meets the error itself."""
    try:
        gc.freeze()  # freeing the parent's garbage could reach for its GPU
        for number in _SIGNALS_FOR_THE_PARENT:
            signal.signal(number, signal.SIG_IGN)
        # The parent's locks, pipes and other lines must close when the parent closes them.
        for descriptor in map(int, os.listdir("/dev/fd")):
            if descriptor > 2 and descriptor != line.fileno():
                with suppress(OSError):
                    os.close(descriptor)
        while line.poll(IDLE_SECONDS):
            line.send(fill(line.recv(), slot))
    finally:
        os._exit(0)
