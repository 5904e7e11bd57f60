"""What is known about a net's input before any image is looked at: from the user, from a model's card, from the net."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from caffe_siamese.data.databases import is_leveldb, is_lmdb
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.messages import read_mean_file
from caffe_siamese.data.preprocessing import Resizing
from caffe_siamese.errors import InputError
from caffe_siamese.options import part_of
from caffe_siamese_tools.importing.stated_input import StatedInput
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.options import ImageOptions


@dataclass(frozen=True)
class InputHints(ImageOptions):
    """None stands for what nobody has said."""

    decode: str | None = None
    mean_file: str | None = None

    @classmethod
    def from_user(cls, options: ImageOptions) -> InputHints:
        return cls(**asdict(part_of(ImageOptions, options)))

    def _or_else(self, other: InputHints) -> InputHints:
        """These hints, and the `other` ones where these are silent and they still fit."""
        if self.size and self.size != other.size:
            other = replace(other, crop=None)
        if self.mean:
            other = replace(other, mean_file=None)
        if self.channels == 1 and other.mean and len(other.mean) > 1:
            other = replace(other, mean=None)
        if self.channels == 1 and other.spread and len(other.spread) > 1:
            other = replace(other, spread=(sum(other.spread) / len(other.spread),))
        return replace(other, **{name: value for name, value in asdict(self).items() if value is not None})

    def with_card(self, card: ModelCard) -> InputHints:
        """Add the preprocessing that a model of ours was trained with."""
        settings = asdict(card.preprocessing)
        size = settings.pop("height"), settings.pop("width")
        return self._or_else(InputHints(size=size, **settings))

    def with_net(self, stated: StatedInput, prototxt: str, has_weights: bool, data: str | None) -> InputHints:
        """Add what a net states. Only with its weights must the pixels be just as the net had them."""
        net = InputHints(size=stated.size, channels=stated.channels, crop=stated.crop, scale=stated.scale)
        if not stated.mean_file:
            net = replace(net, mean=stated.mean)
        if has_weights and stated.reads_images:
            net = replace(net, resize="linear", mean=stated.mean or (0.0,), scale=stated.scale or 1.0)
        if has_weights and stated.mean_file and not self.mean:
            path = _beside(stated.mean_file, prototxt)
            if not os.path.isfile(path):
                raise InputError(
                    f"{prototxt}: its mean_file {stated.mean_file} is not there; put it beside the net, or give --mean"
                )
            net = net._sized(read_mean_file(path).shape)
            net = replace(net, mean_file=path)
        if not net.size and stated.source:
            net = net._sized(_stored_shape(_beside(stated.source, prototxt)))
        if not net.size and data:
            net = net._sized(_stored_shape(data))
        if not net.size and net.crop:
            net = replace(net, size=(net.crop, net.crop), crop=None)
        hints = self._or_else(net)
        if hints.channels not in (None, 1, 3):
            raise InputError(f"{prototxt}: found an input of {hints.channels} channels, wanted grey or BGR")
        return hints

    def _sized(self, shape: tuple[int, ...] | None) -> InputHints:
        """With the size and channels of an image of `shape`, where these hints have none."""
        if shape is None or min(shape[:2]) < (self.crop or 0):
            return self
        channels = 3 if shape[2:] in ((3,), (6,)) else 1
        return replace(self, size=self.size or (shape[0], shape[1]), channels=self.channels or channels)


def _beside(path: str, prototxt: str) -> str:
    """Caffe looks from the working directory. A net that was copied from elsewhere has its files beside it."""
    folder = os.path.dirname(prototxt)
    places = [path, os.path.join(folder, path), os.path.join(folder, os.path.basename(path))]
    return next(filter(os.path.exists, places), path)


def _stored_shape(path: str) -> tuple[int, ...] | None:
    """A database holds its images at the size that a net is meant to get. None for other data."""
    if not is_lmdb(Path(path)) and not is_leveldb(Path(path)):
        return None
    images = open_dataset(path)
    first, last = (Resizing(3, 1, 1).decoded(images.store, item).shape for item in images.items[[0, -1]])
    return first if first == last else None
