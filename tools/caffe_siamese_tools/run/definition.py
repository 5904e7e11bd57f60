"""The files that define a run: its three nets, its solver and its model card."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Mapping

from google.protobuf import text_encoding

from caffe_siamese.data.feed_options import FeedOptions
from caffe_siamese.errors import InputError
from caffe_siamese.options import parse_param_str, read_param_str
from caffe_siamese_tools.nets.anatomy import data_layer
from caffe_siamese_tools.nets.parts import Net, copy_of, python_param, to_text
from caffe_siamese_tools.nets.prototxt import parse_run_net
from caffe_siamese_tools.run.card import ModelCard


@dataclass(frozen=True)
class NetText:
    """A prototxt as the user has it, comments and all. `name` is for messages."""

    text: str
    name: str

    @cached_property
    def parsed(self) -> Net:
        return parse_run_net(self.text, self.name)

    def given_feed_options(self) -> dict[str, Any]:
        """Those that its PairData layer states."""
        try:
            return read_param_str(data_layer(self.parsed, self.name).python_param.param_str)
        except InputError:
            return {}

    def feed_options(self) -> FeedOptions:
        """All the options of its PairData layer."""
        layer = data_layer(self.parsed, self.name)
        try:
            return parse_param_str(FeedOptions, layer.python_param.param_str)
        except InputError as error:
            raise InputError(f"{self.name}: layer {layer.name!r}: {error}") from None

    def with_feed_options(self, changes: Mapping[str, Any]) -> NetText:
        net = copy_of(self.parsed)
        settings = data_layer(net, self.name).python_param
        old = settings.param_str
        settings.param_str = python_param("PairData", {**self.given_feed_options(), **changes})["param_str"]
        # Change just that string where it can be found, so that the user's comments stay.
        old_text, new_text = (text_encoding.CEscape(text.encode(), False) for text in (old, settings.param_str))
        edited = NetText(self.text.replace(f'"{old_text}"', f'"{new_text}"'), self.name)
        return edited if edited.parsed == net else NetText(to_text(net), self.name)


@dataclass(frozen=True)
class Definition:
    train: NetText
    test: NetText
    deploy: NetText
    solver: str
    card: ModelCard


def stated_feed_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of PairData's `options` that are worth writing: the batch size, and all that are not at their defaults."""
    usual = {field.name: field.default for field in fields(FeedOptions)}
    usual.update(decode="viewer", batch_size=None)
    return {name: value for name, value in options.items() if value != usual[name]}
