"""Layers that normalise values by their neighbours or by stored statistics."""

from __future__ import annotations

import numpy as np

from caffe_siamese_tools.model.onnx_operators.step import Step


def batch_norm(step: Step) -> str:
    settings = step.layer.batch_norm_param
    uses_batch = settings.HasField("use_global_stats") and not settings.use_global_stats
    step.require(not uses_batch, "with use_global_stats: false, which mixes the images of a batch")
    # Caffe stores running sums, and the weight of all that went into them.
    mean_sum, variance_sum, (weight,) = step.weights
    factor = 1 / weight if weight else 0
    mean, variance = mean_sum * factor, variance_sum * factor
    ones, zeros = np.ones_like(mean), np.zeros_like(mean)
    return step.add("BatchNormalization", step.x, ones, zeros, mean, variance, epsilon=settings.eps)


def lrn(step: Step) -> str:
    settings = step.layer.lrn_param
    size = settings.local_size
    across_channels = settings.norm_region == settings.ACROSS_CHANNELS
    if across_channels and settings.alpha > 0 and settings.beta > 0:  # all that ONNX Runtime's LRN accepts
        return step.add("LRN", step.x, size=size, alpha=settings.alpha, beta=settings.beta, bias=settings.k)

    squares = step.add("Mul", step.x, step.x)
    if across_channels:
        _, channels, height, width = step.shape
        channels_as_rows = step.reshape(squares, [-1, 1, channels, height * width])
        means = step.reshape(_local_mean(step, channels_as_rows, [size, 1]), [-1, channels, height, width])
        base = step.affine(means, settings.alpha, settings.k)
    else:
        base = step.affine(_local_mean(step, squares, [size, size]), settings.alpha, 1)  # Caffe ignores k here
    return step.add("Mul", step.x, step.add("Pow", base, np.array(-settings.beta)))


def _local_mean(step: Step, x: str, window: list[int]) -> str:
    """The mean of the window around each value, with zeros beyond the edges."""
    pad = [0, 0, window[0] // 2, window[1] // 2]
    return step.add("AveragePool", step.add("Pad", x, np.array(pad + pad)), kernel_shape=window)


def mvn(step: Step) -> str:
    settings = step.layer.mvn_param
    x = step.x
    if len(step.shape) != 4:  # the top always has four axes
        x = step.reshape(x, [-1, *step.top_shapes[0][1:]])
    axes = [1, 2, 3] if settings.across_channels else [2, 3]
    centred = step.add("Sub", x, step.add("ReduceMean", x, axes=axes))
    if not settings.normalize_variance:
        return centred
    variance = step.add("ReduceMean", step.add("Mul", centred, centred), axes=axes)
    # Unlike BatchNorm, it adds eps after the root.
    return step.add("Div", centred, step.affine(step.add("Sqrt", variance), 1, settings.eps))


def softmax(step: Step) -> str:
    axis = step.axis(step.layer.softmax_param.axis)
    step.require(axis != 0, "along the batch")
    return step.add("Softmax", step.x, axis=axis)
