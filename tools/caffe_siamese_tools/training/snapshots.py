"""The snapshots that `train` resumes from.

One is three files: Caffe's caffemodel and solver state, and an .npz with the averaged weights and the
history. The .npz is written last and marks a whole one. Older snapshots go only once it is there.
"""

from __future__ import annotations

import json
import zipfile
from dataclasses import asdict
from typing import Any, Callable

import numpy as np
from google.protobuf.message import DecodeError

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.solver import utf8_name
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.pycaffe import pb
from caffe_siamese_tools.training.history import History
from caffe_siamese_tools.training.solver import Solver

_KEPT = 2
_DAMAGE = (OSError, EOFError, ValueError, KeyError, DecodeError, zipfile.BadZipFile)


def save(folder: RunFolder, solver: Solver, history: History) -> None:
    paths = folder.snapshot(solver.steps)
    model, state = solver.snapshot()
    state.learned_net = utf8_name(paths.caffemodel)  # for `caffe train --snapshot`
    files.write(paths.caffemodel, model)
    files.write(paths.solver_state, state.SerializeToString())
    with files.replacing(paths.progress) as file:
        average = [array for arrays in solver.average.values() for array in arrays]
        np.savez(file, *average, progress=json.dumps(asdict(history)))
    folder.delete_snapshots_except([steps for steps in folder.snapshot_steps() if steps <= solver.steps][:_KEPT])


def stored_data_digests(folder: RunFolder) -> list[str] | None:
    """In format 1, the snapshots say what data the run was trained on."""
    for steps in folder.snapshot_steps():
        try:
            with np.load(folder.snapshot(steps).progress, allow_pickle=False) as stored:
                return json.loads(str(stored["progress"]))["data"]
        except _DAMAGE:
            continue
    return None


def _history_sizes(state: Any) -> list[int]:
    return [len(blob.data) for blob in state.history]


def restore(folder: RunFolder, solver: Solver, say: Callable[[str], None]) -> History:
    """Continue `solver` from the newest snapshot that can be read, if there is any, and return its history."""
    saved = folder.snapshot_steps()
    wanted = _history_sizes(solver.snapshot()[1]) if saved else []
    for steps in saved:
        try:
            return _restore(folder, steps, solver, wanted)
        except _DAMAGE as error:
            problem = f"{folder.snapshots}: the snapshot of step {steps} cannot be used: {error}"
            if steps == saved[-1]:
                raise InputError(f"{problem}; delete the snapshots to train afresh") from None
            say(f"{problem}; trying an older one")
    return History()


def _restore(folder: RunFolder, steps: int, solver: Solver, history_sizes: list[int]) -> History:
    paths = folder.snapshot(steps)
    state = pb.SolverState.FromString(paths.solver_state.read_bytes())
    if state.iter != steps or not state.HasField("current_step"):  # the file's last field
        raise ValueError(f"{paths.solver_state.name} is cut short")
    if _history_sizes(state) != history_sizes:  # Caffe would abort
        raise ValueError("the net or the solver's type has been edited since")
    with np.load(paths.progress, allow_pickle=False) as stored:
        arrays = (stored[f"arr_{index}"] for index in range(len(stored.files)))
        average = {name: [next(arrays) for _ in blobs] for name, blobs in solver.average.items()}
        progress = json.loads(str(stored["progress"]))
    solver.restore(state, paths.caffemodel, average)
    return History(
        progress["training"], progress["validation"], progress.get("kept_from", 0), progress.get("tolerance", 0.0)
    )
