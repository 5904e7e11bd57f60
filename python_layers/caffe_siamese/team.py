"""The processes that share one training batch. A process is alone until data-parallel training says otherwise.

Like Caffe's own solver rank, the team belongs to the process: a prototxt is the same for any number of workers.
"""

from __future__ import annotations

import numpy as np


class Team:
    """A team of one. `caffe_siamese_tools` subclasses it for MPI."""

    rank = 0
    size = 1

    def share(self, count: int) -> slice:
        """This member's part of `count` items."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, slice]:
        """Every member's `rows` in rank order, and where this member's lie among them."""
        return rows, slice(0, len(rows))


ALONE = Team()
current = ALONE
