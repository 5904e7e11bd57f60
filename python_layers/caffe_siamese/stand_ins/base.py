"""What the stand-ins share: the native layer's settings, and its parameters."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from typing import ClassVar

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import text_format

from caffe_siamese.errors import InputError
from caffe_siamese.layers.base import Blob, Blobs, Layer, shape_of
from caffe_siamese.maths.maps.windows import Pair, Windows
from caffe_siamese.options import TEXT, integer, option, several
from caffe_siamese.system import path_of


@dataclass(frozen=True)
class StandInOptions:
    native: str = option(TEXT, "")  # the name, type and settings of the layer that it stands in for, as prototxt
    frozen: tuple[int, ...] = option(several(integer(0)), ())  # the parameters that have lr_mult 0


class StandIn(Layer):
    Options: ClassVar[type] = StandInOptions
    bottoms: ClassVar[tuple[str, ...]] = ("maps",)
    tops: ClassVar[tuple[str, ...]] = ("maps",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        try:
            self.native = text_format.Parse(self.options.native, caffe_pb2.LayerParameter())
        except text_format.ParseError as error:
            raise InputError(f"option 'native' cannot be parsed: {error}") from None
        self.parameters: list[Blob] = []

    def title(self) -> str:
        return f"layer {self.native.name!r}" if hasattr(self, "native") and self.native.name else super().title()

    def add_native_parameters(self, channels: int, size: Pair = (1, 1)) -> None:
        """Have the native layer make its parameters, and copy them. So even the random ones are those it would have."""
        net = caffe_pb2.NetParameter()
        net.layer.add(type="Input", top=["x"], input_param={"shape": [{"dim": [1, channels, *size]}]})
        net.layer.add(bottom=["x"], top=["y"]).MergeFrom(self.native)
        with tempfile.TemporaryFile() as file:
            file.write(text_format.MessageToString(net).encode())
            file.flush()
            built = caffe.Net(path_of(file), caffe.TEST)
        for index, blob in enumerate(built.layers[1].blobs):
            self.blobs.add_blob(*shape_of(blob))
            self.parameters.append(self.blobs[index])
            self.parameters[index].data[...] = blob.data

    def diff_of(self, index: int) -> np.ndarray | None:
        """The gradient of a parameter, to be added to; None if the layer has no such parameter, or it is frozen."""
        is_learnt = index < len(self.parameters) and index not in self.options.frozen
        return self.parameters[index].diff if is_learnt else None


def maps_shape(blob: Blob, channels: int | None = None) -> tuple[int, ...]:
    """The kernels check no bounds, so every layer checks its bottom with this."""
    shape = shape_of(blob)
    if len(shape) != 4 or 0 in shape or channels not in (None, shape[3]):
        raise InputError(f"found a bottom of shape {shape}, wanted N x height x width x {channels or 'channels'}")
    return shape


def output_size(windows: Windows, shape: tuple[int, ...], round_up: bool = False) -> Pair:
    size = windows.output_size((shape[1], shape[2]), round_up)
    if min(size) < 1:
        raise InputError(f"found a map of {shape[1]} x {shape[2]}, too small for a kernel of {windows.kernel}")
    return size
