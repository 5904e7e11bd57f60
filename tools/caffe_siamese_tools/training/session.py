"""What `train` does with a run folder: lock it, plan or resume, share out the work, and train."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path

from threadpoolctl import threadpool_limits

from caffe_siamese_tools.run import folder as run_folder
from caffe_siamese_tools.run.recipe import Recipe, plan
from caffe_siamese_tools.run.settings import Settings
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.pycaffe import use_device
from caffe_siamese_tools.training import launch
from caffe_siamese_tools.training.crew import Crew
from caffe_siamese_tools.training.log import log_caffe_to
from caffe_siamese_tools.training.trainer import Trainer


def train(given: Settings, folder: Path, gpu: int | None, workers: int | None, arguments: list[str]) -> int | None:
    """Train to the end, and return None where this process is the one to report; else its exit status.

    To use more `workers`, it runs the command line `arguments` again on each.
    """
    crew = launch.join_crew(workers)
    with crew.ending_all_on_error(), ExitStack() as lock:
        with crew.together():
            if crew.rank == 0:
                lock.enter_context(run_folder.locked(folder))
            recipe, notes = _recipe(given, folder, gpu)
            finished = (folder / "metrics.json").exists()
        if finished:
            if crew.rank == 0:
                run_folder.store(recipe, folder, gpu)
                say(f"{folder} is already trained")
        elif crew.size == 1 and (count := workers or launch.default_workers(recipe.chosen, gpu)) > 1:
            lock.close()  # the first worker takes it
            return launch.run_workers(count, arguments)
        elif stop := _train_here(recipe, notes, folder, crew, gpu):
            return 128 + stop
    return 0 if crew.rank else None


def _recipe(given: Settings, folder: Path, gpu: int | None) -> tuple[Recipe, list[str]]:
    if stored := run_folder.stored_recipe(folder, given):
        run_folder.check_room_to_train(folder)
        return stored, []
    planned = plan(given)
    run_folder.check_room(planned.recipe, folder, gpu)
    return planned.recipe, planned.notes


def _train_here(recipe: Recipe, notes: list[str], folder: Path, crew: Crew, gpu: int | None) -> int:
    if crew.rank == 0:
        for note in notes:
            say(note)
    # Workers have a core each, and LeNet's products are too small to gain from more.
    threads = 1 if crew.size > 1 or recipe.chosen.backbone == "lenet" else None
    with tempfile.TemporaryDirectory(prefix="caffe-siamese-") as scratch, threadpool_limits(threads):
        with crew.together():
            device = None if gpu is None else gpu + crew.local_rank
            use_device(device)
            trainer = Trainer(recipe, folder, Path(scratch), crew, device)
        with crew.together():
            if crew.rank == 0:
                run_folder.store(recipe, folder, gpu)
                say(f"{f'{crew.size} workers; ' * (crew.size > 1)}Caffe's log is in {folder / 'caffe.log'}")
                log_caffe_to(folder / "caffe.log")
        stop = trainer.train()
        if not stop:
            trainer.finish()
    return stop
