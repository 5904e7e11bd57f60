"""Starting local workers, and telling whether this process is one of several."""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec

from caffe_siamese.errors import InputError
from caffe_siamese_tools.run.settings import Settings
from caffe_siamese_tools.system.messages import PROGRESS_COLUMNS, say, terminal_columns
from caffe_siamese_tools.system.processes import count_cores
from caffe_siamese_tools.system.pycaffe import python_running
from caffe_siamese_tools.training.crew import Crew

# With fewer images each, the solver's update, which every worker repeats, eats the gain.
IMAGES_PER_WORKER, IMAGES_PER_LENET_WORKER = 16, 64
_RANK_COUNTS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_NEEDS_MPI = "needs mpi4py and an MPI runtime: install this project with its 'mpi' extra"
_STOPS = (signal.SIGINT, signal.SIGTERM)
_SET_PARENT_DEATH_SIGNAL = 1


def join_crew(workers: int | None = None) -> Crew:
    """The ranks that mpiexec or Slurm started, unless just one of `workers` is asked for."""
    ranks = next((int(os.environ[name]) for name in _RANK_COUNTS if name in os.environ), 1)
    if 1 in (ranks, workers):
        return Crew()
    if workers not in (None, ranks):
        raise InputError(f"found --workers {workers} under a launcher that started {ranks} ranks; leave it out")
    if not find_spec("mpi4py"):
        raise InputError(f"training on {ranks} ranks {_NEEDS_MPI}")
    from caffe_siamese_tools.training.mpi import MpiCrew

    crew = MpiCrew()
    if crew.size != ranks:
        raise InputError(f"{ranks} ranks were started but MPI sees {crew.size}; use the launcher of mpi4py's own MPI")
    return crew


def _mpiexec() -> str | None:
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    return found if find_spec("mpi4py") else None


def default_workers(settings: Settings, gpu: int | None) -> int:
    if gpu is not None or not _mpiexec():
        return 1
    fewest = IMAGES_PER_LENET_WORKER if settings.backbone == "lenet" else IMAGES_PER_WORKER
    return max(1, min(count_cores(), (settings.batch_size or 0) // fewest))


def run_workers(count: int, arguments: list[str]) -> int:
    """Run the command line `arguments` on `count` local ranks, and return their exit status."""
    mpiexec = _mpiexec()
    if not mpiexec:
        raise InputError(f"--workers {count} {_NEEDS_MPI}")
    worker = python_running("import caffe_siamese_tools.__main__")
    with tempfile.TemporaryDirectory(prefix="caffe-siamese-") as scratch:  # a killed worker cannot tidy its own
        environment = {**os.environ, "TMPDIR": scratch, PROGRESS_COLUMNS: str(terminal_columns())}
        return _supervise([mpiexec, "-n", str(count), *worker, *arguments], environment)


def _supervise(command: list[str], environment: dict[str, str]) -> int:
    job = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        errors="replace",
        env=environment,
        start_new_session=True,
        preexec_fn=_die_with_parent,
    )
    received = []

    def pass_on(number: int, frame: object) -> None:
        # On SIGINT or SIGTERM some launchers kill their ranks at once. All of them forward SIGUSR1.
        received.append(number)
        job.send_signal(signal.SIGUSR1)

    for number in _STOPS:
        signal.signal(number, pass_on)
    output, status = job.communicate()[0], job.returncode
    if received and status:  # a worker stopped outside the training loop just dies, which the launcher calls a crash
        return 128 + received[0]
    print(output, end="", file=sys.stderr if status else sys.stdout, flush=True)
    if status not in (0, 2):
        say("caffe-siamese: a worker died; the same command resumes from the last snapshot")
    return status if status >= 0 else 1


def _die_with_parent() -> None:
    """Or workers would train on, holding the run folder, after a `kill -9` of the command."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
