"""Caffe's schema, extended at run time with the fields that its forks add."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Iterator, Mapping

from google.protobuf import descriptor_pb2, message_factory

from caffe_siamese_tools.importing.fork_layers import FORK_LAYERS
from caffe_siamese_tools.system.pycaffe import pb

_Field = descriptor_pb2.FieldDescriptorProto
_FIELD_TYPES = {bool: _Field.TYPE_BOOL, float: _Field.TYPE_FLOAT, int: _Field.TYPE_UINT32, str: _Field.TYPE_STRING}
FIRST_NUMBER = 90_001  # of the added fields; text files never show it

# What the forks add to Caffe's own messages, with the defaults. The blocks of their layers are in FORK_LAYERS.
_ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "FillerParameter": {"alpha": 0.0},
    "ImageDataParameter": {"pair_size": 1},
    "InnerProductParameter": {"normalize": False},
}


@lru_cache(maxsize=None)
def net_class() -> Any:
    """The extended NetParameter. It lives in a pool of its own, so pycaffe's is untouched."""
    file = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    messages = {message.name: message for message in file.message_type}
    for name, defaults in _ADDED_FIELDS.items():
        _add_settings(messages[name], defaults)
    for fork in FORK_LAYERS:
        if fork.block:
            block = file.message_type.add(name=f"Fork{fork.types[0]}")
            _add_settings(block, fork.defaults)
            type_name = f".caffe.{block.name}"
            _add_field(messages["LayerParameter"], fork.block, type=_Field.TYPE_MESSAGE, type_name=type_name)
    return message_factory.GetMessages([file])["caffe.NetParameter"]


def _add_settings(message: Any, defaults: Mapping[str, Any]) -> None:
    for name, default in defaults.items():
        text = str(default).lower() if isinstance(default, bool) else str(default)
        _add_field(message, name, type=_FIELD_TYPES[type(default)], default_value=text)


def _add_field(message: Any, name: str, **description: Any) -> None:
    if all(field.name != name for field in message.field):  # the user's Caffe may be that fork
        number = FIRST_NUMBER + len(message.field)
        message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL, **description)


def fork_fields(message: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, str]]:
    """Each added field that a layer sets: the path to the message that holds it, that message, and its name."""
    for field, value in message.ListFields():
        if field.number >= FIRST_NUMBER:
            yield path, message, field.name
        elif hasattr(value, "ListFields"):
            yield from fork_fields(value, (*path, field.name))


def as_stock(message: Any, stock_class: Any) -> Any:
    """An extended message as pycaffe's own, without the added fields."""
    stock = stock_class.FromString(message.SerializeToString())
    stock.DiscardUnknownFields()
    return stock
