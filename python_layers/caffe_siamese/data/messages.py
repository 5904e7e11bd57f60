"""The Caffe messages that hold data, declared with just the fields we read so as not to import Caffe."""

from __future__ import annotations

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory

from caffe_siamese.data.files import read_file
from caffe_siamese.errors import InputError

_Field = descriptor_pb2.FieldDescriptorProto
_INT, _BYTES, _BOOL, _FLOAT = _Field.TYPE_INT32, _Field.TYPE_BYTES, _Field.TYPE_BOOL, _Field.TYPE_FLOAT
_LONG = _Field.TYPE_INT64
_FIELDS = {
    "Datum": [(1, "channels", _INT), (2, "height", _INT), (3, "width", _INT), (4, "data", _BYTES),
              (5, "label", _INT), (7, "encoded", _BOOL)],
    "BlobProto": [(2, "channels", _INT), (3, "height", _INT), (4, "width", _INT), (5, "data", _FLOAT),
                  (7, "shape", _BYTES)],
    "BlobShape": [(1, "dim", _LONG)],
}  # fmt: skip


def _declare() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="caffe_siamese_data.proto", package="caffe_siamese")
    for name, fields in _FIELDS.items():
        declared = file.message_type.add(name=name)
        for number, field, kind in fields:
            label = _Field.LABEL_REPEATED if kind in (_FLOAT, _LONG) else _Field.LABEL_OPTIONAL
            declared.field.add(name=field, number=number, type=kind, label=label)
    return message_factory.GetMessages([file])


_CLASSES = _declare()


def parse(name: str, data: bytes, where: str) -> Any:
    try:
        return _CLASSES[f"caffe_siamese.{name}"].FromString(data)
    except message.DecodeError:
        raise InputError(f"{where}: found something else, wanted a Caffe {name}") from None


def read_mean_file(path: str, shape: tuple[int, int, int] | None = None) -> np.ndarray:
    """The mean image that `compute_image_mean` wrote, as H x W x C. It must have the `shape` C x H x W, if given."""
    blob = parse("BlobProto", read_file(path, path), path)
    stated = tuple(parse("BlobShape", blob.shape, path).dim[-3:]) or (blob.channels, blob.height, blob.width)
    if len(stated) != 3 or min(stated) < 1 or len(blob.data) != np.prod(stated):
        raise InputError(f"{path}: found {len(blob.data)} values of shape {stated}, wanted a mean image")
    if shape and stated != shape:
        raise InputError(f"{path}: found a mean image of shape {stated}, wanted {shape}")
    return np.array(blob.data, np.float32).reshape(stated).transpose(1, 2, 0)
