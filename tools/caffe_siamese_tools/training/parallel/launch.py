"""How many processes train, and whether this one was started as one of them."""

from __future__ import annotations

import os
import shutil
import sysconfig
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from caffe_siamese.errors import InputError
from caffe_siamese.system import count_cores
from caffe_siamese.workers import ALONE, WorkerGroup
from caffe_siamese_tools.nets.backbones import defaults_of

_RANK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_NEEDS_MPI = "needs mpi4py and an MPI runtime: install this project with its 'mpi' extra"

# By variables that begin like these, a launcher finds other machines, and a rank finds the job that it belongs to.
_SCHEDULERS = ("SLURM_", "PBS_", "LSB_", "LOADL_", "COBALT_", "PE_HOSTFILE")
_LAUNCHERS = ("HYDRA_", "I_MPI_HYDRA_", "PMI_", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_SERVER_")
# MPICH does all this unasked. These are variables and not options, since each MPI ignores those of another.
_OPEN_MPI_SETTINGS = {
    # Root is the usual user in a container.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # It would refuse more ranks than physical cores, while we count hardware threads. For versions 4 and 5.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # It would pin the ranks of every run on this machine to the same first cores.
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


def join_group(workers: int | None = None) -> WorkerGroup:
    """The ranks that mpiexec or Slurm started, unless just one of `workers` is asked for."""
    ranks = _count_ranks()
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


def _count_ranks() -> int:
    # The shell of `srun --ntasks 4 --pty bash` has the variables of four ranks, but what is typed there runs once.
    if "SLURM_PTY_PORT" in os.environ and os.isatty(0):
        return 1
    return next((int(os.environ[name]) for name in _RANK_COUNTS if name in os.environ), 1)


@lru_cache(maxsize=None)
def _mpi_group() -> WorkerGroup:
    # Outside a virtual environment, pip puts MPICH's library in /usr/local/lib, where mpi4py does not look.
    if (mpiexec := _mpiexec()) and (library := Path(mpiexec).parents[1] / "lib/libmpi.so.12").exists():
        os.environ.setdefault("MPI4PY_LIBMPI", str(library))
    try:
        from caffe_siamese_tools.training.parallel.mpi import MpiGroup
    except (ImportError, RuntimeError) as error:  # mpi4py's wheels raise the second if they find no MPI library
        cause = str(error).partition("\n")[0]
        raise InputError(f"mpi4py cannot be imported ({cause}); training on several ranks {_NEEDS_MPI}") from None
    return MpiGroup()


def _mpiexec() -> str | None:
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    return found if find_spec("mpi4py") else None


def default_workers(backbone: str, batch_size: int, gpu: int | None) -> int:
    if gpu is not None or not _mpiexec():
        return 1
    return max(1, min(count_cores(), batch_size // defaults_of(backbone).images_per_worker))


def launcher(workers: int) -> list[str]:
    """What goes before a command to run it on this many local ranks, given `local_environment`."""
    if workers == 1:
        return []
    mpiexec = _mpiexec()
    if not mpiexec:
        raise InputError(f"--workers {workers} {_NEEDS_MPI}")
    return [mpiexec, "-n", str(workers)]


def local_environment() -> dict[str, str]:
    """The variables with which `launcher` starts its ranks on this machine, even inside a cluster's job."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SCHEDULERS + _LAUNCHERS)}
    return {**_OPEN_MPI_SETTINGS, **kept}
