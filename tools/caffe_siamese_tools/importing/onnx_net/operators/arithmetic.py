"""Sums, products and powers, with ONNX's broadcasting."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from caffe_siamese_tools.importing.onnx_net.operators.shapes import reshaped, tiled
from caffe_siamese_tools.importing.onnx_net.step import Blob, Step
from caffe_siamese_tools.nets.parts import frozen

_TINY = 1e-30


def add(step: Step) -> Blob:
    return _of_all_inputs(step, "SUM")


def multiply(step: Step) -> Blob:
    return _of_all_inputs(step, "PROD")


def subtract(step: Step) -> Blob:
    second = step.operand(1)
    negated = affine(step, second, scale=-1) if isinstance(second, Blob) else -second
    return combined(step, "SUM", step.operand(0), negated)


def divide(step: Step) -> Blob:
    second = step.operand(1)
    if isinstance(second, Blob):
        return combined(step, "PROD", step.operand(0), raised(step, second.unexpanded or second, -1))
    step.require(np.all(second), "divides by zero")
    return combined(step, "PROD", step.operand(0), 1 / second)


def power(step: Step) -> Blob:
    exponents = np.unique(step.constant(1))
    step.require(len(exponents) == 1, "wanted one exponent for all values")
    return raised(step, step.x, float(exponents[0]))


def affine(step: Step, x: Blob, scale: float = 1, shift: float = 0) -> Blob:
    return step.add("Power", x, power_param={"scale": scale, "shift": shift})


def raised(step: Step, x: Blob, exponent: float, shift: float = 0) -> Blob:
    """(x + shift) ** exponent. For the gradient Caffe divides by the base, so that is kept from being exactly 0."""
    return step.add("Power", x, power_param={"power": exponent, "shift": shift or _TINY})


def _of_all_inputs(step: Step, operation: str) -> Blob:
    operands = [step.operand(index) for index in range(len(step.node.input))]
    operands.sort(key=lambda operand: not isinstance(operand, Blob))  # so that every partial result is a blob
    result = reduce(partial(combined, step, operation), operands)
    assert isinstance(result, Blob)
    return result


def combined(step: Step, operation: str, first: Blob | np.ndarray, second: Blob | np.ndarray) -> Blob:
    """The "SUM" or the "PROD" of two operands, of which at least one is a blob."""
    if isinstance(first, Blob) and isinstance(second, Blob):
        return _of_two_blobs(step, operation, first, second)
    blob, constant = (first, second) if isinstance(first, Blob) else (second, first)
    assert isinstance(blob, Blob) and not isinstance(constant, Blob)
    return _with_constant(step, operation, blob, constant)


def _of_two_blobs(step: Step, operation: str, first: Blob, second: Blob) -> Blob:
    step.require(len(first.shape) == len(second.shape), f"broadcasts {first.shape} and {second.shape} across the batch")
    shape = tuple(map(max, first.shape, second.shape))
    for whole, part in (first, second), (second, first):
        # Scale and Bias broadcast over the last axes, as squeeze-and-excitation does.
        part = part.unexpanded or part
        axes = next((axis for axis in range(len(shape)) if part.shape[axis] != shape[axis]), len(shape))
        if whole.shape == shape and set(part.shape[axes:]) == {1}:
            part = reshaped(step, part, shape[:axes])
            if operation == "PROD":
                return step.add("Scale", whole, part, scale_param={"axis": 0})
            return step.add("Bias", whole, part, bias_param={"axis": 0})
    operands = tiled(step, first, shape), tiled(step, second, shape)
    return step.add("Eltwise", *operands, eltwise_param={"operation": operation})


def for_one_image(step: Step, constant: np.ndarray, x: Blob) -> np.ndarray:
    """A constant that is broadcast to `x`, in the smallest form that Caffe has: one number, one a channel, or all."""
    fits = constant.ndim <= len(x.shape) and all(n in (1, m) for n, m in zip(constant.shape[::-1], x.shape[::-1]))
    step.require(fits, f"found a constant of shape {constant.shape}, too large for an input of {x.shape}")
    if constant.size == 1:
        return constant.reshape(())
    constant = constant.reshape((1,) * (len(x.shape) - constant.ndim) + constant.shape)
    step.require((constant == constant[:1]).all(), "has a constant for each image of the batch")
    return constant[0].ravel() if constant[0].size == constant.shape[1] else np.broadcast_to(constant[0], x.shape[1:])


def _with_constant(step: Step, operation: str, x: Blob, constant: np.ndarray) -> Blob:
    values = for_one_image(step, constant, x)
    if values.ndim == 0:
        return affine(step, x, scale=float(values)) if operation == "PROD" else affine(step, x, shift=float(values))
    # Before any weights, this prepares the pixels and must stay as it is. After them, it was learnt.
    is_learnt = any(layer.type in ("Convolution", "InnerProduct") and not layer.param for layer in step.draft.layers)
    if operation == "PROD":
        settings = {"num_axes": values.ndim}
        return step.add("Scale", x, weights=[values], param=frozen(0 if is_learnt else 1), scale_param=settings)
    # Unlike Bias, Scale has a fast stand-in. Its factors stay 1.
    weights, settings = [np.ones_like(values), values], {"num_axes": values.ndim, "bias_term": True}
    return step.add("Scale", x, weights=weights, param=frozen(1 if is_learnt else 2), scale_param=settings)
