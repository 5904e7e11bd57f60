"""What a net definition says about the images that it takes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from caffe_siamese.data.preprocessing import MAX_SIDE
from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import Layer, short

_CAFFE_DATA_LAYERS = ("Data", "ImageData", "WindowData")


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


def of_data_layer(source: Layer) -> StatedInput:
    transform, listed = source.transform_param, source.image_data_param
    stated = StatedInput(reads_images=source.type in _CAFFE_DATA_LAYERS or source.HasField("transform_param"))
    if listed.new_height and listed.new_width:
        stated = replace(stated, size=(listed.new_height, listed.new_width))
    if source.data_param.source:
        stated = replace(stated, source=source.data_param.source)
    if transform.crop_size:
        stated = replace(stated, crop=transform.crop_size)
    if source.type == "ImageData":
        stated = replace(stated, channels=3 if listed.is_color else 1)
    elif len(transform.mean_value) == 3:
        stated = replace(stated, channels=3)
    if source.HasField("transform_param"):
        mean = tuple(map(short, transform.mean_value)) or (0.0,)
        stated = replace(stated, mean=mean, mean_file=transform.mean_file or None, scale=short(transform.scale))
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
    return replace(stated, channels=channels, mean=stated.mean and stated.mean[:channels])
