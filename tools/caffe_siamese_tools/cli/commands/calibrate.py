from __future__ import annotations

import dataclasses
from argparse import Namespace

from caffe_siamese.errors import InputError
from caffe_siamese_tools.cli.commands.shared import open_scored, places_of
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.model.embedder import load_run
from caffe_siamese_tools.run import folder as run_folder
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.processes import count_cores


def run(options: Namespace) -> None:
    model, (dataset, _) = load_run(options.run, options.gpu), open_scored(options)
    for place in places_of(options, dataset):
        if run_folder.was_trained_on(options.run, place):
            raise InputError(f"{place}: the model was trained on this; a threshold must come from other data")
    with run_folder.locked(options.run):
        curve = scores.curve_of(dataset, model.embed(dataset, count_cores()))
        threshold = scores.choose_threshold(curve, options.far, scores.fingerprints(dataset))
        files.write(options.run / "model.json", dataclasses.replace(model.card, threshold=threshold).text())
    print(f"threshold {threshold.distance:.6g}: {scores.rates_text(*curve.rates_at(threshold.distance))} on this data")
