"""The solver definition."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.runtime import pb
from caffe_siamese_tools.settings import Settings

INITIAL_WEIGHTS = "initial.caffemodel"
SNAPSHOTS = "snapshots"
_PLACED = re.compile(r"^\s*(train_net|test_net|snapshot_prefix|weights|solver_mode|device_id)\s*:.*\n?", re.M)


def solver_for(settings: Settings, test_batches: int) -> Any:
    """A SolverParameter that does not yet say where its files are."""
    steps = settings.iterations or 1
    solver = pb.SolverParameter(
        type=settings.solver,
        base_lr=settings.learning_rate,
        lr_policy=settings.lr_policy,
        weight_decay=settings.weight_decay,
        max_iter=steps,
        random_seed=settings.seed,
        display=max(1, min(100, steps // 10)),
        test_iter=[test_batches],
        test_interval=-(-steps // 5),
        test_initialization=False,  # BatchNorm has no statistics yet, and would overflow
        snapshot=-(-steps // 5),
    )
    if settings.lr_policy == "poly":
        solver.power = 1
    if settings.solver not in ("RMSProp", "AdaGrad"):  # these abort if given one
        solver.momentum = settings.momentum
    return solver


def placed(text: str, folder: Path, gpu: int | None, has_weights: bool) -> str:
    """The solver `text` pointed at the files in `folder` and at a device. Its other lines stay as they are."""
    if has_weights and "," in str(folder):
        raise InputError(f"{folder}: Caffe cannot load weights from a path with a comma in it")
    if has_weights and "weights" not in pb.SolverParameter.DESCRIPTOR.fields_by_name:
        raise InputError("--weights needs a Caffe whose solver has the field 'weights'; the 1.0 release lacks it")
    place = pb.SolverParameter(
        train_net=str(folder / "train.prototxt"),
        test_net=[str(folder / "test.prototxt")],
        snapshot_prefix=str(folder / SNAPSHOTS / "caffe"),
        solver_mode="CPU" if gpu is None else "GPU",
        device_id=gpu,
        **({"weights": [str(folder / INITIAL_WEIGHTS)]} if has_weights else {}),
    )
    return to_text(place) + _PLACED.sub("", text)
