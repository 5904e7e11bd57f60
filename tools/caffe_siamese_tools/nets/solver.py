"""The solver definition."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.optimizers import OPTIMIZERS
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.system.pycaffe import pb

_NAMED_NET = re.compile(r"^\s*(?:train_|test_)?net\s*:.*", re.M)
_PLACED = re.compile(r"^\s*(train_net|test_net|snapshot_prefix|solver_mode|device_id)\s*:.*\n?", re.M)
_POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid")


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a net is trained."""

    iterations: int
    solver: str
    learning_rate: float
    lr_policy: str
    momentum: float
    weight_decay: float
    seed: int


def solver_for(schedule: Schedule, test_batches: int) -> Any:
    """A SolverParameter that does not yet say where its files are."""
    steps = schedule.iterations
    solver = pb.SolverParameter(
        type=schedule.solver,
        base_lr=schedule.learning_rate,
        lr_policy=schedule.lr_policy,
        weight_decay=schedule.weight_decay,
        max_iter=steps,
        random_seed=schedule.seed,
        display=max(1, min(100, steps // 10)),
        test_iter=[test_batches],
        test_interval=-(-steps // 5),
        test_initialization=False,  # BatchNorm has no statistics yet, and would overflow
        snapshot=-(-steps // 5),
    )
    if schedule.lr_policy == "poly":
        solver.power = 1
    if OPTIMIZERS[schedule.solver].has_momentum:
        solver.momentum = schedule.momentum
    return solver


def check_solver(solver: Any) -> None:
    """Catch the likely slips of an edit, on which Caffe would abort."""
    takes_momentum = solver.type not in OPTIMIZERS or OPTIMIZERS[solver.type].has_momentum
    for name, is_right, wanted in [
        ("max_iter", solver.HasField("max_iter") and solver.max_iter >= 0, "0 or more"),
        ("type", solver.type in OPTIMIZERS, f"one of {', '.join(OPTIMIZERS)}"),
        ("lr_policy", solver.lr_policy in _POLICIES, f"one of {', '.join(_POLICIES)}"),
        ("stepsize", solver.stepsize > 0 or solver.lr_policy not in ("step", "sigmoid"), "1 or more"),
        ("momentum", not solver.momentum or takes_momentum, f"none with {solver.type}"),
    ]:
        if not is_right:
            raise InputError(f"solver.prototxt: found {name} {getattr(solver, name)!r}, wanted {wanted}")


def utf8_name(path: Path) -> str:
    """`path` as a protobuf must hold it, whatever the locale."""
    try:
        return os.fsencode(path).decode()
    except UnicodeDecodeError:
        raise InputError(f"{path}: a prototxt cannot name a path that is not UTF-8; choose another") from None


class SolverFiles(NamedTuple):
    train_net: Path
    test_net: Path
    snapshot_prefix: Path
    weights: Path | None


def placed(text: str, files: SolverFiles, gpu: int | None) -> str:
    """The solver `text` pointed at `files` and at a device. Its other lines stay as they are."""
    own_nets = rf"train_net\s*:.*/{re.escape(files.train_net.name)}|test_net\s*:.*/{re.escape(files.test_net.name)}"
    for line in _NAMED_NET.findall(text):
        if not re.search(own_nets, line):
            raise InputError(f"solver.prototxt: found {line.strip()}, wanted the run's own nets; edit those instead")
    place = pb.SolverParameter(
        train_net=utf8_name(files.train_net),
        test_net=[utf8_name(files.test_net)],
        snapshot_prefix=utf8_name(files.snapshot_prefix),
        solver_mode="CPU" if gpu is None else "GPU",
        device_id=gpu,
    )
    if files.weights:
        if "," in str(files.weights):
            raise InputError(f"{files.weights.parent}: Caffe cannot load weights from a path with a comma in it")
        if not hasattr(place, "weights"):
            raise InputError(
                "starting from weights needs a Caffe whose solver has the field 'weights'; the 1.0 release lacks it"
            )
        place.weights.append(utf8_name(files.weights))
        text = re.sub(rf"(?m)^\s*weights\s*:.*/{re.escape(files.weights.name)}.*\n?", "", text)
    return to_text(place) + _PLACED.sub("", text)
