"""A run folder: storing a recipe in it, reading one back, and keeping others out meanwhile."""

from __future__ import annotations

import dataclasses
import fcntl
import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError
from caffe_siamese.options import from_mapping
from caffe_siamese_tools.nets.prototxt import MAX_BYTES
from caffe_siamese_tools.nets.solver import INITIAL_WEIGHTS, SNAPSHOTS, placed
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.recipe import Recipe, feed_options
from caffe_siamese_tools.run.settings import Settings, flag_of
from caffe_siamese_tools.system import files

RECORD = "run.json"
RESULTS = ("model.caffemodel", "metrics.json", "report.html", "caffe.log")
_PROTOTXTS = ("train", "test", "deploy", "solver")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` and hold it until the block or the process ends. If it stays empty, it is removed again."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: found a file, wanted a folder for the run")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: is in use by another caffe-siamese; wait for it, or stop it") from None
        try:
            yield
        finally:
            if not (folder / RECORD).exists():
                (folder / ".lock").unlink(missing_ok=True)
                if is_new:
                    with suppress(OSError):
                        folder.rmdir()


def stored_recipe(folder: Path, given: Settings) -> Recipe | None:
    """The recipe in `folder`, with any edits the user has made. Refuses if it was made from other settings."""
    if not (folder / RECORD).exists():
        return None
    record = files.read_record(folder / RECORD, "given", "chosen")
    before, chosen = (from_mapping(Settings, record[key]) for key in ("given", "chosen"))
    changes = [
        f"{'DATA' if field.name == 'data' else flag_of(field)} was {_shown(getattr(chosen, field.name))}, "
        f"is now {_shown(getattr(given, field.name))}"
        for field in dataclasses.fields(Settings)
        if getattr(given, field.name) not in (getattr(before, field.name), getattr(chosen, field.name))
    ]
    if changes:
        raise InputError(f"{folder}: holds a run with other settings ({'; '.join(changes)}); choose another --out")
    train, test, deploy, solver = (read_text(folder / f"{name}.prototxt", MAX_BYTES) for name in _PROTOTXTS)
    start = (folder / INITIAL_WEIGHTS).read_bytes() if chosen.weights else None
    return Recipe(before, chosen, train, test, deploy, solver, ModelCard.read(folder / "model.json"), start)


def _shown(value: object) -> object:
    return "not given" if value is None else value


def contents(recipe: Recipe, folder: Path, gpu: int | None) -> dict[str, bytes]:
    """The files of `recipe` as they would be in `folder`. The record comes last, as it marks a whole run."""
    texts = {f"{name}.prototxt": getattr(recipe, name) for name in _PROTOTXTS}
    texts["solver.prototxt"] = placed(recipe.solver, folder, gpu, recipe.initial_weights is not None)
    texts["model.json"] = recipe.card.text()
    record = files.record_text({key: dataclasses.asdict(getattr(recipe, key)) for key in ("given", "chosen")})
    start = {} if recipe.initial_weights is None else {INITIAL_WEIGHTS: recipe.initial_weights}
    return {**{name: text.encode() for name, text in texts.items()}, **start, RECORD: record.encode()}


def check_room(recipe: Recipe, folder: Path, gpu: int | None) -> None:
    """Refuse a folder that is not a run yet and has files of the user's under the names we write."""
    if (folder / RECORD).exists():
        return
    for name, content in {**contents(recipe, folder, gpu), **dict.fromkeys(RESULTS)}.items():
        if (folder / name).exists() and (content is None or (folder / name).read_bytes() != content):
            raise InputError(f"{folder / name}: already exists and is not part of a run; choose another --out")


def check_room_to_train(folder: Path) -> None:
    """Refuse results that the user put into a generated run. `train` opens its log before it writes any."""
    if not (folder / "caffe.log").exists() and not (folder / "metrics.json").exists():
        for name in RESULTS:
            if (folder / name).exists():
                raise InputError(f"{folder / name}: was not written by 'train', which would replace it; move it away")


def store(recipe: Recipe, folder: Path, gpu: int | None) -> None:
    """Write a new run. In an existing one, which may have been moved, only point the solver at its files."""
    check_room(recipe, folder, gpu)
    (folder / SNAPSHOTS).mkdir(exist_ok=True)
    is_new = not (folder / RECORD).exists()
    for name, content in contents(recipe, folder, gpu).items():
        if is_new or (name == "solver.prototxt" and content != (folder / name).read_bytes()):
            files.write(folder / name, content)


def was_trained_on(folder: Path, source: str) -> bool:
    """Whether `source` is what the run's training net reads."""
    if not (folder / "train.prototxt").is_file():
        return False
    feed = feed_options(read_text(folder / "train.prototxt", MAX_BYTES), "train.prototxt")
    return os.path.realpath(feed.source) == os.path.realpath(source)
