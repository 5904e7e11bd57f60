"""What a net definition says about the images that it takes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from google.protobuf import text_format

from caffe_siamese.data.preprocessing import MAX_SIDE
from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets.parts import Layer, short

_CAFFE_DATA_LAYERS = ("Data", "ImageData", "WindowData")
_SIZE_FIELDS = (
    ("new_height", "new_width"),
    ("resize_height", "resize_width"),
    ("image_height", "image_width"),
    ("img_height", "img_width"),
    ("height", "width"),
)
_CROP_FIELDS = (("crop_height", "crop_width"), ("crop_h", "crop_w"))
_TRUE = ("true", "True", "t", "1")  # protobuf's spellings


@dataclass(frozen=True)
class StatedInput:
    """None stands for what the net does not say."""

    channels: int | None = None
    size: tuple[int, int] | None = None  # before the crop
    crop: int | None = None
    mean: tuple[float, ...] | None = None
    mean_file: str | None = None  # as written in the net
    scale: float | None = None
    source: str | None = None  # the database of a Data layer
    reads_images: bool = False  # a data layer does, in Caffe's way: linear resizing, and raw pixels unless it says more


def of_data_layer(file: NetFile, source: Layer, notes: list[str]) -> StatedInput:
    stated = _of_stock_fields(source)
    if file.has_unknown_type(source) or source.type == "ImageData":
        stated = _with_fork_fields(stated, _ForkFields(file, source), notes)
    if stated.channels is None and len(stated.mean or ()) == 3:
        stated = replace(stated, channels=3)
    return stated


def _of_stock_fields(source: Layer) -> StatedInput:
    stated = StatedInput(source=source.data_param.source or None, reads_images=source.type in _CAFFE_DATA_LAYERS)
    if source.type == "ImageData" or (source.type != "Data" and source.HasField("image_data_param")):
        listed = source.image_data_param
        stated = replace(stated, channels=3 if listed.is_color else 1, reads_images=True)
        if listed.new_height and listed.new_width:
            stated = replace(stated, size=(listed.new_height, listed.new_width))
    if source.HasField("transform_param"):
        transform = source.transform_param
        stated = replace(
            stated,
            crop=transform.crop_size or None,
            mean=tuple(map(short, transform.mean_value)) or (0.0,),
            mean_file=transform.mean_file or None,
            scale=short(transform.scale),
            reads_images=True,
        )
    return stated


class _ForkFields:
    """The fields of a data layer that stock Caffe does not know. Forks mostly keep ImageData's names for them."""

    def __init__(self, file: NetFile, source: Layer) -> None:
        self.where = file.where(source)
        self.transform = source.transform_param
        self._values: dict[str, list[str]] = {}
        for blocks, name, value in file.unknown_settings(source):
            if blocks[-1:] == ("resize_param",):
                self._values.setdefault(f"resize_{name}", []).append(value)
            elif len(blocks) == 1:  # deeper blocks are about augmentation, and use the same words for other things
                self._values.setdefault(name, []).append(value)

    def text(self, name: str) -> str | None:
        return self._values[name][0] if name in self._values else None

    def numbers(self, name: str) -> tuple[float, ...]:
        try:
            numbers = tuple(text_format.ParseFloat(value) for value in self._values.get(name, ()))
            if all(map(math.isfinite, numbers)):
                return numbers
        except ValueError:
            pass
        raise InputError(f"{self.where}: found {name} {first_few(self._values[name])}, wanted a number")

    def count(self, name: str) -> int | None:
        """None also for 0, which is how these layers say "as in the file"."""
        numbers = self.numbers(name)
        if not numbers or numbers[0] == 0:
            return None
        if not (numbers[0].is_integer() and 0 < numbers[0] <= MAX_SIDE):
            raise InputError(f"{self.where}: found {name} {numbers[0]:g}, wanted a whole number from 1 to {MAX_SIDE}")
        return int(numbers[0])

    def size(self, spellings: tuple[tuple[str, str], ...]) -> tuple[int, int] | None:
        for height_name, width_name in spellings:
            height, width = self.count(height_name), self.count(width_name)
            if height and width:
                return height, width
        return None


def _with_fork_fields(stated: StatedInput, fork: _ForkFields, notes: list[str]) -> StatedInput:
    """Caffe's own fields come first, where a layer has both."""
    if size := stated.size or fork.size(_SIZE_FIELDS):
        stated = replace(stated, size=size, reads_images=True)

    if crop := stated.crop or fork.count("crop_size"):
        stated = replace(stated, crop=crop)
    elif window := fork.size(_CROP_FIELDS):
        height, width = window
        if height == width:
            stated = replace(stated, crop=height)
        elif window != stated.size:
            notes.append(f"{fork.where}: only square crops are made, so images are resized to its {height} x {width}")
            stated = replace(stated, size=window)

    if is_color := fork.text("is_color"):
        stated = replace(stated, channels=3 if is_color in _TRUE else 1)
    elif channels := fork.count("channels"):
        stated = replace(stated, channels=channels)
    elif stated.channels is None and fork.count("new_height"):
        stated = replace(stated, channels=3)  # a copy of ImageData, whose is_color is true unless it says otherwise

    if not fork.transform.mean_value and not fork.transform.mean_file:
        stated = replace(stated, mean=fork.numbers("mean_value") or stated.mean, mean_file=fork.text("mean_file"))
    if not fork.transform.HasField("scale") and len(fork.numbers("scale")) == 1:
        stated = replace(stated, scale=fork.numbers("scale")[0])
    if stated.mean or stated.mean_file or stated.scale is not None:
        # As in a transform_param, whatever part of the arithmetic is left out changes nothing.
        scale = 1.0 if stated.scale is None else stated.scale
        stated = replace(stated, mean=stated.mean or (0.0,), scale=scale, reads_images=True)
    return stated


def with_shape(stated: StatedInput, shape: tuple[int, ...], path: str) -> StatedInput:
    """Add the shape that the net declares for its input blob."""
    if len(shape) != 4 or not 0 < min(shape[2:]) <= max(shape[2:]) <= MAX_SIDE:
        raise InputError(f"{path}: found an input of shape {shape}, wanted N x channels x height x width")
    return replace(stated, channels=shape[1], size=(shape[2], shape[3]))


def of_one_image(stated: StatedInput, parting: Layer) -> StatedInput:
    """For a net whose input stacks a pair as channels, which the Slice layer `parting` separates."""
    points = parting.slice_param.slice_point
    channels = points[0] if points else (stated.channels or 0) // len(parting.top)
    if not channels:
        return stated
    mean = stated.mean[:channels] if stated.mean else None
    return replace(stated, channels=channels, mean=mean)
