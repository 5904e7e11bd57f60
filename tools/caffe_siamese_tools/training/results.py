"""What a finished run says about its model: the figures, what they hold for, and the report."""

from __future__ import annotations

from typing import Any

import numpy as np

from caffe_siamese.data.dataset import Dataset, LabelledSet
from caffe_siamese.data.holdout import ENOUGH_IDENTITIES
from caffe_siamese_tools.evaluation import scores, worth
from caffe_siamese_tools.evaluation.curve import Curve
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.data import read_by
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.records import record_text
from caffe_siamese_tools.system import files
from caffe_siamese_tools.training.history import History
from caffe_siamese_tools.training.validation import Validation


def write_results(
    folder: RunFolder,
    card: ModelCard,
    validation: Validation,
    rows: np.ndarray,
    curve: Curve,
    history: History,
    planned_steps: int,
) -> None:
    """`rows` and `curve` are the model's on all the validation data. The figures go last, as they mark the end."""
    from caffe_siamese_tools.evaluation.report.page import render

    dataset = validation.whole
    figures = scores.score(dataset, rows, curve)
    figures.update(threshold=card.threshold and card.threshold.distance, best_step=history.best_step())
    figures.update(
        planned_steps=planned_steps, history={"training": history.training, "validation": history.validation}
    )
    data = {"validation data": f"{dataset.describe()} in {dataset.source}"}
    if planned_steps:
        train_net = folder.read_definition().train
        training = read_by(train_net, card.preprocessing, True).dataset
        data = {"training data": f"{training.describe()} in {training.source}", **data}
        if card.threshold and train_net.feed_options().holdout and (note := _note_on_identities(training, dataset)):
            figures["note"] = note
    if scores.is_supported(curve):
        figures.update(_against_baselines(validation, history, was_trained=planned_steps > 0))
    else:
        figures["history"]["validation"] = [{**point, "eer": None} for point in history.validation]
        figures["warning"] = "no threshold is stored, so 'compare' cannot be used; add images, or 'calibrate' on others"
    settings = {**data, **folder.read_record().chosen_settings()}
    files.write(folder.report, render(f"{folder.path.name}: validation", dataset, rows, curve, figures, card, settings))
    files.write(folder.metrics, record_text(figures))


def _note_on_identities(training: Dataset, validation: Dataset) -> str | None:
    if not isinstance(training, LabelledSet) or not isinstance(validation, LabelledSet):
        return None
    if set(training.identities).isdisjoint(validation.identities):
        return None
    more = max(ENOUGH_IDENTITIES - int((training.sizes() > 1).sum()), 1)
    return (
        "the figures and the threshold hold for these same identities only; "
        f"for new ones, train on {more} more, or 'calibrate' on others"
    )


def _against_baselines(validation: Validation, history: History, was_trained: bool) -> dict[str, Any]:
    errors, sample = {point["step"]: point["eer"] for point in history.validation}, validation.sample
    baselines = {"raw_pixels": scores.curve_of(sample, worth.raw_rows(sample, validation.take)).equal_error_rate()}
    if was_trained and 0 in errors:
        baselines["starting_weights"] = errors[0]
    warning = worth.warning_about(errors[history.best_step()], baselines)
    return {"baselines": baselines, **({"warning": warning} if warning else {})}
