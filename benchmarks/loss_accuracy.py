"""Every loss on four data sets, each trained for the same time and scored on data that was never seen.

    tools/run python benchmarks/loss_accuracy.py [--omniglot FOLDER] [--lfw FOLDER --pairs FILE] [--signatures FOLDER]

The folders are those of omniglot.py and photos.py. A run has one core, and runs go side by side. Each loss gets as many
steps as fit into the time, going by a few that are timed first. All else is at its default, unless stated below.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import caffe_siamese_tools as siamese
from caffe_siamese.system import count_cores
from caffe_siamese.workers import ALONE
from caffe_siamese_tools.cli.commands import FASHION_MNIST
from caffe_siamese_tools.nets.losses import LOSS_NAMES
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.training.solver import Solver
from common import side_by_side
from real_images import FORGERY_SUFFIX, Split, lfw_split, signature_split

CHARACTERS = {"size": 64, "align": "ink", "turns": True, "mirror_identities": True, "batch_size": 128}


class Task(NamedTuple):
    name: str
    split: Split
    seconds: float
    options: dict[str, Any]
    seeds: int = 1


def steps_in_time(task: Task, folder: Path) -> list[int]:
    """For each loss."""
    steps = []
    for loss in LOSS_NAMES:
        siamese.generate(task.split.train, folder / loss, loss=loss, **task.options)
        steps.append(Solver(RunFolder(folder / loss).read_definition(), folder / loss, ALONE, native=False).step)
    return [round(task.seconds / seconds) for seconds in side_by_side(steps, seconds=4, rounds=7)]


def trained_error(task: Task, loss: str, steps: int, seed: int) -> float:
    """In percent: the equal error rate, against forgeries if there are any; for characters the one-shot error."""
    with tempfile.TemporaryDirectory() as run:
        began = time.perf_counter()
        model = siamese.train(task.split.train, run, loss=loss, iterations=steps, seed=seed, workers=1, **task.options)
        seconds, is_one_shot = time.perf_counter() - began, "turns" in task.options
        figures = model.evaluate(task.split.test, within_folders=is_one_shot, workers=1)
    error = 100 * (1 - figures["one_shot_accuracy"] if is_one_shot else figures.get("forgeries", figures)["eer"])
    print(f"{task.name}, {loss}, seed {seed}: {error:.2f}% after {steps} steps, {seconds:.0f} s in all", flush=True)
    return error


def tasks_of(options: argparse.Namespace, folder: Path) -> list[Task]:
    tasks = [Task("Fashion-MNIST", Split(Path(FASHION_MNIST), Path(FASHION_MNIST)), 10, {}, seeds=3)]
    if options.omniglot:
        tasks.append(
            Task("Omniglot", Split(options.omniglot / "train", options.omniglot / "validation"), 75, CHARACTERS)
        )
    if options.lfw:
        tasks.append(Task("LFW", lfw_split(options.lfw, options.pairs, folder / "lfw"), 240, {"batch_size": 64}))
    if options.signatures:
        split = signature_split(options.signatures, folder / "signatures")
        tasks.append(Task("Signatures", split, 120, {"forgery_suffix": FORGERY_SUFFIX}))
    return tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("omniglot", "lfw", "pairs", "signatures"):
        parser.add_argument(f"--{name}", type=Path)
    options, columns = parser.parse_args(), {}
    os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"))
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(count_cores(), get_context("spawn")) as pool:
        for task in tasks_of(options, Path(folder)):
            steps = pool.submit(steps_in_time, task, Path(folder, "timed", task.name)).result()
            jobs = [
                [pool.submit(trained_error, task, loss, count, seed) for seed in range(task.seeds)]
                for loss, count in zip(LOSS_NAMES, steps)
            ]
            columns[f"{task.name}, {task.seconds} s"] = [np.mean([job.result() for job in runs]) for runs in jobs]
    print(f"\n| Loss | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for loss, errors in zip(LOSS_NAMES, zip(*columns.values())):
        print(f"| `{loss}` | {' | '.join(f'{error:.2f}%' for error in errors)} |")


if __name__ == "__main__":
    main()
