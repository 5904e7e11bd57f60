"""What training asks of its team, as done by a process that works alone. `mpi.py` has the one for several."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator, Sequence

import numpy as np

from caffe_siamese.workers import WorkerGroup


class Crew(WorkerGroup):
    local_rank = 0  # among those on this machine

    def average(self, arrays: Sequence[np.ndarray], share: float) -> None:
        """Replace each array by its mean over the members, this one's counting for `share`."""

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block with no exchange in it. All leave it at once, and a mistake that one finds stops all."""
        yield

    @contextmanager
    def ending_all_on_error(self) -> Iterator[None]:
        """A block in which a member that fails must not leave the others waiting."""
        yield
