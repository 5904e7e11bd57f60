"""Operators that sum up windows or whole axes."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from caffe_siamese.maths.maps.windows import Windows
from caffe_siamese_tools.importing.onnx_net.operators.arithmetic import affine, combined, raised
from caffe_siamese_tools.importing.onnx_net.operators.geometry import (
    Axis,
    axes_of,
    picked,
    window_settings,
    windows_along,
)
from caffe_siamese_tools.importing.onnx_net.operators.shapes import reshaped
from caffe_siamese_tools.importing.onnx_net.step import Blob, Step
from caffe_siamese_tools.nets.parts import frozen


def max_pool(step: Step) -> Blob:
    step.require(step.output_shape(), "Caffe gives the maxima, but not their indices")
    return _pool(step, "MAX", _axes(step))[0]


def average_pool(step: Step) -> Blob:
    """Caffe always counts its padding in a mean. Where the file counts otherwise, fixed factors mend the edges."""
    axes = _axes(step)
    means, pad = _pool(step, "AVE", axes)
    factors = []
    for axis, own in zip(axes, pad):
        before, after = (axis.before, axis.after) if step.attribute("count_include_pad") else (0, 0)
        factors.append(_counted(axis, own, own) / _counted(axis, before, after))
    if all((along == 1).all() for along in factors):
        return means
    settings = {"axis": 2, "num_axes": 2}
    return step.add("Scale", means, weights=[np.outer(*factors)], param=frozen(1), scale_param=settings)


def _counted(axis: Axis, before: int, after: int) -> np.ndarray:
    """How many places of each window lie in the input with this much padding."""
    return np.minimum(axis.starts + axis.kernel, axis.size + after) - np.maximum(axis.starts, -before)


def _axes(step: Step) -> list[Axis]:
    step.require(set(step.attribute("dilations", [1])) == {1}, "Caffe's pooling has no dilation")
    axes = axes_of(step, step.attribute("kernel_shape"))
    step.require(all(_counted(axis, 0, 0).min() > 0 for axis in axes), "has a window that holds nothing but padding")
    return axes


def _pool(step: Step, method: str, axes: list[Axis]) -> tuple[Blob, Sequence[int]]:
    """The result, and the padding that Caffe was given for it."""
    x, windows, shape = step.maps, windows_along(axes), step.output_shape()
    size = x.shape[2], x.shape[3]
    fits = all(axis.size + 2 * axis.before >= axis.kernel for axis in axes)
    if fits and windows.output_size(size, round_up=True) == shape[2:]:
        return _pooled(step, x, method, windows, shape), windows.pad
    if fits and windows.output_size(size) == shape[2:]:
        return _pooled(step, x, method, windows, shape, round_mode="FLOOR"), windows.pad

    # Neither rounding gives as many windows. So pool every window that touches the input, and pick from those.
    every = Windows(windows.kernel, (1, 1), (windows.kernel[0] - 1, windows.kernel[1] - 1))
    dense = _pooled(step, x, method, every, (*shape[:2], *every.output_size(size)))
    rows, columns = (
        range(pad - axis.before, pad + int(axis.starts[-1]) + 1, axis.stride) for axis, pad in zip(axes, every.pad)
    )
    return picked(step, dense, rows, columns), every.pad


def _pooled(step: Step, x: Blob, method: str, windows: Windows, shape: Sequence[int], **more: str) -> Blob:
    settings = {"pool": method, **window_settings(windows, in_lists=False), **more}
    return step.add("Pooling", x, shape=shape, pooling_param=settings)


def pooled_over(step: Step, x: Blob, axes: Sequence[int], method: str) -> Blob:
    """The "AVE", "MAX" or "SUM" over whole axes, which are left with size 1."""
    first, last = min(axes), max(axes)
    step.require(last - first + 1 == len(axes), "wanted axes that follow each other")
    shape = [1 if axis in axes else side for axis, side in enumerate(x.shape)]
    count = math.prod(x.shape[first : last + 1])
    if method == "SUM":
        return affine(step, pooled_over(step, x, axes, "AVE"), scale=count)
    if len(shape) == 4 and (first, last) == (2, 3):
        return step.add("Pooling", x, shape=shape, pooling_param={"pool": method, "global_pooling": True})
    # Any other axes become the height of a map, and a window is one of its columns.
    batch, outer, inner = shape[0], math.prod(shape[1:first]), math.prod(shape[last + 1 :])
    maps = reshaped(step, x, (batch, outer, count, inner))
    return reshaped(
        step, _pooled(step, maps, method, Windows((count, 1), (1, 1), (0, 0)), (batch, outer, 1, inner)), shape
    )


def reduce(step: Step, x: Blob, method: str) -> Blob:
    given = list(step.constant(1, "axes", [])) or range(len(x.shape))
    return reshaped(step, pooled_over(step, x, [step.axis(axis) for axis in given], method), step.output_shape())


def reduce_l2(step: Step) -> Blob:
    return raised(step, reduce(step, combined(step, "PROD", step.x, step.x), "SUM"), 0.5)
