"""What `generate` and `train` do with a run folder: lock it, prepare it, and set the workers to it."""

from __future__ import annotations

from contextlib import ExitStack, closing

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.workers import WorkerGroup
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.system.devices import check_gpu
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.pycaffe import run_apart
from caffe_siamese_tools.training.errors import MpiFailed
from caffe_siamese_tools.training.parallel import launch
from caffe_siamese_tools.training.parallel.supervisor import supervise
from caffe_siamese_tools.training.preparation import prepare_to_generate, prepare_to_train
from caffe_siamese_tools.training.reporting import Reporter

_TRY_NETS = "from caffe_siamese_tools.training.worker import try_nets; try_nets(sys.argv[1])"
_MPI_PATIENCE = 60  # seconds; MPI usually starts within two


def generate(options: TrainOptions, folder: RunFolder, gpu: int | None) -> None:
    if gpu is not None:
        check_gpu(gpu, needed_now=False)
    with folder.locked():
        prepare_to_generate(folder, options, gpu)


def train(options: TrainOptions, folder: RunFolder, gpu: int | None, workers: int | None) -> int | None:
    """Train to the end: in child processes or, if a launcher has started this one among others, here.

    Returns the GPU that is this process's to use.
    """
    group = launch.join_group(workers)
    if group.size > 1:
        return _train_as_rank(options, folder, gpu, group)
    if gpu is not None:
        check_gpu(gpu)
    launch.launcher(workers or 1)  # refuses before anything is written
    with folder.locked() as lock, closing(Reporter()) as reporter:
        if _prepare(options, folder, gpu):
            _train_in_children(folder, workers, gpu, lock, reporter)
    return gpu


def _train_in_children(folder: RunFolder, asked: int | None, gpu: int | None, lock: int, reporter: Reporter) -> None:
    """If no number of workers was `asked` for, an MPI that does not work costs only speed."""
    chosen = folder.read_record().chosen
    workers = asked or launch.default_workers(chosen["backbone"], chosen["batch_size"], gpu)
    is_our_choice = workers > 1 and not asked
    _announce(folder, workers)
    try:
        supervise(folder, workers, gpu, lock, reporter, _MPI_PATIENCE if is_our_choice else None)
    except MpiFailed:
        if not is_our_choice:
            raise
        say(f"MPI could not start them, so one worker trains; --workers {workers} shows why")
        supervise(folder, 1, gpu, lock, reporter)


def _train_as_rank(options: TrainOptions, folder: RunFolder, gpu: int | None, group: WorkerGroup) -> int | None:
    from caffe_siamese_tools.training.worker import take_device, work

    device = take_device(group, gpu)
    with ExitStack() as lock, closing(Reporter()) as reporter:
        has_work = False
        with group.together():
            if group.rank == 0:
                lock.enter_context(folder.locked())
                has_work = _prepare(options, folder, gpu)
            if has_work:
                if cause := run_apart(_TRY_NETS, str(folder.path)):  # here an abort would end the user's program
                    raise InputError(f"{folder.train_net}: Caffe stopped, on this net or its solver: {cause}")
                _announce(folder, group.size)
        if group.gather(np.array([has_work]))[0].any():
            work(folder, group, device, reporter)
        with group.together():
            pass  # wait until the first rank has written the results
    return device


def _prepare(options: TrainOptions, folder: RunFolder, gpu: int | None) -> bool:
    """Returns whether there is anything to train. The images are left decoded, for all workers to share."""
    data = prepare_to_train(folder, options, gpu)
    if data:
        for decoded in {selection.cache.decoded for selection in data}:
            decoded.save(folder.scratch)
    return data is not None


def _announce(folder: RunFolder, workers: int) -> None:
    log = f"Caffe's log is in {folder.log}"
    say(f"{workers} workers; {log}" if workers > 1 else log)
