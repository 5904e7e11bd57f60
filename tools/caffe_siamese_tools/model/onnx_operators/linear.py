"""Convolutions and matrix products."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from caffe_siamese.maths.maps.windows import per_axis
from caffe_siamese_tools.model.onnx_operators.step import Step


def convolution(step: Step) -> list[str]:
    group = step.layer.convolution_param.group
    return [_convolve(step, "Conv", x, step.weights, group) for x in step.inputs]


def deconvolution(step: Step) -> list[str]:
    group = step.layer.convolution_param.group
    return [_convolve(step, "ConvTranspose", x, step.weights, group) for x in step.inputs]


def im2col(step: Step) -> str:
    """A depthwise convolution in which each filter picks one position of the window."""
    settings = step.layer.convolution_param
    channels, *image = step.shape[step.axis(settings.axis) :]
    kernel = per_axis(settings, "kernel_size", 0, len(image))
    pickers = np.eye(math.prod(kernel)).reshape(-1, 1, *kernel)
    return _convolve(step, "Conv", step.x, [np.concatenate([pickers] * channels)], group=channels)


def _convolve(step: Step, operator: str, x: str, weights: list[np.ndarray], group: int) -> str:
    settings = step.layer.convolution_param
    channel_axis = step.axis(settings.axis)
    step.require(channel_axis != 0, "that takes the batch for its channels")
    filters, *bias = weights
    channels, *image = step.shape[channel_axis:]

    # ONNX wants one axis before the channels and at least one after them. Caffe takes any number of either.
    must_reshape = channel_axis != 1 or not image
    if not image:
        image, filters = [1, 1], filters[:, :, None, None]
    if must_reshape:
        x = step.reshape(x, [-1, channels, *image])
    pad = per_axis(settings, "pad", 0, len(image))
    y = step.add(
        operator,
        x,
        filters,
        *bias,
        kernel_shape=filters.shape[2:],
        group=group,
        strides=per_axis(settings, "stride", 1, len(image)),
        pads=pad + pad,
        dilations=per_axis(settings, "dilation", 1, len(image)),
    )
    if must_reshape:
        return step.reshape(y, [-1, *step.top_shapes[0][1:]])
    return y


def inner_product(step: Step) -> str:
    settings = step.layer.inner_product_param
    axis = step.axis(settings.axis)
    step.require(axis != 0, "across the batch")
    matrix = step.weights[0].T if settings.transpose else step.weights[0]
    bias = step.weights[1] if settings.bias_term else np.zeros(settings.num_output)
    y = step.add("Gemm", step.add("Flatten", step.x, axis=axis), matrix, bias, transB=1)
    if axis == 1:
        return y
    return step.reshape(y, [-1, *step.top_shapes[0][1:]])


def embed(step: Step) -> str:
    rows = step.add("Gather", step.weights[0], step.add("Cast", step.x, to=TensorProto.INT64))
    if step.layer.embed_param.bias_term:
        return step.add("Add", rows, step.weights[1])
    return rows
