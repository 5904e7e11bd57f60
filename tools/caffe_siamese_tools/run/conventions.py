"""Finding out how a pretrained net wants its pixels, when neither the net nor the user has said."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.data.selection import Selection
from caffe_siamese.data.separation import sample_pairs, separation
from caffe_siamese.system import progress_bar
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.nets.tower import Tower
from caffe_siamese_tools.system.devices import on_device

_IMAGENET_MEAN = 104.0, 117.0, 123.0
_PAIRS = 64  # of each kind


def _usual_conventions(standardizing: Preprocessing) -> list[Preprocessing]:
    """The first is the most common in Caffe: centred, and not scaled."""
    means_and_scales = [(standardizing.mean, 1.0), ((0.0,), 1.0), ((0.0,), 1 / 256), ((127.5,), 1 / 128)]
    if standardizing.channels == 3:
        means_and_scales += [(_IMAGENET_MEAN, 1.0), (_IMAGENET_MEAN, 0.017)]
    return [*(replace(standardizing, mean=mean, scale=scale) for mean, scale in means_and_scales), standardizing]


def best_convention(
    tower: Tower,
    start: weights.Weights,
    source: str,
    standardizing: Preprocessing,
    validation: Selection,
    normalize: bool,
) -> Preprocessing:
    """The usual convention under which the weights `start` best tell the validation pairs apart."""
    net = tower.build(standardizing.shape)
    weights.assign(weights.fit(start, net, source), net)
    sample, conventions, scores = sample_pairs(validation.dataset, _PAIRS), _usual_conventions(standardizing), []
    with progress_bar("trying the usual means and scales", len(conventions)) as bar:
        for convention in conventions:
            embed = partial(DeployNet(net, convention, tower.feature, normalize, False).embed, validation.cache.take)
            scores.append(on_device(None, partial(separation, sample, embed)))
            bar.update()
    return conventions[int(np.nan_to_num(scores, nan=-np.inf).argmax())]
