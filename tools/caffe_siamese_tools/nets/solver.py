"""The solver definition."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.run.settings import SOLVERS, Settings
from caffe_siamese_tools.system.pycaffe import pb

INITIAL_WEIGHTS = "initial.caffemodel"
SNAPSHOTS = "snapshots"
_NAMED_NET = re.compile(r"^\s*(?:train_|test_)?net\s*:.*", re.M)
_PLACED = re.compile(r"^\s*(train_net|test_net|snapshot_prefix|solver_mode|device_id)\s*:.*\n?", re.M)
_PLACED_WEIGHTS = re.compile(rf"^\s*weights\s*:.*/{INITIAL_WEIGHTS}.*\n?", re.M)
_WITHOUT_MOMENTUM = ("RMSProp", "AdaGrad")  # these abort if given one
_POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid")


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
    if settings.solver not in _WITHOUT_MOMENTUM:
        solver.momentum = settings.momentum
    return solver


def check_solver(solver: Any) -> None:
    """Catch the likely slips of an edit, on which Caffe would abort."""
    for name, is_right, wanted in [
        ("max_iter", solver.max_iter > 0, "1 or more"),
        ("type", solver.type in SOLVERS, f"one of {', '.join(SOLVERS)}"),
        ("lr_policy", solver.lr_policy in _POLICIES, f"one of {', '.join(_POLICIES)}"),
        ("stepsize", solver.stepsize > 0 or solver.lr_policy not in ("step", "sigmoid"), "1 or more"),
        ("momentum", not solver.momentum or solver.type not in _WITHOUT_MOMENTUM, f"none with {solver.type}"),
    ]:
        if not is_right:
            raise InputError(f"solver.prototxt: found {name} {getattr(solver, name)!r}, wanted {wanted}")


def utf8_name(path: Path) -> str:
    """`path` as a protobuf must hold it, whatever the locale."""
    try:
        return os.fsencode(path).decode()
    except UnicodeDecodeError:
        raise InputError(f"{path}: a prototxt cannot name a path that is not UTF-8; choose another") from None


def placed(text: str, folder: Path, gpu: int | None, has_weights: bool) -> str:
    """The solver `text` pointed at the files in `folder` and at a device. Its other lines stay as they are."""
    if has_weights and "," in str(folder):
        raise InputError(f"{folder}: Caffe cannot load weights from a path with a comma in it")
    if has_weights and "weights" not in pb.SolverParameter.DESCRIPTOR.fields_by_name:
        raise InputError("--weights needs a Caffe whose solver has the field 'weights'; the 1.0 release lacks it")
    for line in _NAMED_NET.findall(text):
        if not re.search(r"(train|test)_net\s*:.*/\1\.prototxt", line):
            raise InputError(f"solver.prototxt: found {line.strip()}, wanted the run's own nets; edit those instead")
    folder = Path(utf8_name(folder))
    place = pb.SolverParameter(
        train_net=str(folder / "train.prototxt"),
        test_net=[str(folder / "test.prototxt")],
        snapshot_prefix=str(folder / SNAPSHOTS / "caffe"),
        solver_mode="CPU" if gpu is None else "GPU",
        device_id=gpu,
        **({"weights": [str(folder / INITIAL_WEIGHTS)]} if has_weights else {}),
    )
    return to_text(place) + _PLACED.sub("", _PLACED_WEIGHTS.sub("", text) if has_weights else text)
