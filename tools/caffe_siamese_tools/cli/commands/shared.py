"""Turning the options that several commands share into what they name."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from typing import TypeVar

import numpy as np

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.sources import open_dataset
from caffe_siamese.errors import InputError
from caffe_siamese_tools.model.embedder import Model, load_run
from caffe_siamese_tools.run.settings import ImageSettings
from caffe_siamese_tools.system.messages import say

S = TypeVar("S", bound=ImageSettings)


def settings_from(options: Namespace, cls: type[S]) -> S:
    return cls(**{field.name: getattr(options, field.name) for field in dataclasses.fields(cls)})


def open_model(options: Namespace) -> Model:
    images = settings_from(options, ImageSettings)
    if not options.run.exists():
        raise InputError(f"{options.run}: no such run folder or prototxt")
    if options.run.is_dir():
        if images != ImageSettings() or options.feature or options.normalize:
            raise InputError(
                f"{options.run}: a run has its own preprocessing and feature; those options are for a prototxt"
            )
        return load_run(options.run, options.gpu, options.weights)
    if not options.weights:
        raise InputError(f"{options.run}: an outside net needs its --weights")
    from caffe_siamese_tools.model.outside import load_outside

    notes: list[str] = []
    model = load_outside(
        str(options.run), options.weights, images, options.feature, options.normalize, options.gpu, notes
    )
    for note in notes:
        say(note)
    return model


def open_scored(options: Namespace) -> tuple[Dataset, np.ndarray | None]:
    """The data to score, and the fold of each pair if it is a list of them."""
    from caffe_siamese_tools.evaluation.pair_files import deal_folds, read_pairs

    if options.pairs:
        dataset, folds = read_pairs(options.pairs, options.root or options.data)
        dataset.require_both_kinds()
        return dataset, folds
    dataset = open_dataset(options.data, options.root, held_out=True)
    dataset.require_both_kinds()
    return dataset, None if dataset.pairs is None else deal_folds(dataset.pairs[:, 2])


def places_of(options: Namespace, dataset: Dataset) -> list[str]:
    """Where the scored data comes from: for `--pairs`, the list and also the folder of its images."""
    return [dataset.source, options.root or options.data] if options.pairs else [dataset.source]
