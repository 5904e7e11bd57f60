"""Training a stored run, from its start or its last snapshot to its model and figures."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.workers import WorkerGroup
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.run.data import read_by, unseen_by_start
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.records import record_text
from caffe_siamese_tools.run.seen import stored_seen
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.processes import Stopped
from caffe_siamese_tools.training import snapshots
from caffe_siamese_tools.training.health import Gauge, Health, collapse
from caffe_siamese_tools.training.reporting import Reporter
from caffe_siamese_tools.training.solver import Solver
from caffe_siamese_tools.training.validation import Validation

SNAPSHOT_SECONDS = 60
PROGRESS_SECONDS = 0.2
MOST_VALIDATIONS = 20
TRAINED_PER_VALIDATED = 6  # images; this keeps validation to about a twentieth of the time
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
        # The user may have asked `calibrate` for another rate while the run was stopped.
        self._far = card.threshold.far if card.threshold else folder.read_record().chosen["far"]
        self._solver = solver = Solver(definition, scratch, workers, native=on_gpu)
        data = unseen_by_start(read_by(definition.test, card.preprocessing, False), stored_seen(folder).pretrained)
        self._validation = Validation(data, definition, workers, on_gpu)
        self._gauge = Gauge(solver.net, definition.train.parsed, workers)
        self._history = snapshots.restore(folder, solver, self._say)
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
        self._tell("begin", solver.steps, solver.last_step)
        self._take_steps(stop_signal)
        self._tell("end")
        self._finish()

    def _take_steps(self, stop_signal: Callable[[], int]) -> None:
        solver, last = self._solver, self._solver.last_step
        steps_per_point = -(-last // CURVE_POINTS)
        images_per_validation = TRAINED_PER_VALIDATED * len(self._validation.sample)
        steps_per_validation = max(
            -(-last // MOST_VALIDATIONS), images_per_validation // solver.feed.options.batch_size
        )
        health, readings = Health(last), []
        saved_at = reported_at = time.monotonic()
        while solver.steps < last:
            solver.step()
            readings.append(self._gauge.read())
            with self._workers.together():
                health.check(readings[-1], solver.steps)
            validating = solver.steps % steps_per_validation == 0 or solver.steps == last
            if validating:
                self._validate()
            if validating or solver.steps % steps_per_point == 0:
                self._history.add_readings(solver.steps, readings)
                readings.clear()
            if validating or time.monotonic() - reported_at > PROGRESS_SECONDS:
                self._tell("progress", solver.steps, self._history.describe(), validating)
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

    def _validate(self) -> None:
        """Measure the averaged weights, and keep them as the model if none were better."""
        net, steps, sample = self._solver.averaged_net(), self._solver.steps, self._validation.sample
        rows = self._validation.embed(net, sample)
        with self._workers.together():
            if not np.isfinite(rows).all():
                raise InputError(f"training diverged by step {steps}: embeddings are not finite; lower --learning-rate")
            if (rows == rows[0]).all():
                raise collapse(steps)
        curve = scores.curve_of(sample, rows)
        self._history.add_validation(steps, curve.equal_error_rate())
        if self._history.best_step() == steps and self._is_first:
            content = weights.serialize(net, folder=self._folder.scratch)
            self._store_threshold(None)  # or a crash could leave the old threshold with the new weights
            files.write(self._folder.weights, content)
            self._store_threshold(curve)

    def _store_threshold(self, curve: Curve | None) -> None:
        threshold = None
        if curve and (self._far is None or curve.can_measure(self._far)):  # a sample may be too small for the rate
            threshold = scores.choose_threshold(curve, self._far)
        self._card = replace(self._card, threshold=threshold)
        files.write(self._folder.card, self._card.text())

    def _finish(self) -> None:
        """Score the best model on all the validation data, and write the threshold, report and figures."""
        from caffe_siamese_tools.evaluation.report.page import render

        folder, net, dataset = self._folder, self._solver.deploy, self._validation.whole
        with self._workers.together():
            pass  # wait until the first worker has written the model
        weights.load_all(weights.read_weights(folder.weights), net, folder.weights)
        rows = self._validation.embed(net, dataset)
        if not self._is_first:
            return
        curve = scores.curve_of(dataset, rows)
        self._store_threshold(curve)
        threshold = self._card.threshold
        if threshold is None:
            self._say(f"the validation data is too small for a false-accept rate of {self._far:g}; calibrate again")
        figures = scores.score(dataset, rows, curve)
        figures.update(threshold=threshold and threshold.distance, best_step=self._history.best_step())
        figures["history"] = {"training": self._history.training, "validation": self._history.validation}
        files.write(folder.report, render(f"{folder.path.name}: validation", dataset, rows, curve, figures, self._card))
        files.write(folder.metrics, record_text(figures))
