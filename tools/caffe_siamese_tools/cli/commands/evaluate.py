from __future__ import annotations

import json
from argparse import Namespace

from caffe_siamese_tools.cli.commands.shared import open_model, open_scored, places_of
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.run import folder as run_folder
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.processes import count_cores


def run(options: Namespace) -> None:
    if options.report:
        files.check_writable(options.report, options.force)
    model, (dataset, folds) = open_model(options), open_scored(options)
    say(f"{dataset.source}: {dataset.describe()}")
    rows = model.embed(dataset, options.workers or count_cores())
    stored = model.card.threshold
    threshold = fair_threshold = stored.distance if stored else None
    places = places_of(options, dataset)
    marks = {*scores.fingerprints(dataset), *map(scores.place_fingerprint, places)}
    if any(run_folder.was_trained_on(options.run, place) for place in places):
        say("the model was trained on this data, so the figures flatter it and the threshold is not scored")
        fair_threshold = None
    elif stored and marks.intersection(stored.chosen_on):
        say("the threshold was chosen on this data, so it is not scored")
        fair_threshold = None
    curve = scores.curve_of(dataset, rows, threshold)
    figures = scores.score(
        dataset,
        rows,
        curve,
        threshold=fair_threshold,
        folds=folds,
        ways=options.ways,
        within_folders=options.within_folders,
    )
    print(json.dumps(figures, indent=2) if options.json else scores.table_text(figures))
    if options.report:
        from caffe_siamese_tools.evaluation.report.page import render

        if not options.weights and (options.run / "metrics.json").is_file():
            trained = files.read_record(options.run / "metrics.json", "history", "best_step")
            figures.update(history=trained["history"], best_step=trained["best_step"])
        title = f"{options.run.resolve().name} on {dataset.source}"
        files.write(options.report, render(title, dataset, rows, curve, figures, threshold))
