"""Models with random weights, and checking their export against Caffe."""

import numpy as np
import pytest

import support
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.nets.prototxt import parse_run_net
from caffe_siamese_tools.nets.weights import weights_of
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text
from support_nets import inputs, layer

SHAPE = 3, 25, 26


def random_model(deploy, feature, scratch, shape=SHAPE):
    net, rng = load_net_text(deploy, caffe.TEST), np.random.default_rng(0)
    for blobs in net.params.values():
        for array in (blob.data for blob in blobs):
            spread = rng.normal(size=array.shape) / np.prod(array.shape[1:]) ** 0.5
            array[...] = spread if array.ndim > 1 else rng.uniform(0.2, 0.9, array.shape)
    net.save(str(scratch / "w.caffemodel"))
    card = ModelCard(Preprocessing(*shape, mean=(128,), scale=0.02), feature, False)
    return Embedder(parse_run_net(deploy, "deploy"), weights_of(net), "the test", card, support.GPU)


def deploy_of(layers, shape=SHAPE):
    """The text of a net whose `layers` read `x`, and may read `y` too."""
    return inputs(x=(1, *shape)) + layer("PReLU", "y", "x") + layers


def model_of(layers, scratch, shape=SHAPE):
    """The feature is the blob `out`. Skips the test where this Caffe is too old for one of the layers."""
    for kind in ("Clip", "Swish"):
        if f'"{kind}"' in layers and kind not in caffe.layer_type_list():
            pytest.skip(f"this Caffe has no {kind}")
    return random_model(deploy_of(layers, shape), "out", scratch, shape)


def it(kind, settings="", bottoms="x", tops="out"):
    """The layer under test."""
    return layer(kind, "it", bottoms, tops, settings)


def random_images(model, batch):
    return np.random.default_rng(1).normal(size=(batch, *model.card.preprocessing.shape)).astype(np.float32)


def forward(model, blob):
    source = model.deployed.net.blobs[model.deployed.net.inputs[0]]
    source.reshape(*blob.shape)
    source.data[...] = blob
    model.deployed.net.forward()
    return model.deployed.net.blobs[model.card.feature].data.reshape(len(blob), -1)


def check_export(model, onnxruntime):
    """On other batch sizes and other values than export's own check."""
    from caffe_siamese_tools.model.onnx_export import export

    session = onnxruntime.InferenceSession(export(model)[0], providers=["CPUExecutionProvider"])
    for batch in (5, 1):
        blob = random_images(model, batch)
        np.testing.assert_allclose(session.run(None, {"data": blob})[0], forward(model, blob), rtol=1e-4, atol=1e-4)


def _reshaped(*dims):
    return layer("Reshape", "r", "x", more=f"reshape_param {{ shape {{ dim: {list(dims)} }} }}")


def _convolution(settings, kind="Convolution", bottoms="x", tops="out"):
    return it(kind, f"convolution_param {{ num_output: 6 {settings} }}", bottoms, tops)


def _pooling(settings):
    return it("Pooling", f"pooling_param {{ {settings} }}")


_MAX = "eltwise_param { operation: MAX }"
_SMALLER = layer("Pooling", "small", "x", more="pooling_param { kernel_size: 5 }")
_PER_CHANNEL = layer("Reduction", "means", "y", more="reduction_param { operation: MEAN axis: 2 }")
_PLAIN = "AbsVal BatchNorm Bias BNLL Dropout ELU Exp Flatten LRN MVN PReLU ReLU Scale Sigmoid Softmax Swish TanH"

# Every exportable layer, in each of its ways of working. A name starts with the layer's type.
CASES = {
    **{kind: it(kind) for kind in _PLAIN.split()},
    "ArgMax": it("ArgMax", "argmax_param { top_k: 2 out_max_val: true }"),
    "ArgMax of ties": layer("ReLU", "r", "x") + it("ArgMax", "argmax_param { axis: 1 }", "r"),
    "ArgMax values": it("ArgMax", "argmax_param { axis: -1 top_k: 3 out_max_val: true }"),
    "Bias of two bottoms": _PER_CHANNEL + it("Bias", "bias_param { axis: 0 }", "x means"),
    "Bias per position": it("Bias", "bias_param { axis: 2 num_axes: -1 }"),
    "Clip": it("Clip", "clip_param { min: -0.5 max: 1 }"),
    "Concat": it("Concat", bottoms="x y"),
    "Concat of the last axis": it("Concat", "concat_param { axis: -1 }", "x y"),
    "Concat and Slice of the batch": it("Concat", "concat_param { axis: 0 }", "x y", "both")
    + layer("Convolution", "c", "both", more="convolution_param { num_output: 2 kernel_size: 3 }")
    + layer("Slice", "s", "c", "a b", "slice_param { axis: 0 }")
    + layer("Eltwise", "out", "a b", more=_MAX),
    "Convolution": _convolution("kernel_size: 3 pad: 1 stride: 2"),
    "Convolution in groups": _convolution("group: 3 kernel_size: 3 dilation: 2 bias_term: false"),
    "Convolution with pad_w alone": _convolution("kernel_h: 1 kernel_w: 3 pad_w: 1 stride: [2, 3]"),
    "Convolution 0-D": _reshaped(0, -1) + _convolution("kernel_size: 1", bottoms="r"),
    "Convolution 1-D": _reshaped(0, 3, -1) + _convolution("kernel_size: 3", bottoms="r"),
    "Convolution 3-D": _reshaped(0, 1, 3, 25, 26) + _convolution("kernel_size: 2 pad: [0, 1, 2]", bottoms="r"),
    "Convolution on axis 2": _convolution("axis: 2 kernel_size: 3"),
    "Convolution of two bottoms": _convolution("kernel_size: 3", bottoms="x y", tops="a b")
    + layer("Eltwise", "out", "a b", more=_MAX),
    "Crop": _SMALLER + it("Crop", "crop_param { offset: [1, 3] }", "x small"),
    "Crop from the batch on": _SMALLER + it("Crop", "crop_param { axis: 0 }", "x small"),
    "Deconvolution": _convolution("kernel_size: 4 stride: 2 pad: 1", "Deconvolution"),
    "Deconvolution dilated": _convolution("kernel_size: 3 group: 3 dilation: 2", "Deconvolution"),
    "DummyData": layer("DummyData", "d", more="dummy_data_param { shape { dim: [1, 2, 9, 8] } }")
    + it("Crop", "crop_param { axis: 1 offset: 1 }", "x d"),
    "ELU with alpha": it("ELU", "elu_param { alpha: 0.5 }"),
    "Eltwise": it("Eltwise", "eltwise_param { coeff: [2, -1] }", "x y"),
    "Eltwise MAX": it("Eltwise", _MAX, "x y"),
    "Eltwise PROD": it("Eltwise", "eltwise_param { operation: PROD }", "x y"),
    "Embed": layer("Threshold", "t", "x") + it("Embed", "embed_param { input_dim: 2 num_output: 3 }", "t"),
    "Exp of a base": it("Exp", "exp_param { base: 2 scale: 0.5 shift: -1 }"),
    "Flatten of some axes": it("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
    "Im2col": it("Im2col", "convolution_param { kernel_size: [2, 3] stride: 2 pad: 1 }"),
    "InnerProduct": it("InnerProduct", "inner_product_param { num_output: 4 }"),
    "InnerProduct transposed": it(
        "InnerProduct", "inner_product_param { num_output: 4 transpose: true bias_term: false }"
    ),
    "InnerProduct on axis 2": it("InnerProduct", "inner_product_param { num_output: 4 axis: 2 }"),
    "Log": it("Log", "log_param { base: 10 scale: 0.5 shift: 9 }"),
    "LRN spelt out": it("LRN", "lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 }"),
    "LRN with k": it("LRN", "lrn_param { local_size: 3 alpha: 0.5 k: 2 }"),
    "LRN with a negative beta": it("LRN", "lrn_param { local_size: 3 beta: -0.5 k: 2 }"),
    "LRN within a channel": it("LRN", "lrn_param { norm_region: WITHIN_CHANNEL alpha: 0.5 k: 2 }"),
    "MVN across channels": it("MVN", "mvn_param { across_channels: true eps: 0.1 }"),
    "MVN of the mean": it("MVN", "mvn_param { normalize_variance: false }"),
    "MVN of rows": _reshaped(0, -1) + it("MVN", "mvn_param { across_channels: true }", "r"),
    "Parameter": layer("Parameter", "p", more="parameter_param { shape { dim: 3 } }") + it("Scale", bottoms="x p"),
    "Pooling": _pooling("kernel_size: 3 stride: 2"),
    "Pooling AVE": _pooling("pool: AVE kernel_size: 3 stride: 2"),
    "Pooling AVE with a pad": _pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    "Pooling global": _pooling("pool: AVE global_pooling: true"),
    "Pooling global MAX": _pooling("global_pooling: true"),
    "Pooling not square": _pooling("kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 1"),
    "Pooling outside the image": _pooling("kernel_size: 1 stride: 2"),
    "Power": it("Power", "power_param { power: 2 scale: 0.5 shift: 1 }"),
    "PReLU shared": it("PReLU", "prelu_param { channel_shared: true }"),
    "Reduction": it("Reduction", "reduction_param { operation: SUMSQ axis: 1 coeff: 0.01 }"),
    "Reduction per channel": it("Reduction", "reduction_param { operation: MEAN axis: 2 }"),
    "ReLU leaky": it("ReLU", "relu_param { negative_slope: 0.1 }"),
    "Reshape": it("Reshape", "reshape_param { shape { dim: [0, 5, -1] } }"),
    "Reshape of some axes": it("Reshape", "reshape_param { axis: 2 num_axes: 1 shape { dim: [5, 5] } }"),
    "Reshape of channels into the batch": _reshaped(-1, 1, 25, 26)
    + _convolution("kernel_size: 25", bottoms="r", tops="c")
    + layer("Reshape", "out", "c", more="reshape_param { shape { dim: [-1, 36] } }"),
    "Scale with a bias": it("Scale", "scale_param { bias_term: true }"),
    "Scale by one number": it("Scale", "scale_param { num_axes: 0 bias_term: true }"),
    "Scale per position": it("Scale", "scale_param { axis: 2 num_axes: -1 }"),
    "Scale of two bottoms": _PER_CHANNEL + it("Scale", "scale_param { axis: 0 }", "x means"),
    "Scale for squeeze-and-excitation": layer(
        "Pooling", "p", "y", more="pooling_param { pool: AVE global_pooling: true }"
    )
    + layer("InnerProduct", "gate", "p", more="inner_product_param { num_output: 3 }")
    + layer("Sigmoid", "sigmoid", "gate", "gate")
    + it("Scale", "scale_param { axis: 0 }", "x gate"),
    "Scale of two equal bottoms": it("Scale", "scale_param { axis: 0 }", "x y"),
    "Slice": it("Slice", "slice_param { axis: 3 }", tops="a b") + layer("Eltwise", "out", "a b", more=_MAX),
    "Slice at points": it("Slice", "slice_param { slice_point: 1 }", tops="a b") + layer("Concat", "out", "b a"),
    "Softmax of the last axis": it("Softmax", "softmax_param { axis: -1 }"),
    "Split": it("Split", tops="a b") + layer("Eltwise", "out", "a b"),
    "SPP": it("SPP", "spp_param { pyramid_height: 3 }"),
    "Swish with beta": it("Swish", "swish_param { beta: 2 }"),
    "Threshold": it("Threshold", "threshold_param { threshold: 0.3 }"),
    "Tile": it("Tile", "tile_param { axis: 2 tiles: 3 }"),
}
