"""The table of Caffe's solver types. It loads no Caffe, so that `--help` can read it."""

from __future__ import annotations

from typing import NamedTuple


class Optimizer(NamedTuple):
    learning_rate: float  # the usual one
    has_momentum: bool = True  # the others abort if given one


OPTIMIZERS = {
    "Adam": Optimizer(0.001),
    "SGD": Optimizer(0.01),
    "Nesterov": Optimizer(0.01),
    "RMSProp": Optimizer(0.001, has_momentum=False),
    "AdaGrad": Optimizer(0.01, has_momentum=False),
    "AdaDelta": Optimizer(1.0),
}
