"""A team of MPI ranks. Importing this starts MPI."""

from __future__ import annotations

import os
import sys
import traceback
from contextlib import contextmanager
from typing import Iterator, Sequence

import numpy as np
from mpi4py import MPI

from caffe_siamese.errors import InputError
from caffe_siamese_tools.system.messages import error_line
from caffe_siamese_tools.training.crew import Crew


class MpiCrew(Crew):
    def __init__(self) -> None:
        self._world = MPI.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        self.local_rank = self._world.Split_type(MPI.COMM_TYPE_SHARED).rank

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, slice]:
        parts = self._world.allgather(rows)
        start = sum(map(len, parts[: self.rank]))
        return np.concatenate(parts), slice(start, start + len(rows))

    def average(self, arrays: Sequence[np.ndarray], share: float) -> None:
        for array in arrays:
            array *= np.float32(share)
            self._world.Allreduce(MPI.IN_PLACE, array)

    @contextmanager
    def together(self) -> Iterator[None]:
        mistake = None
        try:
            yield
        except (InputError, OSError) as error:
            mistake = error_line(error)
        mistakes = [found for found in self._world.allgather(mistake) if found]
        if mistakes:
            if self.rank == 0:
                print(mistakes[0], file=sys.stderr)
            raise SystemExit(2)

    @contextmanager
    def ending_all_on_error(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self._abort(f"{error_line(error)} (worker {self.rank})", 2)
        except (Exception, KeyboardInterrupt):
            self._abort(f"worker {self.rank} failed: {traceback.format_exc()}", 1)

    def _abort(self, message: str, status: int) -> None:
        print(message, file=sys.stderr, flush=True)
        self._world.Abort(status)
        os._exit(status)  # MPICH's Abort returns, and leaves the killing to the launcher
