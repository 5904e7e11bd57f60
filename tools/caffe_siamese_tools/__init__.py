"""The command line and Python API: nets, training, evaluation and export."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caffe_siamese_tools.model.embedder import Model


def load(run: str | PathLike[str], gpu: int | None = None) -> Model:
    """The trained model in the folder `run`."""
    from caffe_siamese_tools.model.embedder import load_run  # loads Caffe, which `--help` must not wait for

    return load_run(run, gpu)
