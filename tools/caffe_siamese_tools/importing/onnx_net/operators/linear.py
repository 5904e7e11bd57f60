"""Convolutions and matrix products."""

from __future__ import annotations

import numpy as np

from caffe_siamese_tools.importing.onnx_net.operators.geometry import axes_of, convolved, padded, windows_along
from caffe_siamese_tools.importing.onnx_net.step import Blob, Step


def convolution(step: Step) -> Blob:
    x, filters, bias = step.maps, step.constant(1), step.constant(2)
    axes, size = axes_of(step, filters.shape[2:]), step.output_shape()[2:]
    if x.unpadded:
        x, pads = x.unpadded
        axes = [
            axis._replace(before=axis.before + before, after=axis.after + after)
            for axis, before, after in zip(axes, pads[:2], pads[2:])
        ]
    windows = windows_along(axes)
    # Uneven padding needs a layer of its own only if it changes how many windows fit.
    fits = all(side + 2 * axis.before >= axis.kernel for side, axis in zip(x.shape[2:], axes))
    if not fits or windows.output_size((x.shape[2], x.shape[3])) != size:
        x = padded(step, x, [axis.before for axis in axes] + [axis.after for axis in axes])
        windows = windows._replace(pad=(0, 0))
    weights = [filters] if bias is None else [filters, bias]
    dilations = step.attribute("dilations", [1, 1])
    return convolved(step, x, weights, windows._replace(kernel=filters.shape[2:]), size, dilations)


def matrix_product(step: Step) -> Blob:
    """Gemm, or MatMul, which is a Gemm without a bias or attributes."""
    x, matrix, bias = step.x, step.constant(1), step.constant(2)
    step.require(
        not step.attribute("transA") and len(x.shape) > 1, "works along the batch, wanted each image by itself"
    )
    step.require(matrix.ndim == 2, f"found weights of shape {matrix.shape}, wanted a matrix")
    weights = [step.attribute("alpha", 1.0) * (matrix if step.attribute("transB") else matrix.T)]
    settings = {"num_output": len(weights[0])}
    if bias is None:
        settings["bias_term"] = False
    else:
        weights.append(step.attribute("beta", 1.0) * np.broadcast_to(bias, step.output_shape())[0])
    if len(x.shape) > 2:
        settings["axis"] = len(x.shape) - 1
    return step.add("InnerProduct", x, shape=step.output_shape(), weights=weights, inner_product_param=settings)
