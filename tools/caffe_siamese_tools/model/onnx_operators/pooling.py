"""Layers that sum up windows or whole axes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from caffe_siamese.maths.maps.windows import windows_of
from caffe_siamese_tools.model.onnx_operators.step import Step

_LOWEST = np.finfo(np.float32).min  # Caffe's maximum of an empty window


@dataclass(frozen=True)
class _Windows:
    """Caffe's pooling windows along one axis of the image."""

    size: int  # of the image
    kernel: int
    stride: int
    pad: int
    count: int

    @property
    def inside(self) -> int:
        """How many touch the image. Caffe rounds their count up, so a stride over the kernel can leave one outside."""
        return min(self.count, math.ceil((self.size + self.pad) / self.stride))

    @property
    def overhang(self) -> int:
        """How far the last of those reaches past the image."""
        return max(0, (self.inside - 1) * self.stride + self.kernel - self.pad - self.size)

    @property
    def last_has_no_area(self) -> bool:
        return (self.count - 1) * self.stride == self.size + 2 * self.pad


def pooling(step: Step) -> str:
    settings = step.layer.pooling_param
    if settings.global_pooling:
        return _pool(step, settings, _pyramid_level(step.shape[2:], bins=1))
    kernel, stride, pad = windows_of(settings)
    axes = [_Windows(*numbers) for numbers in zip(step.shape[2:], kernel, stride, pad, step.top_shapes[0][2:])]
    return _pool(step, settings, axes)


def spatial_pyramid(step: Step) -> str:
    settings = step.layer.spp_param
    levels = [_pyramid_level(step.shape[2:], bins=2**level) for level in range(settings.pyramid_height)]
    pooled = [_pool(step, settings, axes) for axes in levels]
    if len(pooled) == 1:  # a single level is not flattened
        return pooled[0]
    return step.add("Concat", *[step.add("Flatten", level) for level in pooled], axis=1)


def _pyramid_level(image: tuple[int, ...], bins: int) -> list[_Windows]:
    axes = []
    for size in image:
        kernel = math.ceil(size / bins)
        pad = (kernel * bins - size + 1) // 2
        count = math.ceil((size + pad) / kernel)  # every window that touches the image
        axes.append(_Windows(size, kernel, kernel, pad, count))
    return axes


def _pool(step: Step, settings: Any, axes: list[_Windows]) -> str:
    if settings.pool == settings.MAX:
        pooled, empty_value = _maximum(step, axes), _LOWEST
    elif settings.pool == settings.AVE:
        divides_by_zero = any(axis.last_has_no_area for axis in axes)
        step.require(not divides_by_zero, "whose last window averages nothing, for which Caffe gives NaN")
        pooled, empty_value = _mean(step, step.x, axes), np.float32(0)
    else:
        pooled, empty_value = _stochastic(step, axes), np.float32(0)
    # ONNX has no windows outside the image, so their values are appended.
    outside = [axis.count - axis.inside for axis in axes]
    if any(outside):
        return step.add("Pad", pooled, np.array([0, 0, 0, 0, 0, 0, *outside]), np.array(empty_value))
    return pooled


def _is_global(axes: list[_Windows]) -> bool:
    return all(axis.kernel == axis.size and axis.pad == 0 for axis in axes)


def _geometry(axes: list[_Windows]) -> dict[str, list[int]]:
    return {"kernel_shape": [axis.kernel for axis in axes], "strides": [axis.stride for axis in axes]}


def _maximum(step: Step, axes: list[_Windows]) -> str:
    if _is_global(axes):
        return step.add("GlobalMaxPool", step.x)
    # Padding the far side rounds up in any runtime, whereas they disagree on ceil_mode.
    pads = [axis.pad for axis in axes] + [axis.overhang for axis in axes]
    return step.add("MaxPool", step.x, pads=pads, **_geometry(axes))


def _mean(step: Step, x: str, axes: list[_Windows]) -> str:
    """Caffe counts its own padding in a mean, but not what rounding up adds."""
    if _is_global(axes):
        return step.add("GlobalAveragePool", x)
    pad = [axis.pad for axis in axes]
    if any(pad):
        x = step.add("Pad", x, np.array([0, 0, *pad, 0, 0, *pad]))
    rounding = [max(0, axis.overhang - axis.pad) for axis in axes]
    return step.add("AveragePool", x, pads=[0, 0, *rounding], **_geometry(axes))


def _stochastic(step: Step, axes: list[_Windows]) -> str:
    """In TEST each value is weighted by itself: the sum of squares over the sum, or 0 unless that is positive."""
    mean = _mean(step, step.x, axes)
    mean_square = _mean(step, step.add("Mul", step.x, step.x), axes)
    zero = np.array(0.0)
    return step.add("Where", step.add("Greater", mean, zero), step.add("Div", mean_square, mean), zero)


def reduction(step: Step) -> str:
    settings = step.layer.reduction_param
    axis = step.axis(settings.axis)
    step.require(axis != 0, "across the batch")
    x = step.x
    if settings.operation == settings.ASUM:
        x = step.add("Abs", x)
    elif settings.operation == settings.SUMSQ:
        x = step.add("Mul", x, x)
    axes = list(range(axis, len(step.shape)))
    if settings.operation == settings.MEAN:
        reduced = step.add("ReduceMean", x, axes=axes, keepdims=0)
    else:
        reduced = step.add("ReduceSum", x, np.array(axes), keepdims=0)
    return step.affine(reduced, settings.coeff)


def arg_max(step: Step) -> str:
    settings = step.layer.argmax_param
    if settings.HasField("axis"):
        axis = step.axis(settings.axis)
        step.require(axis != 0, "along the batch")
        values, indices = _top_k(step, step.x, axis, step.shape[axis])
        return values if settings.out_max_val else indices
    values, indices = _top_k(step, step.add("Flatten", step.x), 1, math.prod(step.shape[1:]))
    rows = step.add("Concat", indices, values, axis=1) if settings.out_max_val else indices
    return step.reshape(rows, [-1, *step.top_shapes[0][1:]])


def _top_k(step: Step, x: str, axis: int, length: int) -> tuple[str, str]:
    """Of equal values Caffe prefers the last and ONNX the first, so the axis is searched backwards."""
    backwards = step.add("Gather", x, np.arange(length)[::-1], axis=axis)
    count = np.array([step.layer.argmax_param.top_k])
    values, places = step.add_with_outputs(2, "TopK", backwards, count, axis=axis)
    return values, step.affine(step.add("Cast", places, to=TensorProto.FLOAT), -1, length - 1)
