"""Caffe's layers as ONNX operators. docs/onnx-layers.md lists them with their limits."""

from __future__ import annotations

from typing import Callable

from caffe_siamese_tools.model.onnx_operators import elementwise, linear, normalization, pooling, shapes
from caffe_siamese_tools.model.onnx_operators.step import Step

# Each function adds the nodes for one layer, and returns the name of its top's value, or a list for several tops.
OPERATORS: dict[str, Callable[[Step], str | list[str]]] = {
    "AbsVal": lambda step: step.add("Abs", step.x),
    "ArgMax": pooling.arg_max,
    "BatchNorm": normalization.batch_norm,
    "Bias": elementwise.bias,
    "BNLL": lambda step: step.add("Softplus", step.x),
    "Clip": elementwise.clip,
    "Concat": shapes.concat,
    "Convolution": linear.convolution,
    "Crop": shapes.crop,
    "Deconvolution": linear.deconvolution,
    "Dropout": lambda step: step.x,
    "DummyData": shapes.dummy_data,
    "Eltwise": elementwise.eltwise,
    "ELU": lambda step: step.add("Elu", step.x, alpha=step.layer.elu_param.alpha),
    "Embed": linear.embed,
    "Exp": elementwise.exp,
    "Flatten": shapes.flatten,
    "Im2col": linear.im2col,
    "InnerProduct": linear.inner_product,
    "Log": elementwise.log,
    "LRN": normalization.lrn,
    "MVN": normalization.mvn,
    "Parameter": lambda step: step.constant(step.weights[0]),
    "Pooling": pooling.pooling,
    "Power": elementwise.power,
    "PReLU": elementwise.prelu,
    "Reduction": pooling.reduction,
    "ReLU": elementwise.relu,
    "Reshape": shapes.reshape,
    "Scale": elementwise.scale,
    "Sigmoid": lambda step: step.add("Sigmoid", step.x),
    "Slice": shapes.slice_,
    "Softmax": normalization.softmax,
    "Split": lambda step: [step.x for _ in step.layer.top],
    "SPP": pooling.spatial_pyramid,
    "Swish": elementwise.swish,
    "TanH": lambda step: step.add("Tanh", step.x),
    "Threshold": elementwise.threshold,
    "Tile": shapes.tile,
}
