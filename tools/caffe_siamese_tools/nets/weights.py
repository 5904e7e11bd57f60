"""Reading a caffemodel and fitting it to a net, with an error wherever Caffe would abort or stay silent."""

from __future__ import annotations

import errno
import os
import tempfile
from pathlib import Path
from typing import Any, Container, Dict, List, Mapping, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue

from caffe_siamese.errors import InputError, first_few
from caffe_siamese.system import path_of
from caffe_siamese_tools.system.pycaffe import check_room_to_save, pb

Weights = Dict[str, List[np.ndarray]]  # each layer's blobs, by the layer's name
MAX_BYTES = 2**31 - 1  # protobuf's limit
_HDF5 = b"\x89HDF"


class Caffemodel(NamedTuple):
    weights: Weights
    definition: Any  # the NetParameter of the net that it was saved from


def read_weights(path: str | os.PathLike[str]) -> Weights:
    return read_caffemodel(path).weights


def read_caffemodel(path: str | os.PathLike[str]) -> Caffemodel:
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise InputError(f"{path}: is larger than the 2 GB that a caffemodel can be")
        with open(path, "rb") as file:
            data = file.read()
        if data.startswith(_HDF5):
            raise InputError(f"{path}: found HDF5 weights, wanted a binary caffemodel; pycaffe's net.save writes one")
        model = pb.NetParameter.FromString(data)
        layers = [*model.layer, *(old.layer if old.HasField("layer") else old for old in model.layers)]
        weights = {layer.name: [array_of(blob) for blob in layer.blobs] for layer in layers if layer.blobs}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError:
        raise
    except (DecodeError, ValueError):
        raise InputError(f"{path}: is cut short, or not a caffemodel") from None
    if not weights:
        raise InputError(f"{path}: holds no weights; wanted a caffemodel")
    for layer in model.layer:
        layer.ClearField("blobs")
    return Caffemodel(weights, model)


def array_of(blob: Any) -> np.ndarray:
    """The values of a BlobProto, which loses its other fields."""
    old = any(blob.HasField(axis) for axis in ("num", "channels", "height", "width"))
    shape = (blob.num, blob.channels, blob.height, blob.width) if old else tuple(blob.shape.dim)
    name, kind = ("double_data", np.dtype("<f8")) if blob.double_data else ("data", np.dtype("<f4"))
    count = len(getattr(blob, name))
    # Written alone, the values end the message as a plain array. Reading them one by one takes seconds.
    for field, _ in blob.ListFields():
        if field.name != name:
            blob.ClearField(field.name)
    blob.DiscardUnknownFields()
    packed = blob.SerializeToString()
    return np.frombuffer(packed, kind, count, len(packed) - count * kind.itemsize).astype(np.float32).reshape(shape)


def fill_blob(blob: Any, array: np.ndarray) -> None:
    """The reverse of `array_of`. Packed floats are written as bytes are, so they can be parsed in at once."""
    blob.shape.SetInParent()
    blob.shape.dim.extend(array.shape)
    as_bytes = BytesValue(value=array.astype("<f4").tobytes()).SerializeToString()
    tag_of_data = blob.DATA_FIELD_NUMBER << 3 | 2  # a field's number, and that its length follows
    blob.MergeFromString(bytes([tag_of_data]) + as_bytes[1:])


def weights_of(net: Any) -> Weights:
    """Views of a `caffe.Net`'s parameters, valid until it next runs."""
    return {name: [blob.data for blob in blobs] for name, blobs in net.params.items()}


def fit(weights: Mapping[str, list[np.ndarray]], net: Any, source: object) -> Weights:
    """Those of `weights` that `net` has a layer for, in that layer's shapes."""
    fitted = {}
    for name, blobs in net.params.items():
        if name in weights:
            wanted, found = [tuple(blob.shape) for blob in blobs], [array.shape for array in weights[name]]
            # Old files pad every shape to four axes.
            if [(1,) * (4 - len(shape)) + shape for shape in wanted] != [(1,) * (4 - len(s)) + s for s in found]:
                raise InputError(f"{source}: layer {name!r} has weights of shape {found}, but the net wants {wanted}")
            fitted[name] = [array.reshape(shape) for array, shape in zip(weights[name], wanted)]
    return fitted


def load_all(weights: Mapping[str, list[np.ndarray]], net: Any, source: object) -> None:
    """Give `net` all its weights. Caffe itself would leave a layer that they lack at random values."""
    fitted, targets = fit(weights, net, source), weights_of(net)
    filled = {array.ctypes.data for name in fitted for array in targets[name]}  # layers may share parameters
    lacking = [name for name, arrays in targets.items() if any(a.ctypes.data not in filled for a in arrays)]
    if lacking:
        raise InputError(f"{source}: has no weights for layer {first_few(list(map(repr, lacking)))}")
    assign(fitted, net)


def assign(fitted: Weights, net: Any) -> None:
    targets = weights_of(net)
    for name, arrays in fitted.items():
        for target, array in zip(targets[name], arrays):
            target[...] = array


def serialize(net: Any, only: Container[str] | None = None, folder: Path | None = None) -> bytes:
    """A `caffe.Net` as a caffemodel, perhaps of `only` some layers. It passes through a temporary file in `folder`."""
    folder = folder or Path(tempfile.gettempdir())
    with tempfile.TemporaryFile(dir=folder) as file:
        check_room_to_save(net, folder)
        net.save(path_of(file))
        model = pb.NetParameter.FromString(file.read())  # Caffe does not notice a write that is cut short
    if len(model.layer) != len(net.layers):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    kept = [layer for layer in model.layer if only is None or layer.name in only]
    return pb.NetParameter(name=model.name, layer=kept).SerializeToString()
