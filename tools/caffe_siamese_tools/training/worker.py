"""One of the processes that train. All that it needs is in the run folder."""

from __future__ import annotations

import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

import cv2
from threadpoolctl import threadpool_info, threadpool_limits

from caffe_siamese.data.cache import map_saved
from caffe_siamese.errors import InputError
from caffe_siamese.system import count_cores
from caffe_siamese.workers import ALONE, SharedError, WorkerGroup
from caffe_siamese_tools.nets.backbones import defaults_of
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.devices import count_gpus, gpu_of_rank, on_device, settle_on
from caffe_siamese_tools.system.messages import cause_of
from caffe_siamese_tools.system.processes import Stopped, end_quickly, on_stop_signals
from caffe_siamese_tools.system.pycaffe import logging_to
from caffe_siamese_tools.training.loop import TrainingLoop
from caffe_siamese_tools.training.parallel.launch import join_group
from caffe_siamese_tools.training.reporting import ParentReporter, Reporter
from caffe_siamese_tools.training.solver import Solver


def take_device(workers: WorkerGroup, first_gpu: int | None) -> int | None:
    """Choose this worker's GPU, or None for the CPU. All `workers` call this, before they build any net."""
    if first_gpu is None:
        return None
    with workers.together():
        gpu = gpu_of_rank(first_gpu, workers.local_rank, count_gpus())
        settle_on(gpu)
    return gpu


def work(folder: RunFolder, workers: WorkerGroup, device: int | None, reporter: Reporter) -> None:
    """Train in this process, as one of `workers`, on the `device` from `take_device`."""
    received: list[int] = []

    def train() -> None:
        with workers.together():
            loop = TrainingLoop(folder, _own_scratch(folder, workers), workers, device is not None, reporter)
        loop.run(stop_signal=lambda: received[0] if received else 0)

    # Workers have a core each.
    uses_threads = workers.size == 1 and defaults_of(folder.read_record().chosen["backbone"]).gains_from_threads
    with ExitStack() as stack:
        try:
            with workers.together():
                if workers.rank == 0:
                    stack.enter_context(logging_to(folder.log))
            stack.enter_context(on_stop_signals(received.append))
            stack.enter_context(threadpool_limits(_count_threads() if uses_threads else 1))
            if workers.size > 1:
                stack.callback(cv2.setNumThreads, cv2.getNumThreads())
                cv2.setNumThreads(1)
            stack.callback(map_saved(folder.scratch).clear)  # holds the decoded images until then
            on_device(device, train)
        except (SharedError, Stopped):
            raise
        except Exception as error:
            if workers.size > 1:
                _end_all(error, workers, reporter)
            raise


def _count_threads() -> int:
    """As many as BLAS has chosen, or been told. It knows nothing of a container's CPU limit, though."""
    return min(count_cores(), max((pool["num_threads"] for pool in threadpool_info()), default=1))


def _own_scratch(folder: RunFolder, workers: WorkerGroup) -> Path:
    scratch = folder.scratch / f"worker{workers.rank}"
    scratch.mkdir(exist_ok=True)
    return scratch


def _end_all(error: Exception, workers: WorkerGroup, reporter: Reporter) -> None:
    """This worker alone has failed, and the others would wait for it for ever."""
    if isinstance(error, (InputError, OSError)):
        reporter.tell("mistake", f"{cause_of(error)} (worker {workers.rank})")
        workers.abort(2)
    print(f"worker {workers.rank} failed: {traceback.format_exc()}", file=sys.stderr, flush=True)
    workers.abort(1)


def try_nets(path: str) -> None:
    """Just build the run's nets. For a process of its own, which Caffe may abort."""
    folder = RunFolder(path)
    decoded = map_saved(folder.scratch)
    Solver(folder.read_definition(), _own_scratch(folder, ALONE), ALONE, native=False)
    decoded.clear()


def main() -> None:
    """The child process that `supervise` starts."""
    end_quickly()
    path, count, gpu = sys.argv[1:]
    reporter = ParentReporter()
    try:
        workers = join_group(int(count))
    except InputError as error:
        sys.exit(str(error))
    if workers.size != int(count):  # each would train alone, in the same folder
        sys.exit("mpiexec does not tell its ranks how many they are")
    reporter.tell("joined")
    try:
        work(RunFolder(path), workers, take_device(workers, int(gpu) if gpu else None), reporter)
    except (InputError, OSError) as error:
        reporter.tell("mistake", cause_of(error))
    except Stopped as stop:
        reporter.tell("stopped", stop.signal_number)
