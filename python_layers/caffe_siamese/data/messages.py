"""The two Caffe messages that hold data, declared with just the fields we read so as not to import Caffe."""

from __future__ import annotations

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory

from caffe_siamese.data.text import system_path
from caffe_siamese.errors import InputError

_Field = descriptor_pb2.FieldDescriptorProto
_INT, _BYTES, _BOOL, _FLOAT = _Field.TYPE_INT32, _Field.TYPE_BYTES, _Field.TYPE_BOOL, _Field.TYPE_FLOAT
_FIELDS = {
    "Datum": [(1, "channels", _INT), (2, "height", _INT), (3, "width", _INT), (4, "data", _BYTES),
              (5, "label", _INT), (7, "encoded", _BOOL)],
    "BlobProto": [(5, "data", _FLOAT)],
}  # fmt: skip


def _declare() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="caffe_siamese_data.proto", package="caffe_siamese")
    for name, fields in _FIELDS.items():
        declared = file.message_type.add(name=name)
        for number, field, kind in fields:
            label = _Field.LABEL_REPEATED if kind == _FLOAT else _Field.LABEL_OPTIONAL
            declared.field.add(name=field, number=number, type=kind, label=label)
    return message_factory.GetMessages([file])


_CLASSES = _declare()


def parse(name: str, data: bytes, where: str) -> Any:
    try:
        return _CLASSES[f"caffe_siamese.{name}"].FromString(data)
    except message.DecodeError:
        raise InputError(f"{where}: found something else, wanted a Caffe {name}") from None


def read_mean_file(path: str, shape: tuple[int, int, int]) -> np.ndarray:
    """The mean image that `compute_image_mean` wrote, for images of `shape`, as H x W x C."""
    try:
        with open(system_path(path), "rb") as file:
            values = np.array(parse("BlobProto", file.read(), path).data, np.float32)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if values.size != np.prod(shape):
        raise InputError(f"{path}: found {values.size} values, wanted a mean image of shape {shape}")
    return values.reshape(shape).transpose(1, 2, 0)
