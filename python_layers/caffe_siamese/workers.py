"""The processes that share one training batch. A process is alone until data-parallel training says otherwise.

Like Caffe's own solver rank, this is not part of the prototxt, which is the same for any number of workers.
"""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from typing import Iterator, Sequence

import numpy as np

from caffe_siamese.errors import InputError


class SharedError(InputError):
    """A mistake that all workers raise at once, so that none is left waiting."""


class WorkerGroup:
    """A group of one process. `caffe_siamese_tools` subclasses it for MPI."""

    rank = 0
    size = 1
    local_rank = 0  # among the workers on this machine

    def share(self, count: int) -> slice:
        """This worker's part of `count` items."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, slice]:
        """Every worker's `rows` in rank order, and where this worker's lie among them."""
        return rows, slice(0, len(rows))

    def average(self, arrays: Sequence[np.ndarray], share: float) -> None:
        """Replace each array by its weighted mean over the workers, in which this one's has the weight `share`."""

    def broadcast(self, arrays: Sequence[np.ndarray]) -> None:
        """Replace each array by that of rank 0."""

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block with no exchange in it. All leave it at once, and a mistake that one finds is raised in all."""
        yield

    def abort(self, status: int) -> None:
        """End every worker's process, if there are others."""


ALONE = WorkerGroup()
_group_of_new_layers: ContextVar[WorkerGroup] = ContextVar("group_of_new_layers", default=ALONE)


@contextmanager
def sharing_batches(group: WorkerGroup) -> Iterator[None]:
    """The TRAIN layers that are built inside this block work as part of `group`.

    Caffe builds the layers, so there is no argument through which to tell them:

        with sharing_batches(group):
            solver = caffe.get_solver("solver.prototxt")
    """
    token = _group_of_new_layers.set(group)
    try:
        yield
    finally:
        _group_of_new_layers.reset(token)


def group_of_new_layers() -> WorkerGroup:
    return _group_of_new_layers.get()
