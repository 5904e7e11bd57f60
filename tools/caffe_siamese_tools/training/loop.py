"""Training a stored run, from its start or its last snapshot to its model and figures."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

import numpy as np

from caffe_siamese.data.dataset import Dataset, lacking
from caffe_siamese.errors import InputError
from caffe_siamese.workers import WorkerGroup
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.run.card import Threshold
from caffe_siamese_tools.run.data import read_by, unseen_by_start
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.seen import stored_seen
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.processes import Stopped
from caffe_siamese_tools.training import snapshots
from caffe_siamese_tools.training.health import Gauge, Health, collapse
from caffe_siamese_tools.training.pace import Forecast, Pace
from caffe_siamese_tools.training.reporting import Reporter
from caffe_siamese_tools.training.results import write_results
from caffe_siamese_tools.training.solver import Solver
from caffe_siamese_tools.training.validation import Validation

SNAPSHOT_SECONDS = 60
PROGRESS_SECONDS = 0.2
CURVE_POINTS = 200


class TrainingLoop:
    """Every worker runs one, in step with the others. Only the first writes and reports."""

    def __init__(
        self, folder: RunFolder, scratch: Path, workers: WorkerGroup, on_gpu: bool, reporter: Reporter
    ) -> None:
        """Load and check everything, with no exchange among the workers."""
        self._folder, self._workers, self._reporter = folder, workers, reporter
        self._is_first = workers.rank == 0
        definition = folder.read_definition()
        self._card = card = definition.card
        record = folder.read_record()
        # The user may have asked `calibrate` for another rate while the run was stopped.
        self._far = card.threshold.far if card.threshold else record.chosen["far"]
        self._has_start = folder.starts_from_weights()
        self._solver = solver = Solver(definition, scratch, workers, native=on_gpu)
        data = unseen_by_start(read_by(definition.test, card.preprocessing, False), stored_seen(folder).pretrained)
        self._validation = Validation(data, definition, workers, on_gpu)
        self._gauge = Gauge(solver.net, definition.train.parsed, workers)
        self._history = snapshots.restore(folder, solver, self._say)
        validated = len(self._validation.sample)
        self._shows_errors = not lacking(*scores.deciding_pairs(self._validation.sample).count_pairs())
        if not self._history.validation:
            self._history.tolerance = 1 / validated  # about what one image more or less would change
        length_is_ours = record.given.iterations is None and solver.last_step == record.chosen["iterations"]
        self._pace = Pace(solver.last_step, solver.feed.options.batch_size, validated, length_is_ours)
        self._kept_rows: np.ndarray | None = None  # the kept model's embeddings of the validation sample
        self._model_is_lost = bool(self._history.validation) and not self._has_model()

    def _has_model(self) -> bool:
        try:
            weights.load_all(weights.read_weights(self._folder.weights), self._solver.deploy, self._folder.weights)
        except InputError:
            return False
        return True

    def _tell(self, kind: str, *values: Any) -> None:
        if self._is_first:
            self._reporter.tell(kind, *values)

    def _say(self, message: str) -> None:
        self._tell("say", message)

    def run(self, stop_signal: Callable[[], int]) -> None:
        """Take the remaining steps and write the results. Raises `Stopped` once `stop_signal` gives other than 0."""
        solver = self._solver
        solver.join_workers()
        if solver.steps:
            self._say(f"resuming from step {solver.steps:,} of {solver.last_step:,}")
        if self._model_is_lost:
            self._say(f"{self._folder.weights.name} is lost; taking the model from the snapshot")
            self._history.kept_from = solver.steps
        if self._model_is_lost or (solver.steps >= solver.last_step and not self._history.validation):
            self._validate()
            self._save_snapshot()
        elif self._has_start and not solver.steps:
            self._validate_start()
        if solver.steps < solver.last_step:
            self._tell("begin", solver.steps, solver.last_step)
            self._take_steps(stop_signal)
            self._tell("end")
        self._finish()

    def _take_steps(self, stop_signal: Callable[[], int]) -> None:
        solver, last = self._solver, self._solver.last_step
        steps_per_point = -(-last // CURVE_POINTS)
        health, forecast, readings = Health(last, self._gauge.needs_pairs), Forecast(solver.steps, last), []
        saved_at = reported_at = time.monotonic()
        while solver.steps < last:
            if self._pace.gives_up_after(steps := self._history.steps_without_gain()):
                self._say(f"stopping at step {solver.steps:,}: validation has not improved in {steps:,} steps")
                return
            solver.step()
            if message := forecast.after(solver.steps):
                self._say(message)
            readings.append(self._gauge.read())
            with self._workers.together():
                health.check(readings[-1], solver.steps)
            validating = self._pace.validates_at(solver.steps)
            if validating:
                self._validate()
            if validating or solver.steps % steps_per_point == 0:
                self._history.add_readings(solver.steps, readings)
                readings.clear()
            if validating or time.monotonic() - reported_at > PROGRESS_SECONDS:
                self._tell("progress", solver.steps, self._history.describe(self._shows_errors), validating)
                reported_at = time.monotonic()
            stop = int(self._workers.gather(np.array([stop_signal()]))[0].max())
            if validating or stop or time.monotonic() - saved_at > SNAPSHOT_SECONDS:
                self._save_snapshot()
                saved_at = time.monotonic()
            if stop:
                self._say(f"stopped at step {solver.steps:,}; the same command resumes")
                raise Stopped(stop)

    def _save_snapshot(self) -> None:
        if self._is_first:
            snapshots.save(self._folder, self._solver, self._history)

    def _validate_start(self) -> None:
        """The starting weights are the model until training does better. With fresh layers they may give nothing."""
        net = self._solver.averaged_net()
        rows = self._validation.embed(net, self._validation.sample)
        if np.isfinite(rows).all() and (rows != rows[0]).any():
            self._record(net, rows)
            if self._shows_errors:
                self._say(f"before training: {self._history.describe(with_error=True)}")

    def _validate(self) -> None:
        net, steps = self._solver.averaged_net(), self._solver.steps
        rows = self._validation.embed(net, self._validation.sample)
        with self._workers.together():
            is_finite, is_one_point = np.isfinite(rows).all(), (rows == rows[0]).all()
            if not steps and (is_one_point or not is_finite):
                raise InputError("the pretrained net gives all images one embedding, or none; check --mean and --scale")
            if not is_finite:
                raise InputError(f"training diverged by step {steps}: embeddings are not finite; lower --learning-rate")
            if is_one_point:
                raise collapse(steps)
        self._record(net, rows)

    def _record(self, net: Any, rows: np.ndarray) -> None:
        """Measure the embeddings that `net` gave, and keep it as the model if none was better."""
        steps, curve = self._solver.steps, scores.curve_of(self._validation.sample, rows)
        self._history.add_validation(steps, curve.equal_error_rate())
        if self._history.best_step() != steps:
            return
        self._kept_rows = rows
        if self._is_first:
            content = weights.serialize(net, folder=self._folder.scratch)
            self._store_threshold(None)  # or a crash could leave the old threshold with the new weights
            files.write(self._folder.weights, content)
            self._store_threshold(self._choose_threshold(self._validation.sample, rows, curve))

    def _choose_threshold(self, dataset: Dataset, rows: np.ndarray, curve: Curve) -> Threshold | None:
        """None if the data is too small for any, or for the rate that is wanted."""
        if scores.is_supported(curve) and (self._far is None or curve.can_measure(self._far)):
            return scores.choose_threshold(dataset, rows, curve, self._far)
        return None

    def _store_threshold(self, threshold: Threshold | None) -> None:
        self._card = replace(self._card, threshold=threshold)
        files.write(self._folder.card, self._card.text())

    def _finish(self) -> None:
        """Score the best model on all the validation data, and write the threshold, report and figures."""
        folder, net, dataset = self._folder, self._solver.deploy, self._validation.whole
        with self._workers.together():
            pass  # wait until the first worker has written the model
        rows = self._kept_rows
        if rows is None or dataset is not self._validation.sample:
            weights.load_all(weights.read_weights(folder.weights), net, folder.weights)
            rows = self._validation.embed(net, dataset)
        if not self._is_first:
            return
        curve = scores.curve_of(dataset, rows)
        self._store_threshold(self._choose_threshold(dataset, rows, curve))
        if self._card.threshold is None and scores.is_supported(curve):
            self._say(f"the validation data is too small for a false-accept rate of {self._far:g}; calibrate again")
        write_results(folder, self._card, self._validation, rows, curve, self._history, self._solver.last_step)
