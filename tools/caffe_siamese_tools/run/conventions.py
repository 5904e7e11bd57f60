"""Trying a pretrained net on the validation data: how it wants its pixels, and how good a start it is."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.data.selection import Selection
from caffe_siamese.data.separation import sample_pairs, separation
from caffe_siamese.system import progress_bar
from caffe_siamese_tools.nets import imagenet, weights
from caffe_siamese_tools.nets.fast_inference import FastNet
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.nets.tower import Tower
from caffe_siamese_tools.system.devices import on_device

_CAFFE_IMAGENET_MEAN = 104.0, 117.0, 123.0
_PAIRS = 64  # of each kind


class Trial:
    """A tower with the weights `start`, from the file `source`, on a sample of pairs."""

    def __init__(
        self,
        tower: Tower,
        shape: tuple[int, int, int],
        start: weights.Weights,
        source: str,
        validation: Selection,
        normalize: bool,
    ) -> None:
        def build() -> FastNet:
            net, fast = tower.build(shape), FastNet(tower.deploy(shape), tower.feature)
            weights.assign(weights.fit(start, net, source), net)
            fast.load(weights.weights_of(net))
            return fast

        self._fast_net, self._feature, self._normalize = on_device(None, build), tower.feature, normalize
        self._sample, self._take = sample_pairs(validation.dataset, _PAIRS), validation.cache.take
        self._scores: dict[Preprocessing, float] = {}

    def separation(self, pixels: Preprocessing) -> float:
        """How well it tells the pairs apart, in standard deviations."""
        if pixels not in self._scores:
            net = DeployNet(self._fast_net.net, pixels, self._feature, self._normalize, on_gpu=False)
            score = on_device(None, partial(separation, self._sample, partial(net.embed, self._take)))
            self._scores[pixels] = -np.inf if np.isnan(score) else score
        return self._scores[pixels]

    def best_of(self, conventions: list[Preprocessing]) -> Preprocessing:
        """Of equally good ones, the first."""
        with progress_bar("trying the usual ways to prepare pixels", len(conventions)) as bar:
            for convention in conventions:
                self.separation(convention)
                bar.update()
        return max(conventions, key=self.separation)


def usual_conventions(standardizing: Preprocessing) -> list[Preprocessing]:
    """In the same order of colours. The first is the most common in Caffe: centred, and not scaled."""
    means_and_scales = [(standardizing.mean, 1.0), ((0.0,), 1.0), ((0.0,), 1 / 256), ((127.5,), 1 / 128)]
    conventions = [replace(standardizing, mean=mean, scale=scale) for mean, scale in means_and_scales]
    if standardizing.channels == 3:
        of_caffe = replace(standardizing, rgb=False, mean=_CAFFE_IMAGENET_MEAN, scale=1.0)
        of_pytorch = replace(standardizing, rgb=True, mean=imagenet.MEAN, scale=1.0, spread=imagenet.SPREAD)
        for convention in of_caffe, replace(of_caffe, scale=0.017), of_pytorch:
            conventions.append(convention if convention.rgb == standardizing.rgb else in_other_order(convention))
    return [*conventions, standardizing]


def in_other_order(pixels: Preprocessing) -> Preprocessing:
    """RGB for BGR, or the reverse. Each colour keeps its mean and its spread."""
    return replace(pixels, rgb=not pixels.rgb, mean=pixels.mean[::-1], spread=pixels.spread[::-1])


def as_options(pixels: Preprocessing) -> str:
    mean, spread = (",".join(f"{value:g}" for value in values) for values in (pixels.mean, pixels.spread))
    text = f"--mean {mean} --scale {pixels.scale:g}"
    return text + (f" --spread {spread}" if spread != "1" else "") + (" --rgb" if pixels.rgb else "")
