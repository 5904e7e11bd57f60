"""Layers that cut, join, repeat or reshape blobs and leave their values alone."""

from __future__ import annotations

import numpy as np

from caffe_siamese_tools.model.onnx_operators.step import Step
from caffe_siamese_tools.nets.graph import cut_axis


def _cut_axis(step: Step) -> int:
    axis = cut_axis(step.layer)
    assert axis is not None
    return step.axis(axis)


def concat(step: Step) -> str:
    return step.add("Concat", *step.inputs, axis=_cut_axis(step))


def slice_(step: Step) -> list[str]:
    axis, parts = _cut_axis(step), len(step.layer.top)
    if parts == 1:
        return [step.x]
    if not step.layer.slice_param.slice_point:
        return step.add_with_outputs(parts, "Split", step.x, axis=axis)  # into equal parts, of any batch
    step.require(axis != 0, "at a fixed place in the batch")
    sizes = np.array([shape[axis] for shape in step.top_shapes])
    return step.add_with_outputs(parts, "Split", step.x, sizes, axis=axis)


def crop(step: Step) -> str:
    settings = step.layer.crop_param
    axes = np.arange(step.axis(settings.axis), len(step.shape))
    starts = np.broadcast_to(list(settings.offset) or [0], axes.shape)  # one offset may serve every axis
    if axes[0] == 0:  # the size of the batch is known only when the graph runs
        return step.add("Slice", step.x, starts, step.add("Add", step.add("Shape", step.inputs[1]), starts), axes)
    return step.add("Slice", step.x, starts, starts + np.array(step.top_shapes[0])[axes], axes)


def tile(step: Step) -> str:
    settings = step.layer.tile_param
    repeats = np.ones(len(step.shape), np.int64)
    repeats[step.axis(settings.axis)] = settings.tiles
    return step.add("Tile", step.x, repeats)


def flatten(step: Step) -> str:
    settings = step.layer.flatten_param
    kept_before = [0] * step.axis(settings.axis)
    kept_after = step.shape[step.axis(settings.end_axis) + 1 :]
    return step.reshape(step.x, [*kept_before, -1, *kept_after])


def reshape(step: Step) -> str:
    settings = step.layer.reshape_param
    rank = len(step.shape)
    start = settings.axis if settings.axis >= 0 else rank + 1 + settings.axis  # here -1 is past the last axis
    end = rank if settings.num_axes == -1 else start + settings.num_axes
    shape = [0] * start + list(settings.shape.dim) + list(step.shape[end:])
    if end == 0:  # axes are put in front of the batch
        shape[len(settings.shape.dim)] = -1
    step.require(-1 in shape or shape[:1] == [0], "to a fixed batch size")
    return step.reshape(step.x, shape)


def dummy_data(step: Step) -> list[str]:
    """Nets use it for the shape that a Crop cuts to."""
    fillers = step.layer.dummy_data_param.data_filler
    step.require(all(filler.type == "constant" for filler in fillers), "with random values")
    values = [filler.value for filler in fillers] or [0.0]
    if len(values) == 1:
        values *= len(step.top_shapes)
    return [step.constant(np.full(shape, value)) for shape, value in zip(step.top_shapes, values)]
