"""How many processes train, and whether this one was started as one of them."""

from __future__ import annotations

import os
import shutil
import sysconfig
from functools import lru_cache
from importlib.util import find_spec

from caffe_siamese.errors import InputError
from caffe_siamese.system import count_cores
from caffe_siamese.workers import ALONE, WorkerGroup
from caffe_siamese_tools.nets.backbones import defaults_of

_RANK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_NEEDS_MPI = "needs mpi4py and an MPI runtime: install this project with its 'mpi' extra"


def join_group(workers: int | None = None) -> WorkerGroup:
    """The ranks that mpiexec or Slurm started, unless just one of `workers` is asked for."""
    ranks = next((int(os.environ[name]) for name in _RANK_COUNTS if name in os.environ), 1)
    if 1 in (ranks, workers):
        return ALONE
    if workers not in (None, ranks):
        raise InputError(f"found --workers {workers} under a launcher that started {ranks} ranks; leave it out")
    if not find_spec("mpi4py"):
        raise InputError(f"training on {ranks} ranks {_NEEDS_MPI}")
    group = _mpi_group()
    if group.size != ranks:
        raise InputError(f"{ranks} ranks were started but MPI sees {group.size}; use the launcher of mpi4py's own MPI")
    return group


@lru_cache(maxsize=None)
def _mpi_group() -> WorkerGroup:
    from caffe_siamese_tools.training.parallel.mpi import MpiGroup

    return MpiGroup()


def _mpiexec() -> str | None:
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    return found if find_spec("mpi4py") else None


def default_workers(backbone: str, batch_size: int, gpu: int | None) -> int:
    if gpu is not None or not _mpiexec():
        return 1
    return max(1, min(count_cores(), batch_size // defaults_of(backbone).images_per_worker))


def launcher(workers: int) -> list[str]:
    """What goes before a command to run it on this many local ranks."""
    if workers == 1:
        return []
    mpiexec = _mpiexec()
    if not mpiexec:
        raise InputError(f"--workers {workers} {_NEEDS_MPI}")
    return [mpiexec, "-n", str(workers)]
