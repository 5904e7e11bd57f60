from __future__ import annotations

from argparse import Namespace

import numpy as np

from caffe_siamese.data.sources import open_dataset
from caffe_siamese_tools.cli.commands.shared import open_model
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say
from caffe_siamese_tools.system.processes import count_cores


def run(options: Namespace) -> None:
    files.check_writable(options.out, options.force)
    model, dataset = open_model(options), open_dataset(options.data, options.root, held_out=True)
    rows = model.embed(dataset, options.workers or count_cores())
    unlabelled = dataset.labels is None or list(dataset.identities) == ["."]
    labels = np.full(len(dataset), "") if unlabelled else np.array(dataset.identities)[dataset.labels]
    with files.replacing(options.out) as file:
        np.savez(file, embeddings=rows, labels=labels, paths=[dataset.name(image) for image in range(len(dataset))])
    say(f"{options.out}: {rows.shape[1]} values per image, for {dataset.describe()} in {dataset.source}")
