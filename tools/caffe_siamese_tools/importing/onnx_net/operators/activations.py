"""Rectifiers and their kin."""

from __future__ import annotations

import numpy as np

from caffe_siamese_tools.importing.onnx_net.operators.arithmetic import affine, combined, for_one_image
from caffe_siamese_tools.importing.onnx_net.step import Blob, Step

_NO_LIMIT = 1e38  # near the largest float32


def prelu(step: Step) -> Blob:
    slopes = for_one_image(step, step.constant(1), step.x)
    step.require(slopes.ndim <= 1, "wanted one slope, or one for each channel")
    if slopes.ndim == 0:
        return step.add("PReLU", step.x, weights=[slopes], prelu_param={"channel_shared": True})
    return step.add("PReLU", step.x, weights=[slopes])


def _clipped(step: Step, x: Blob, low: float, high: float) -> Blob:
    if low == 0 and high >= _NO_LIMIT:
        return step.add("ReLU", x)
    return step.add("Clip", x, clip_param={"min": max(low, -_NO_LIMIT), "max": min(high, _NO_LIMIT)})


def clip(step: Step) -> Blob:
    low, high = step.constant(1, "min", -_NO_LIMIT), step.constant(2, "max", _NO_LIMIT)
    return _clipped(step, step.x, np.asarray(low).item(), np.asarray(high).item())


def _blob_and_limit(step: Step) -> tuple[Blob, float]:
    operands = [step.operand(index) for index in range(len(step.node.input))]
    blobs = [operand for operand in operands if isinstance(operand, Blob)]
    limits = [operand.item() for operand in operands if not isinstance(operand, Blob) and operand.size == 1]
    step.require(len(operands) == 2 and len(limits) == 1, "wanted one input and one number")
    return blobs[0], limits[0]


def maximum(step: Step) -> Blob:
    operands = [step.operand(index) for index in range(len(step.node.input))]
    blobs = [operand for operand in operands if isinstance(operand, Blob) and operand.shape == step.output_shape()]
    if len(blobs) == len(operands) > 1:  # as in LightCNN's max-feature-map
        return step.add("Eltwise", *blobs, eltwise_param={"operation": "MAX"})
    x, limit = _blob_and_limit(step)
    return _clipped(step, x, limit, _NO_LIMIT)


def minimum(step: Step) -> Blob:
    x, limit = _blob_and_limit(step)
    return _clipped(step, x, -_NO_LIMIT, limit)


def hard_sigmoid(step: Step) -> Blob:
    return _clipped(step, affine(step, step.x, step.attribute("alpha", 0.2), step.attribute("beta", 0.5)), 0, 1)


def hard_swish(step: Step) -> Blob:
    return combined(step, "PROD", step.x, _clipped(step, affine(step, step.x, 1 / 6, 0.5), 0, 1))
