"""A group of MPI ranks. Importing this starts MPI."""

from __future__ import annotations

import os
import time
from contextlib import contextmanager
from typing import Iterator, NoReturn, Sequence

import numpy as np
from mpi4py import MPI

from caffe_siamese.errors import InputError
from caffe_siamese.workers import SharedError, WorkerGroup
from caffe_siamese_tools.system.messages import cause_of

_SMALL = 4096
_LAST_WORDS = 0.5  # seconds for a busy launcher to pass on the cause of an abort, before it kills the job


class MpiGroup(WorkerGroup):
    def __init__(self) -> None:
        self._world = MPI.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        self.local_rank = self._world.Split_type(MPI.COMM_TYPE_SHARED).rank

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, slice]:
        parts = self._world.allgather(rows)
        start = sum(map(len, parts[: self.rank]))
        return np.concatenate(parts), slice(start, start + len(rows))

    def average(self, arrays: Sequence[np.ndarray], share: float) -> None:
        # Small arrays travel together, as each exchange takes as long as some thousand values do.
        small = [array for array in arrays if array.size < _SMALL]
        joined = np.concatenate([np.empty(0, np.float32), *(array.ravel() for array in small)])
        for array in [joined, *(array for array in arrays if array.size >= _SMALL)]:
            array *= np.float32(share)
            self._world.Allreduce(MPI.IN_PLACE, array)
        start = 0
        for array in small:
            array[...] = joined[start : start + array.size].reshape(array.shape)
            start += array.size

    def broadcast(self, arrays: Sequence[np.ndarray]) -> None:
        for array in arrays:
            self._world.Bcast(array)

    @contextmanager
    def together(self) -> Iterator[None]:
        mistake = None
        try:
            yield
        except (InputError, OSError) as error:
            mistake = cause_of(error)
        for found in self._world.allgather(mistake):
            if found:
                raise SharedError(found)

    def abort(self, status: int) -> NoReturn:
        time.sleep(_LAST_WORDS)
        self._world.Abort(status)
        os._exit(status)  # MPICH's Abort returns, and leaves the killing to the launcher
