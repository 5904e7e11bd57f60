"""Caffe's layers as ONNX operators."""

from __future__ import annotations

from functools import reduce
from typing import Any, Callable, Sequence

import numpy as np
from onnx import helper, numpy_helper

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import Layer


class Graph:
    """ONNX nodes in the making. Each value gets a name of its own, as ONNX has nothing in place."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(np.int64 if array.dtype.kind == "i" else np.float32), name)
        )
        return name


class Step:
    """One layer of a net that has run: its inputs in the graph, its weights, and its blobs' shapes."""

    def __init__(self, graph: Graph, layer: Layer, inputs: list[str], net: Any) -> None:
        self.add, self.layer, self.inputs, self.x = graph.add, layer, inputs, inputs[0]
        self.weights = [blob.data for blob in net.params.get(layer.name, ())]
        self.shape, self.top_shape = (net.blobs[names[0]].data.shape for names in (layer.bottom, layer.top))

    def require(self, condition: object, what: str) -> None:
        if not condition:
            raise InputError(f"{self.layer.name!r} ({self.layer.type} {what})")

    def per_channel(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, *[1] * (len(self.shape) - 2))


def _both_axes(settings: Any, name: str, default: int) -> list[int]:
    """A size that Caffe takes as one number, as a list, or as name_h and name_w."""
    stem = name.replace("_size", "")
    if any(getattr(settings, f"{stem}_{axis}", 0) for axis in "hw"):
        return [getattr(settings, f"{stem}_{axis}") for axis in "hw"]
    values = getattr(settings, name)
    values = [values] if isinstance(values, int) else list(values) or [default]
    return values * 2 if len(values) == 1 else values


def _convolution(step: Step) -> str:
    settings = step.layer.convolution_param
    step.require(len(step.shape) == 4 and settings.axis == 1 and len(step.inputs) == 1, "that is not plain 2-D")
    return step.add(
        "Conv",
        step.x,
        *step.weights,
        kernel_shape=step.weights[0].shape[2:],
        group=settings.group,
        strides=_both_axes(settings, "stride", 1),
        pads=_both_axes(settings, "pad", 0) * 2,
        dilations=_both_axes(settings, "dilation", 1),
    )


def _pooling(step: Step) -> str:
    """Caffe rounds the output's size up. Padding the far side does the same, in any runtime."""
    settings = step.layer.pooling_param
    step.require(settings.pool != settings.STOCHASTIC, "that is stochastic")
    kind = "MaxPool" if settings.pool == settings.MAX else "AveragePool"
    if settings.global_pooling:
        return step.add(f"Global{kind}", step.x)
    kernel, stride, pad = (np.array(_both_axes(settings, name, 0)) for name in ("kernel_size", "stride", "pad"))
    beyond = np.maximum((np.array(step.top_shape[2:]) - 1) * stride + kernel - step.shape[2:] - 2 * pad, 0)
    step.require((pad + beyond < kernel).all(), "whose last window lies outside the image")
    x = step.x
    if kind == "AveragePool" and pad.any():  # Caffe counts its own padding in a mean, but not the rounding's
        x, pad = step.add("Pad", x, np.array([0, 0, *pad] * 2)), pad * 0
    pads = np.append(pad, pad + beyond).tolist()
    return step.add(kind, x, kernel_shape=kernel.tolist(), strides=stride.tolist(), pads=pads)


def _inner_product(step: Step) -> str:
    settings = step.layer.inner_product_param
    step.require(settings.axis == 1, "on another axis than 1")
    bias = step.weights[1] if settings.bias_term else np.zeros(settings.num_output)
    return step.add("Gemm", step.add("Flatten", step.x), step.weights[0], bias, transB=int(not settings.transpose))


def _batch_norm(step: Step) -> str:
    sums, squares, (count,) = step.weights
    mean, variance = (total / count if count else 0 * total for total in (sums, squares))
    epsilon = step.layer.batch_norm_param.eps
    return step.add(
        "BatchNormalization", step.x, np.ones_like(mean), np.zeros_like(mean), mean, variance, epsilon=epsilon
    )


def _scale(step: Step) -> str:
    settings = step.layer.scale_param
    step.require(len(step.inputs) == 1 and settings.axis == 1 and settings.num_axes == 1, "that is not per channel")
    x = step.add("Mul", step.x, step.per_channel(step.weights[0]))
    return step.add("Add", x, step.per_channel(step.weights[1])) if settings.bias_term else x


def _relu(step: Step) -> str:
    slope = step.layer.relu_param.negative_slope
    return step.add("LeakyRelu", step.x, alpha=slope) if slope else step.add("Relu", step.x)


def _power(step: Step) -> str:
    settings = step.layer.power_param
    x = step.add("Add", step.add("Mul", step.x, np.array(settings.scale)), np.array(settings.shift))
    return x if settings.power == 1 else step.add("Pow", x, np.array(settings.power))


def _eltwise(step: Step) -> str:
    settings = step.layer.eltwise_param
    inputs: Sequence[str] = step.inputs
    if settings.coeff:
        inputs = [step.add("Mul", x, np.array(factor)) for x, factor in zip(inputs, settings.coeff)]
    operator = {settings.PROD: "Mul", settings.SUM: "Add", settings.MAX: "Max"}[settings.operation]
    return reduce(lambda a, b: step.add(operator, a, b), inputs)


def _concat(step: Step) -> str:
    settings = step.layer.concat_param
    axis = (settings.concat_dim if settings.HasField("concat_dim") else settings.axis) % len(step.shape)
    step.require(axis, "along the batch")
    return step.add("Concat", *step.inputs, axis=axis)


def _lrn(step: Step) -> str:
    settings = step.layer.lrn_param
    step.require(settings.norm_region == settings.ACROSS_CHANNELS, "within a channel")
    return step.add("LRN", step.x, size=settings.local_size, alpha=settings.alpha, beta=settings.beta, bias=settings.k)


def _reshape(step: Step) -> str:
    step.require(step.shape[0] == step.top_shape[0], "across the batch")
    return step.add("Reshape", step.x, np.array([0, *step.top_shape[1:]]))


def _softmax(step: Step) -> str:
    step.require(step.layer.softmax_param.axis % len(step.shape), "along the batch")
    return step.add("Softmax", step.x, axis=step.layer.softmax_param.axis)


OPERATORS: dict[str, Callable[[Step], str]] = {
    "AbsVal": lambda step: step.add("Abs", step.x),
    "BatchNorm": _batch_norm,
    "Concat": _concat,
    "Convolution": _convolution,
    "Dropout": lambda step: step.x,
    "ELU": lambda step: step.add("Elu", step.x, alpha=step.layer.elu_param.alpha),
    "Eltwise": _eltwise,
    "Flatten": _reshape,
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "PReLU": lambda step: step.add("PRelu", step.x, step.per_channel(step.weights[0])),
    "Pooling": _pooling,
    "Power": _power,
    "ReLU": _relu,
    "Reshape": _reshape,
    "Scale": _scale,
    "Sigmoid": lambda step: step.add("Sigmoid", step.x),
    "Softmax": _softmax,
    "Split": lambda step: step.x,
    "TanH": lambda step: step.add("Tanh", step.x),
}
