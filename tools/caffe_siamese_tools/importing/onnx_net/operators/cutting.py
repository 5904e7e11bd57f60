"""Operators that cut, pad or join maps and leave their values alone."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np

from caffe_siamese.maths.maps.windows import Windows
from caffe_siamese_tools.importing.onnx_net.operators.geometry import convolved, padded, picked
from caffe_siamese_tools.importing.onnx_net.operators.shapes import reshaped
from caffe_siamese_tools.importing.onnx_net.step import Blob, Step


def concat(step: Step) -> Blob:
    parts = [step.blob(index) for index in range(len(step.node.input))]
    axis = step.axis(step.attribute("axis"))
    if len(parts) == 1:  # Caffe's would lose its gradient to a Flatten, as a Reshape does
        return parts[0]
    return step.add("Concat", *parts, shape=step.output_shape(), concat_param={"axis": axis})


def pad(step: Step) -> Blob:
    rank = len(step.x.shape)
    pads = np.zeros((2, rank), int)
    pads[:, step.constant(3, default=np.arange(rank))] = np.reshape(step.constant(1, "pads"), (2, -1))
    if not pads.any():
        return step.x
    is_zeros = step.attribute("mode", "constant") == "constant" and not np.any(step.constant(2, "value", 0))
    step.require(is_zeros and not pads[:, :2].any(), "Caffe pads only the height and the width, and only with zeros")
    edges = pads[:, 2:].ravel().tolist()
    result = padded(step, step.maps, edges)
    return replace(result, unpadded=(step.x, edges)) if min(edges) >= 0 else result


def split(step: Step) -> list[Blob]:
    x, axis = step.x, step.axis(step.attribute("axis", 0))
    count = len(step.node.output)
    sizes = [int(size) for size in step.constant(1, "split", [])] or [-(-x.shape[axis] // count)] * count
    ends = np.minimum(np.cumsum(sizes), x.shape[axis]).tolist()
    shapes = [step.output_shape(index) for index in range(count)]
    if count == 1 or not all(shapes):
        # A top that nothing reads would be an output of the net, which Caffe prints in full as it trains.
        return [_part(step, {axis: range(start, end)}) for start, end in zip([0, *ends], ends)]
    step.add("Slice", x, slice_param={"axis": axis, "slice_point": ends[:-1]})
    parts = [Blob(step.unused(f"part{index}"), shape) for index, shape in enumerate(shapes)]
    step.draft.layers[-1].top[:] = [part.name for part in parts]
    return parts


def slice_(step: Step) -> Blob:
    starts, ends = step.constant(1, "starts"), step.constant(2, "ends")
    axes, strides = step.constant(3, "axes", range(len(starts))), step.constant(4, default=[1] * len(starts))
    kept = {}
    for axis, start, end, stride in zip(axes, starts, ends, strides):
        whole = range(step.x.shape[axis])
        part = whole[int(start) : int(end) : int(stride)]
        if part != whole:
            kept[step.axis(axis)] = part
    return _part(step, kept) if kept else step.x


def gather(step: Step) -> Blob:
    indices, axis = step.constant(1), step.axis(step.attribute("axis", 0))
    if indices.size == step.x.shape[axis] == 1:  # as in pooled[..., 0, 0]
        return reshaped(step, step.x, step.output_shape())
    step.require(axis == 1 and indices.ndim <= 1, "wanted a choice of channels")
    return reshaped(step, _channels(step, step.maps, indices.ravel().tolist()), step.output_shape())


def _part(step: Step, kept: dict[int, range]) -> Blob:
    """`kept` has the places to keep along some axes."""
    x = step.maps
    channels, rows, columns = (kept.get(axis, range(x.shape[axis])) for axis in (1, 2, 3))
    step.require(channels and rows and columns, "leaves nothing of its input")
    step.require(rows.step > 0 and columns.step > 0, "Caffe has no layer that mirrors")
    return picked(step, _channels(step, x, channels), rows, columns)


def _channels(step: Step, x: Blob, channels: Sequence[int]) -> Blob:
    """Some channels in any order, by a fixed convolution of 1 x 1."""
    if list(channels) == list(range(x.shape[1])):
        return x
    filters = np.zeros((len(channels), x.shape[1], 1, 1), np.float32)
    filters[np.arange(len(channels)), list(channels)] = 1
    return convolved(step, x, [filters], Windows((1, 1), (1, 1), (0, 0)), x.shape[2:], is_fixed=True)
