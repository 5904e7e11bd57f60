"""The numbers stored in an ONNX file, or in the data files beside it."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.onnx_net.graph import quoted
from caffe_siamese_tools.nets.weights import MAX_BYTES

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.DOUBLE)
_MAX_VALUES = MAX_BYTES // 4


def load_as_float32(graph: Any, path: str) -> None:
    """Make a GraphProto hold all its tensors itself, and compute in float32 as Caffe does."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]
    count = sum(abs(math.prod(tensor.dims)) for tensor in tensors)
    if count > _MAX_VALUES:
        raise InputError(f"{path}: has {count:,} weights, more than fit the 2 GB that a caffemodel can be")
    for tensor in tensors:
        what = f"{path}: the tensor {quoted(tensor.name)}"
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = _external_bytes(tensor, Path(path), what)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        try:
            values = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{what} is damaged: its values do not fit its shape and type") from None
        if tensor.data_type in _OTHER_FLOATS:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i in _OTHER_FLOATS:  # of a Cast
            attribute.i = TensorProto.FLOAT


def _external_bytes(tensor: Any, model: Path, what: str) -> bytes:
    """A model from a stranger must not make us read any other file of the user's."""
    entries = {entry.key: str(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    source = model.parent / location
    try:
        # In a download cache, the model and its data are both links into another folder.
        if source.resolve().parent not in (model.parent.resolve(), model.resolve().parent):
            raise InputError(f"{what} is stored in {quoted(location)}, wanted a file beside the model")
        if not source.is_file():
            raise InputError(f"{what} is stored in {quoted(location)}, which is missing beside the model")
        size, offset = source.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size or length > 8 * math.prod(tensor.dims):
            raise InputError(f"{what} does not fit {quoted(location)}, which is cut short or another model's")
        with open(source, "rb") as file:
            file.seek(offset)
            return file.read(length)
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} cannot be read from {quoted(location)}: {str(error)[:160]}") from None
