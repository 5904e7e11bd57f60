"""A training run from start, or from its last snapshot, to its model and figures."""

from __future__ import annotations

import dataclasses
import signal
import time
from pathlib import Path
from typing import Any

import numpy as np

from caffe_siamese.data.sources import open_dataset
from caffe_siamese.errors import InputError
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.run.recipe import Recipe
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import progress_bar, say
from caffe_siamese_tools.training import snapshots
from caffe_siamese_tools.training.crew import Crew
from caffe_siamese_tools.training.health import Gauge, Health, Reading, collapse
from caffe_siamese_tools.training.learner import Learner
from caffe_siamese_tools.training.validation import Validation

SNAPSHOT_SECONDS = 60
MOST_VALIDATIONS = 20
TRAINED_PER_VALIDATED = 6  # images; this keeps validation to about a twentieth of the time
CURVE_POINTS = 200
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Trainer:
    """Every worker runs one, in step with the others. Only the first writes."""

    def __init__(self, recipe: Recipe, folder: Path, scratch: Path, crew: Crew, gpu: int | None) -> None:
        """Load and check everything, writing nothing into `folder`."""
        self._folder, self._crew, self._far = folder, crew, recipe.chosen.far
        self._learner = learner = Learner(recipe, scratch, crew, gpu)
        # The prototxt defines the run, so an edit to its preprocessing must reach the model.
        options, preprocessing = learner.feed.options, recipe.card.preprocessing
        if options.mean_file:
            raise InputError("train.prototxt: a model cannot carry a mean_file; use mean, or 'caffe train'")
        used = {field.name: getattr(options, field.name) for field in dataclasses.fields(preprocessing)}
        self._card = dataclasses.replace(recipe.card, preprocessing=type(preprocessing)(**used))
        self._validation = validation = Validation(recipe.test, self._card, crew, gpu is not None)
        self._gauge = Gauge(learner.net, learner.definition, crew)
        source = (
            open_dataset(validation.options.source, validation.options.root)
            if validation.options.holdout
            else validation.whole
        )
        self._chosen_on = scores.fingerprints(source)
        data = [learner.feed.dataset.digest(), validation.whole.digest()]
        self._progress = snapshots.restore(folder, learner) or {"data": data, "training": [], "validation": []}
        if self._progress["data"] != data:
            raise InputError(f"{folder}: its data has changed since it was last trained; choose another --out")
        self._stop_signal = 0

    def train(self) -> int:
        """Take the remaining steps. Returns the signal that stopped them early, or 0."""
        learner, last = self._learner, self._learner.last_step
        if learner.steps:
            self._tell(f"resuming from step {learner.steps:,} of {last:,}")
        for number in _STOPS:
            signal.signal(number, lambda number, frame: setattr(self, "_stop_signal", number))
        images = TRAINED_PER_VALIDATED * len(self._validation.sample)
        interval = max(-(-last // MOST_VALIDATIONS), images // learner.feed.options.batch_size)
        health, readings, saved_at = Health(last), [], time.monotonic()
        with progress_bar("", last, initial=learner.steps, hidden=self._crew.rank > 0) as bar:
            while learner.steps < last:
                learner.step()
                readings.append(self._gauge.read())
                with self._crew.together():
                    health.check(readings[-1], learner.steps)
                validating = learner.steps % interval == 0 or learner.steps == last
                if validating:
                    self._validate()
                if validating or learner.steps % -(-last // CURVE_POINTS) == 0:
                    status = self._record(readings)
                    bar.set_postfix_str(status.replace("validation", "val."), refresh=False)  # to fit 80 columns
                    readings.clear()
                    if validating and bar.disable:
                        self._tell(f"step {learner.steps:,} of {last:,}: {status}")
                bar.update()
                stop = int(self._crew.gather(np.array([self._stop_signal]))[0].max())
                if self._crew.rank == 0 and (validating or stop or time.monotonic() - saved_at > SNAPSHOT_SECONDS):
                    snapshots.save(self._folder, learner, self._progress)
                    saved_at = time.monotonic()
                if stop:
                    self._tell(f"stopped at step {learner.steps:,}; the same command resumes")
                    return stop
        for number in _STOPS:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        return 0

    def _tell(self, message: str) -> None:
        if self._crew.rank == 0:
            say(message)

    def _record(self, readings: list[Reading]) -> str:
        """Add the mean of `readings` to the history, and describe it."""
        columns = (column[~np.isnan(column)] for column in np.array(readings).T)
        means = [float(column.mean()) if column.size else None for column in columns]
        self._progress["training"].append({"step": self._learner.steps, **dict(zip(Reading._fields, means))})
        shown = zip(("loss {:.3f}", "same {:.2f}", "different {:.2f}"), means)
        parts = [form.format(mean) for form, mean in shown if mean is not None]
        parts += [f"validation error {entry['eer']:.2%}" for entry in self._progress["validation"][-1:]]
        return ", ".join(parts)

    def _validate(self) -> None:
        """Measure the averaged weights, and keep them as the model if none were better."""
        net, steps, sample = self._learner.averaged_net(), self._learner.steps, self._validation.sample
        rows = self._validation.embed(net, sample)
        with self._crew.together():
            if not np.isfinite(rows).all():
                raise InputError(f"training diverged by step {steps}: embeddings are not finite; lower --learning-rate")
            if (rows == rows[0]).all():
                raise collapse(steps)
        curve, history = scores.curve_of(sample, rows), self._progress["validation"]
        history.append({"step": steps, "eer": curve.equal_error_rate()})
        if self._best() is history[-1] and self._crew.rank == 0:
            files.write(self._folder / "model.caffemodel", weights.serialize(net))
            self._store_threshold(curve)

    def _best(self) -> dict[str, Any]:
        return min(reversed(self._progress["validation"]), key=lambda entry: entry["eer"])

    def _store_threshold(self, curve: Curve) -> None:
        measurable = self._far is None or curve.can_measure(self._far)  # a sample may be too small for it
        threshold = scores.choose_threshold(curve, self._far, self._chosen_on) if measurable else None
        self._card = dataclasses.replace(self._card, threshold=threshold)
        files.write(self._folder / "model.json", self._card.text())

    def finish(self) -> None:
        """Score the best model on all the validation data, and write the threshold, report and figures."""
        from caffe_siamese_tools.evaluation.report.page import render

        net, dataset, model = self._learner.deploy, self._validation.whole, self._folder / "model.caffemodel"
        self._crew.gather(np.zeros(1))  # wait until the first worker has written it
        weights.load_all(weights.read_weights(model), net, model)
        rows = self._validation.embed(net, dataset)
        if self._crew.rank > 0:
            return
        curve = scores.curve_of(dataset, rows)
        self._store_threshold(curve)
        assert self._card.threshold
        threshold = self._card.threshold.distance
        figures = scores.score(dataset, rows, curve)
        figures.update(threshold=threshold, best_step=self._best()["step"])
        figures["history"] = {name: self._progress[name] for name in ("training", "validation")}
        title = f"{self._folder.name}: validation"
        files.write(self._folder / "report.html", render(title, dataset, rows, curve, figures, threshold))
        files.write(self._folder / "metrics.json", files.record_text(figures))
