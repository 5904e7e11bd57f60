"""Layers that work on each value by itself."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from caffe_siamese_tools.model.onnx_operators.step import Step


def relu(step: Step) -> str:
    slope = step.layer.relu_param.negative_slope
    if slope:
        return step.add("LeakyRelu", step.x, alpha=slope)
    return step.add("Relu", step.x)


def prelu(step: Step) -> str:
    slopes = step.weights[0].reshape(-1)
    return step.add("PRelu", step.x, _aligned(step, slopes, axis=1))


def swish(step: Step) -> str:
    gate = step.add("Sigmoid", step.affine(step.x, step.layer.swish_param.beta))
    return step.add("Mul", step.x, gate)


def clip(step: Step) -> str:
    settings = step.layer.clip_param
    return step.add("Clip", step.x, np.array(settings.min), np.array(settings.max))


def threshold(step: Step) -> str:
    above = step.add("Greater", step.x, np.array(step.layer.threshold_param.threshold))
    return step.add("Cast", above, to=TensorProto.FLOAT)


def power(step: Step) -> str:
    settings = step.layer.power_param
    x = step.affine(step.x, settings.scale, settings.shift)
    if settings.power == 1:
        return x
    return step.add("Pow", x, np.array(settings.power))


def exp(step: Step) -> str:
    settings = step.layer.exp_param
    log_base = _log_of_base(settings.base)
    return step.add("Exp", step.affine(step.x, settings.scale * log_base, settings.shift * log_base))


def log(step: Step) -> str:
    settings = step.layer.log_param
    natural = step.add("Log", step.affine(step.x, settings.scale, settings.shift))
    return step.affine(natural, 1 / _log_of_base(settings.base))


def _log_of_base(base: float) -> float:
    return 1.0 if base == -1 else math.log(base)  # -1 is Caffe's way to say e


def eltwise(step: Step) -> str:
    settings = step.layer.eltwise_param
    operator = {settings.PROD: "Mul", settings.SUM: "Add", settings.MAX: "Max"}[settings.operation]
    terms = step.inputs
    if settings.coeff and settings.operation == settings.SUM:  # MAX accepts coefficients, and ignores them
        terms = [step.affine(x, factor) for x, factor in zip(terms, settings.coeff)]
    result = terms[0]
    for term in terms[1:]:
        result = step.add(operator, result, term)
    return result


def scale(step: Step) -> str:
    settings = step.layer.scale_param
    x = step.add("Mul", step.x, _operand(step, settings.axis))
    if settings.bias_term:
        return step.add("Add", x, _learnt(step, step.weights[-1], settings.axis))
    return x


def bias(step: Step) -> str:
    return step.add("Add", step.x, _operand(step, step.layer.bias_param.axis))


def _operand(step: Step, axis: int) -> str | np.ndarray:
    """What Scale multiplies by, or Bias adds: the second bottom if there is one, else the first weights."""
    if len(step.inputs) == 1:
        return _learnt(step, step.weights[0], axis)
    rank = len(step.bottom_shapes[1])
    missing = len(step.shape) - step.axis(axis) - rank
    if rank == 0 or missing == 0:
        return step.inputs[1]
    return step.reshape(step.inputs[1], [0] * rank + [1] * missing)  # lined up as in _aligned


def _learnt(step: Step, weights: np.ndarray, axis: int) -> np.ndarray:
    if weights.ndim == 0:
        return weights
    step.require(step.axis(axis) != 0, "with weights for each image of the batch")
    return _aligned(step, weights, step.axis(axis))


def _aligned(step: Step, weights: np.ndarray, axis: int) -> np.ndarray:
    """Caffe lines weights up from `axis` on. ONNX lines them up at the end, so they get trailing axes of size 1."""
    missing = len(step.shape) - axis - weights.ndim
    return weights.reshape(weights.shape + (1,) * missing)
