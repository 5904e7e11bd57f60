"""A stand-in for Caffe's Adam, whose update takes a third of a small net's step on the CPU.

Caffe runs plain SGD in its place, and so still keeps the count, the learning rates and the log. Before each update,
this turns the gradients into Adam's steps. Solver states are those of Caffe's own Adam.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from caffe_siamese.maths.adam import turn_into_step
from caffe_siamese_tools.nets.parts import copy_of
from caffe_siamese_tools.nets.weights import array_of, fill_blob


class Parameter(NamedTuple):
    blob: Any
    decay_mult: float
    is_statistic: bool  # of a BatchNorm, which the layer itself updates


class QuickAdam:
    @staticmethod
    def covers(settings: Any) -> bool:
        return settings.type == "Adam" and settings.clip_gradients < 0 and settings.regularization_type == "L2"

    @staticmethod
    def plain_sgd(settings: Any) -> Any:
        """The settings for Caffe's part."""
        plain = copy_of(settings)
        plain.type, plain.momentum, plain.weight_decay = "SGD", 0, 0
        return plain

    def __init__(self, settings: Any, parameters: list[Parameter]) -> None:
        """`parameters` are in the order of the solver's history."""
        self._settings = settings
        self._first, self._second = ([np.zeros_like(each.blob.data) for each in parameters] for _ in range(2))
        self._arguments = [  # on the CPU, these views of the blobs stay valid
            (
                each.blob.data.ravel(),
                each.blob.diff.ravel(),
                first.ravel(),
                second.ravel(),
                settings.weight_decay * each.decay_mult,
            )
            for each, first, second in zip(parameters, self._first, self._second)
            if not each.is_statistic
        ]

    def turn_gradients_into_steps(self, steps_done: int) -> None:
        settings, step = self._settings, steps_done + 1
        correction = (1 - settings.momentum2**step) ** 0.5 / (1 - settings.momentum**step)
        numbers = np.array(
            [settings.momentum, settings.momentum2, settings.delta, correction, settings.iter_size], np.float32
        )
        for arguments in self._arguments:
            turn_into_step(*arguments, numbers)

    def write_into(self, state: Any) -> None:
        """Make the SolverState of the SGD one of Adam."""
        del state.history[:]
        for moment in self._first + self._second:
            fill_blob(state.history.add(), moment)

    def take_from(self, state: Any) -> None:
        """Read a SolverState of Adam, and leave one that the SGD accepts. Without momentum, any values will do."""
        for moment, blob in zip(self._first + self._second, state.history):
            moment[...] = array_of(copy_of(blob)).reshape(moment.shape)
        del state.history[len(self._first) :]
