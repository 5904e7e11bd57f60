"""Operators that give the same values another shape."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Sequence

from onnx import TensorProto

from caffe_siamese_tools.importing.onnx_net.step import Blob, Step


def reshaped(step: Step, x: Blob, shape: Sequence[int]) -> Blob:
    """Never by two layers in a row, since in Caffe a Reshape gets no gradient from a Flatten that follows it."""
    shape = tuple(shape)
    step.require(shape[:1] == x.shape[:1], f"turns shape {x.shape} into {shape}, wanted the batch left as it is")
    if shape == x.shape:
        return x
    x = x.unshaped or x
    if shape == x.shape:
        return x
    if len(shape) == 2:
        result = step.add("Flatten", x, shape=shape)
    else:
        result = step.add("Reshape", x, shape=shape, reshape_param={"shape": {"dim": [0, *shape[1:]]}})  # 0: any batch
    return replace(result, unshaped=x)


def reshape(step: Step) -> Blob:
    """However the file works out the new shape, ONNX Runtime has told us the result."""
    return reshaped(step, step.x, step.output_shape())


def transpose(step: Step) -> Blob:
    shape = step.x.shape
    order = step.attribute("perm", range(len(shape))[::-1])
    long_axes = [axis for axis in order if shape[axis] > 1]
    step.require(order[0] == 0 and long_axes == sorted(long_axes), "Caffe has no layer that reorders axes")
    return reshape(step)


def tiled(step: Step, x: Blob, shape: Sequence[int]) -> Blob:
    """`x` repeated along its axes of size 1, until it has `shape`."""
    step.require(
        len(shape) == len(x.shape) and shape[0] == x.shape[0],
        f"broadcasts shape {x.shape} to {tuple(shape)}, wanted the batch left as it is",
    )
    for axis in reversed(range(1, len(shape))):
        if x.shape[axis] != shape[axis]:
            grown = (*x.shape[:axis], *shape[axis:])
            x = step.add("Tile", x, shape=grown, tile_param={"axis": axis, "tiles": shape[axis]})
    return x


def expand(step: Step) -> Blob:
    if math.prod(step.x.shape) == math.prod(step.output_shape()):
        return reshape(step)
    return replace(tiled(step, step.x, step.output_shape()), unexpanded=step.x)


def cast(step: Step) -> Blob:
    step.require(step.attribute("to") == TensorProto.FLOAT, "Caffe computes in floating point only")
    return step.x
