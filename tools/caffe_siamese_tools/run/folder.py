"""A run folder. No other module knows the names of its files."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
import time
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from caffe_siamese.data.faces import use_detector
from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError
from caffe_siamese.options import from_mapping
from caffe_siamese_tools.nets.backbones import brings_weights
from caffe_siamese_tools.nets.prototxt import MAX_BYTES
from caffe_siamese_tools.nets.solver import SolverFiles, placed
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.definition import Definition, NetText
from caffe_siamese_tools.run.options import TrainOptions, flag_of
from caffe_siamese_tools.run.records import read_record, record_text
from caffe_siamese_tools.system import files

_SNAPSHOT_NAME = re.compile(r"\.?train_iter_(\d+)\.(npz|caffemodel|solverstate)(\.partial)?")


class SnapshotFiles(NamedTuple):
    caffemodel: Path
    solver_state: Path
    progress: Path  # written last, so it marks a whole snapshot


@dataclass(frozen=True)
class Record:
    """The options of a run as they were `given`, and by the same names what was `chosen` in the end."""

    given: TrainOptions
    chosen: dict[str, Any]

    def text(self) -> str:
        return record_text({"given": asdict(self.given), "chosen": self.chosen})

    def chosen_settings(self) -> dict[str, str]:
        """Those that are in use, by the names of their options."""
        chosen = from_mapping(TrainOptions, self.chosen)
        values = {
            flag_of(field): getattr(chosen, field.name) for field in fields(TrainOptions) if field.metadata["help"]
        }
        values["--no-normalize"] = not chosen.normalize
        return {flag: _typed(value) for flag, value in values.items() if value is not False and value not in (None, ())}

    def changes(self, options: TrainOptions) -> list[str]:
        """How `options` ask for another run. To state what was chosen anyway is no change."""
        chosen, changes = from_mapping(TrainOptions, self.chosen), []
        for field in fields(TrainOptions):
            now, given, was = (getattr(each, field.name) for each in (options, self.given, chosen))
            if now not in (given, was) and field.name != "face_detector":  # the run has its own copy
                name = "DATA" if field.name == "data" else flag_of(field)
                changes.append(f"{name} was {_shown(was)}, is now {_shown(now)}")
        return changes


def _typed(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_typed, value))
    return "yes" if value is True else f"{value:g}" if isinstance(value, float) else str(value)


def _shown(value: object) -> object:
    return "not given" if value in (None, ()) else value


class Accepted(NamedTuple):
    """The run as `generate` or `train` last left it, against which the user's edits show."""

    definition: Definition
    data: list[str]  # digests of the training and the validation data


class RunFolder:
    """docs/training.md says what each file holds."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path = Path(path).absolute()
        self.record = path / "run.json"  # written last, so it marks a whole run
        self.accepted = path / "accepted.json"
        self.train_net = path / "train.prototxt"
        self.test_net = path / "test.prototxt"
        self.deploy_net = path / "deploy.prototxt"
        self.solver = path / "solver.prototxt"
        self.initial_weights = path / "initial.caffemodel"
        self.card = path / "model.json"
        self.weights = path / "model.caffemodel"
        self.seen_images = path / "seen.npz"
        self.face_detector = path / "face_detector.onnx"
        self.left_out = path / "left_out.txt"
        self.metrics = path / "metrics.json"  # marks a finished run
        self.report = path / "report.html"
        self.log = path / "caffe.log"
        self.snapshots = path / "snapshots"
        self.scratch = path / ".caffe-siamese-scratch"  # exists only while the folder is locked
        self._lock = path / ".lock"
        self._results = self.weights, self.metrics, self.report, self.log

    @classmethod
    def holding(cls, file: str) -> RunFolder | None:
        """The run of which `file` is the deploy net, the weights or a snapshot."""
        path = Path(file).absolute()
        beside, above = cls(path.parent), cls(path.parent.parent)
        if path in (beside.deploy_net, beside.weights) and beside.card.is_file():
            return beside
        return above if path.parent == above.snapshots and above.card.is_file() else None

    def essential_files(self) -> list[Path]:
        """All but those that are only for people to read."""
        nets = self.train_net, self.test_net, self.deploy_net, self.solver
        records = self.record, self.accepted, self.card, self.seen_images, self.metrics
        return [*nets, *records, self.initial_weights, self.weights, self.face_detector]

    @contextmanager
    def locked(self) -> Iterator[int]:
        """Create the folder and keep others out. A child process that inherits the yielded descriptor holds it too."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: found a file, wanted a folder for the run")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with open(self._lock, "a") as lock:
            if not _take_lock(lock.fileno()):
                raise InputError(f"{self.path}: is in use by another caffe-siamese; wait for it, or stop it")
            try:
                shutil.rmtree(self.scratch, ignore_errors=True)  # of a process that was killed
                self.scratch.mkdir()
                yield lock.fileno()
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)
                if not self.record.exists():
                    self._lock.unlink(missing_ok=True)
                    if is_new:
                        with suppress(OSError):
                            self.path.rmdir()

    def create(self, record: Record, accepted: Accepted, others: dict[Path, bytes], gpu: int | None) -> None:
        """Write a new run, unless the user has other files under the names that it takes."""
        contents = {**self._contents(accepted, self.initial_weights in others, gpu), **others}
        contents[self.record] = record.text().encode()
        for path in (*contents, *self._results):
            if path.exists() and path.read_bytes() != contents.get(path):  # equal ones are from a try that was killed
                raise InputError(f"{path}: already exists and is not part of a run; choose another --out")
        self.snapshots.mkdir(exist_ok=True)
        for path, content in contents.items():
            files.write(path, content)

    def update(self, accepted: Accepted, gpu: int | None) -> None:
        """Write those files of the definition that have changed."""
        self.snapshots.mkdir(exist_ok=True)
        contents = self._contents(accepted, self.starts_from_weights(), gpu)
        for path in self.train_net, self.test_net, self.deploy_net, self.solver:
            if read_text(path, MAX_BYTES).encode() == contents[path]:  # whatever its line ends
                del contents[path]
        if ModelCard.read(self.card) == accepted.definition.card:
            del contents[self.card]
        for path, content in contents.items():
            files.write(path, content)

    def point_solver(self, gpu: int | None) -> None:
        """Make the solver name this folder's files, as the folder may have been moved."""
        text = read_text(self.solver, MAX_BYTES)
        if (pointed := self.placed_solver(text, gpu)) != text:
            files.write(self.solver, pointed)

    def placed_solver(self, text: str, gpu: int | None) -> str:
        return placed(text, self._solver_files(self.starts_from_weights()), gpu)

    def starts_from_weights(self) -> bool:
        record = self.read_record()
        return bool(record.given.weights) or brings_weights(record.chosen["backbone"])

    def _solver_files(self, has_weights: bool) -> SolverFiles:
        weights = self.initial_weights if has_weights else None
        return SolverFiles(self.train_net, self.test_net, self.snapshots / "caffe", weights)

    def _contents(self, accepted: Accepted, has_weights: bool, gpu: int | None) -> dict[Path, bytes]:
        definition = accepted.definition
        texts = {
            self.train_net: definition.train.text,
            self.test_net: definition.test.text,
            self.deploy_net: definition.deploy.text,
            self.solver: placed(definition.solver, self._solver_files(has_weights), gpu),
            self.card: definition.card.text(),
        }
        copies = {path.name: text for path, text in texts.items()}
        texts[self.accepted] = record_text({"data": accepted.data, **copies})
        return {path: text.encode() for path, text in texts.items()}

    def check_results_are_ours(self) -> None:
        """Refuse results that the user put into a generated run. `train` opens its log before it writes any."""
        if not self.log.exists() and not self.metrics.exists():
            for path in filter(Path.exists, self._results):
                raise InputError(f"{path}: was not written by 'train', which would replace it; move it away")

    def read_record(self) -> Record:
        record = read_record(self.record, "given", "chosen")
        given = from_mapping(TrainOptions, record["given"])
        if record["format"] < 3 and not given.mirror:  # it could only be turned on, so false stood for "not given"
            given = replace(given, mirror=None)
        if record["format"] < 3 and given.holdout == 0.1:  # and this was the default
            given = replace(given, holdout=None)
        return Record(given, record["chosen"])

    def load_face_detector(self) -> None:
        """A run that aligns faces has its own copy, and so needs no network, wherever it is moved."""
        if self.face_detector.exists():
            use_detector(str(self.face_detector))

    @staticmethod
    def read_net(path: Path) -> NetText:
        return NetText(read_text(path, MAX_BYTES), str(path))

    def read_definition(self) -> Definition:
        """The files as they are now, with any edits that the user has made."""
        self.load_face_detector()  # for whoever reads the data of these nets
        train, test, deploy = map(self.read_net, (self.train_net, self.test_net, self.deploy_net))
        if not self.accepted.exists() and read_record(self.record)["format"] == 1:
            train, test = _decoding_as_caffe(train), _decoding_as_caffe(test)
        return Definition(train, test, deploy, read_text(self.solver, MAX_BYTES), ModelCard.read(self.card))

    def read_accepted(self) -> Accepted | None:
        """None in a run of format 1."""
        if not self.accepted.exists():
            return None
        nets = self.train_net, self.test_net, self.deploy_net
        record = read_record(self.accepted, "data", *(path.name for path in (*nets, self.solver, self.card)))
        train, test, deploy = (NetText(record[path.name], str(path)) for path in nets)
        card = ModelCard.from_record(json.loads(record[self.card.name]), self.accepted)
        return Accepted(Definition(train, test, deploy, record[self.solver.name], card), record["data"])

    def read_metrics(self) -> dict[str, Any]:
        figures = read_record(self.metrics, "history", "best_step")
        del figures["format"]
        return figures

    def store_far(self, far: float | None) -> None:
        """Remember the false-accept rate that the user now wants, for when training goes on."""
        if self.record.exists() and not self.metrics.exists():
            record = read_record(self.record, "chosen")  # it keeps its format
            record["chosen"]["far"] = far
            files.write(self.record, record_text(record))

    def snapshot(self, steps: int) -> SnapshotFiles:
        stem = self.snapshots / f"train_iter_{steps}"
        return SnapshotFiles(*(stem.with_suffix(suffix) for suffix in (".caffemodel", ".solverstate", ".npz")))

    def snapshot_steps(self) -> list[int]:
        """Of the whole snapshots, newest first."""
        names = (_SNAPSHOT_NAME.fullmatch(path.name) for path in self.snapshots.glob("*.npz"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def delete_snapshots_except(self, kept_steps: list[int]) -> None:
        """Those of `caffe train` have other names, and stay."""
        for path in sorted(self.snapshots.iterdir(), key=lambda path: path.suffix != ".npz"):  # the marks go first
            name = _SNAPSHOT_NAME.fullmatch(path.name)
            if name and (name[3] or int(name[1]) not in kept_steps):
                path.unlink()


def _decoding_as_caffe(net: NetText) -> NetText:
    """Migrate a net of format 1, when PairData had only that way of decoding and so did not name it."""
    given = net.given_feed_options()
    return net.with_feed_options({"decode": "caffe"}) if given and "decode" not in given else net


def _take_lock(descriptor: int) -> bool:
    """Waits a little: the workers of a run that has just been killed hold the lock until they too have ended."""
    for _ in range(40):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.05)
    return False
