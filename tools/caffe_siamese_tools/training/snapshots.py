"""The snapshots that `train` resumes from.

One is three files: Caffe's caffemodel and solver state, and an .npz with the averaged weights and the
history. The .npz is written last and marks a whole one. Older snapshots go only once it is there.
"""

from __future__ import annotations

import errno
import json
import os
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.solver import SNAPSHOTS, utf8_name
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.pycaffe import pb
from caffe_siamese_tools.training.learner import Learner

_NAME = re.compile(r"train_iter_(\d+)\.(npz|caffemodel|solverstate)")
_KEPT = 2


def _paths(folder: Path, steps: int) -> list[Path]:
    return [folder / SNAPSHOTS / f"train_iter_{steps}.{kind}" for kind in ("caffemodel", "solverstate", "npz")]


def _steps_saved(folder: Path) -> list[int]:
    """Of the whole snapshots, newest first."""
    names = (_NAME.fullmatch(path.name) for path in (folder / SNAPSHOTS).glob("*.npz"))
    return sorted((int(name[1]) for name in names if name), reverse=True)


def save(folder: Path, learner: Learner, progress: dict[str, Any]) -> None:
    model_path, state_path, ours = _paths(folder, learner.steps)
    model, state_bytes = learner.snapshot()
    try:  # Caffe does not notice a write that is cut short
        pb.NetParameter.FromString(model)
        state = pb.SolverState.FromString(state_bytes)
    except DecodeError:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir()) from None
    state.learned_net = utf8_name(model_path)  # for `caffe train --snapshot`
    files.write(model_path, model)
    files.write(state_path, state.SerializeToString())
    with files.replacing(ours) as file:
        average = [array for arrays in learner.average.values() for array in arrays]
        np.savez(file, *average, progress=json.dumps(progress))
    kept = [steps for steps in _steps_saved(folder) if steps <= learner.steps][:_KEPT]
    for path in sorted((folder / SNAPSHOTS).iterdir(), key=lambda path: path.suffix != ".npz"):
        name = _NAME.fullmatch(path.name)
        if (name and int(name[1]) not in kept) or re.fullmatch(rf"\.{_NAME.pattern}\.partial", path.name):
            path.unlink()


def _history_sizes(state: Any) -> list[int]:
    return [len(blob.data) for blob in state.history]


def restore(folder: Path, learner: Learner) -> dict[str, Any] | None:
    """Continue `learner` from the newest snapshot that can be read, and return its progress."""
    saved = _steps_saved(folder)
    if not saved:
        return None
    wanted = _history_sizes(pb.SolverState.FromString(learner.snapshot()[1]))
    for steps in saved:
        model_path, state_path, ours = _paths(folder, steps)
        try:
            state = pb.SolverState.FromString(state_path.read_bytes())
            if state.iter != steps or not state.HasField("current_step"):  # the file's last field
                raise ValueError(f"{state_path.name} is cut short")
            if _history_sizes(state) != wanted:  # Caffe would abort
                raise ValueError("the net or the solver's type has been edited since")
            with np.load(ours, allow_pickle=False) as stored:
                arrays = (stored[f"arr_{index}"] for index in range(len(stored.files)))
                average = {name: [next(arrays) for _ in blobs] for name, blobs in learner.average.items()}
                progress = json.loads(str(stored["progress"]))
            learner.restore(state, model_path, average)
        except (OSError, EOFError, ValueError, KeyError, DecodeError, zipfile.BadZipFile) as error:
            problem = f"{folder / SNAPSHOTS}: the snapshot of step {steps} cannot be used: {error}"
            if steps == saved[-1]:
                raise InputError(f"{problem}; delete the snapshots to train afresh") from None
            say(f"{problem}; trying an older one")
        else:
            return progress
    return None
