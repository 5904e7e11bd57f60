"""Operators that normalise values by their neighbours or by stored statistics."""

from __future__ import annotations

import math

import numpy as np

from caffe_siamese_tools.importing.onnx_net.operators.arithmetic import affine, combined, raised
from caffe_siamese_tools.importing.onnx_net.operators.pooling import pooled_over
from caffe_siamese_tools.importing.onnx_net.step import Blob, Step


def _scaled_and_shifted(step: Step, x: Blob) -> Blob:
    return step.add("Scale", x, weights=[step.constant(1), step.constant(2)], scale_param={"bias_term": True})


def batch_norm(step: Step) -> Blob:
    """The statistics are pinned. Training learns them afresh only if the net does not suit the data."""
    is_training = step.attribute("training_mode") or any(step.node.output[1:])
    step.require(not is_training, "was exported in training mode; export the model after model.eval()")
    mean, variance = step.constant(3), step.constant(4)
    step.require(mean.shape == step.x.shape[1:2], "wanted statistics for each channel")
    settings = {"use_global_stats": True, "eps": step.attribute("epsilon", 1e-5)}
    # Caffe divides the statistics by its third blob.
    standard = step.add("BatchNorm", step.x, weights=[mean, variance, np.ones(1)], batch_norm_param=settings)
    return _scaled_and_shifted(step, standard)


def instance_norm(step: Step) -> Blob:
    """Caffe's MVN would add epsilon after the root, which differs on a channel that hardly varies."""
    axes = range(2, len(step.x.shape))
    centred = combined(step, "SUM", step.x, affine(step, pooled_over(step, step.x, axes, "AVE"), scale=-1))
    variance = pooled_over(step, combined(step, "PROD", centred, centred), axes, "AVE")
    factors = raised(step, variance, -0.5, shift=step.attribute("epsilon", 1e-5))
    return _scaled_and_shifted(step, combined(step, "PROD", centred, factors))


def unit_length(step: Step) -> Blob:
    step.require(step.attribute("p", 2) == 2, "wanted p = 2")
    squares = combined(step, "PROD", step.x, step.x)
    sums = pooled_over(step, squares, [step.axis(step.attribute("axis", -1))], "SUM")
    return combined(step, "PROD", step.x, raised(step, sums, -0.5, shift=1e-24))


def lrn(step: Step) -> Blob:
    step.require(step.attribute("size") % 2, "wanted an odd size")
    settings = {
        "local_size": step.attribute("size"),
        "alpha": step.attribute("alpha", 1e-4),
        "beta": step.attribute("beta", 0.75),
        "k": step.attribute("bias", 1.0),
    }
    return step.add("LRN", step.maps, lrn_param=settings)


def softmax(step: Step) -> Blob:
    takes_later_axes = step.opset < 13
    axis = step.axis(step.attribute("axis", 1 if takes_later_axes else -1))
    step.require(not takes_later_axes or math.prod(step.x.shape[axis + 1 :]) == 1, "wanted a softmax along one axis")
    return step.add("Softmax", step.x, softmax_param={"axis": axis})
