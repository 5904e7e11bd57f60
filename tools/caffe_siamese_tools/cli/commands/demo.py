from __future__ import annotations

import os
from argparse import Namespace

from caffe_siamese.data.sources import open_dataset
from caffe_siamese.errors import InputError
from caffe_siamese_tools.evaluation import scores
from caffe_siamese_tools.model.embedder import load_run
from caffe_siamese_tools.run.settings import Settings
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.processes import count_cores
from caffe_siamese_tools.training.session import train


def run(options: Namespace) -> int | None:
    if not os.path.isdir(options.data):
        remedy = "install Debian's dataset-fashion-mnist, or give --data a folder with its four IDX files"
        raise InputError(f"{options.data}: no such folder; {remedy}")
    settings = Settings(data=options.data, iterations=options.iterations, seed=options.seed).absolute()
    folder = options.out.absolute()
    status = train(settings, folder, options.gpu, None, options.arguments)
    if status is None:
        model, dataset = load_run(folder, options.gpu), open_dataset(options.data, held_out=True)
        rows = model.embed(dataset, count_cores())
        threshold = model.card.threshold.distance if model.card.threshold else None
        say(f"see {folder / 'report.html'}. On all pairs of the {len(dataset):,} test images:")
        curve = scores.curve_of(dataset, rows, threshold)
        print(scores.table_text(scores.score(dataset, rows, curve, threshold=threshold)))
    return status
