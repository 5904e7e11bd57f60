"""Train and ship verification ("same or different?") models on a stock Caffe. docs/python.md describes this API.

import caffe_siamese_tools as siamese

model = siamese.train("faces", out="run")
distance, threshold, same = model.compare("a.jpg", "b.jpg")
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from caffe_siamese.errors import InputError
from caffe_siamese_tools.training.errors import WorkerDied

if TYPE_CHECKING:
    from caffe_siamese_tools.api.functions import convert, generate, load, train
    from caffe_siamese_tools.api.model import Model

__all__ = ["InputError", "Model", "WorkerDied", "convert", "generate", "load", "train"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use. It loads Caffe, which `--help` and `doctor` must not depend on."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.functions"), name)


def __dir__() -> list[str]:
    return __all__
