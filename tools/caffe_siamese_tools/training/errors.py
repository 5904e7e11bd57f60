"""The errors for a training run that ended through no mistake of the user's."""

from __future__ import annotations


class WorkerDied(RuntimeError):
    """A training process was killed or crashed. `output` is the last that it, or its launcher, printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class MpiFailed(WorkerDied):
    """The workers never found each other, so nothing has been trained or written."""
