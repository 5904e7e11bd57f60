"""Caffe's schema, extended at run time with the fields that the DeepID2 forks add."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Iterator

from google.protobuf import descriptor_pb2, message_factory

from caffe_siamese_tools.system.pycaffe import pb

_Field = descriptor_pb2.FieldDescriptorProto
FIRST_NUMBER = 90_001  # of the added fields; text files never show it

# message: (field, a type or a message's name, default)
_ADDED: dict[str, list[tuple[str, Any, str | None]]] = {
    "ForkInsanity": [("lb", _Field.TYPE_FLOAT, "5"), ("ub", _Field.TYPE_FLOAT, "10")],
    "ForkNormalize": [
        ("normalize_type", _Field.TYPE_STRING, "L2"),
        ("fix_gradient", _Field.TYPE_BOOL, "false"),
        ("bp_norm", _Field.TYPE_BOOL, "false"),
    ],
    "LayerParameter": [("insanity_param", "ForkInsanity", None), ("normalize_param", "ForkNormalize", None)],
    "FillerParameter": [("alpha", _Field.TYPE_FLOAT, "0")],
    "ImageDataParameter": [("pair_size", _Field.TYPE_UINT32, "1")],
}


@lru_cache(maxsize=None)
def net_class() -> Any:
    """The extended NetParameter. It lives in a pool of its own, so pycaffe's is untouched."""
    file = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    messages = {message.name: message for message in file.message_type}
    for name, fields in _ADDED.items():
        message = messages[name] if name in messages else file.message_type.add(name=name)
        known = {field.name for field in message.field}
        for number, (field, kind, default) in enumerate(fields, FIRST_NUMBER):
            if field not in known:
                shape = {"type": kind} if default else {"type": _Field.TYPE_MESSAGE, "type_name": f".caffe.{kind}"}
                message.field.add(
                    name=field, number=number, label=_Field.LABEL_OPTIONAL, default_value=default, **shape
                )
    return message_factory.GetMessages([file])["caffe.NetParameter"]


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
