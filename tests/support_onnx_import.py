"""Small ONNX graphs, and checking their conversion against ONNX Runtime on the file as it was written."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from caffe_siamese_tools.importing.onnx_net.conversion import convert
from caffe_siamese_tools.nets.prototxt import parse_run_net
from caffe_siamese_tools.system.pycaffe import caffe

RUNTIME_VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))
IS_OLD_RUNTIME = RUNTIME_VERSION < (1, 13)  # as on Debian 11
NEWEST_OPSET = min(onnx.defs.onnx_opset_version(), 15 if IS_OLD_RUNTIME else 21)


class Builder:
    """`g.Relu("x")` adds a node and returns its output's name. Arrays and lists among the inputs become weights."""

    def __init__(self, shape=("batch", 3, 10, 9), opset=13, dtype=np.float32):
        self.shape, self.opset, self.dtype = shape, opset, dtype
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def __getattr__(self, operator):
        def add(*inputs, outputs=None, **attributes):
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            made = outputs or [f"{operator.lower()}{len(self.nodes)}"]
            self.nodes.append(helper.make_node(operator, names, made, f"node{len(self.nodes)}", **attributes))
            return made if len(made) > 1 else made[0]

        return add

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(self.dtype if array.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(array, f"weights{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape):
        return self.rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5

    def positive(self, *shape):
        return self.rng.uniform(0.3, 1.2, shape)

    def conv(self, x, inputs, count, kernel=1, **attributes):
        filters = self.random(count, inputs // attributes.get("group", 1), kernel, kernel)
        return self.Conv(x, filters, self.random(count), **{"pads": [kernel // 2] * 4, **attributes})

    def norm(self, x, channels):
        factors, variances = self.positive(2, channels)
        return self.BatchNormalization(
            x, factors, self.random(channels), self.random(channels), variances, epsilon=0.01
        )

    def dense(self, x, inputs, outputs):
        return self.Gemm(x, self.random(outputs, inputs), self.random(outputs), transB=1)

    def model(self, *outputs, output_shape=None):
        kind = TensorProto.FLOAT16 if self.dtype == np.float16 else TensorProto.FLOAT
        values = [helper.make_tensor_value_info(name, kind, output_shape) for name in outputs]
        image = helper.make_tensor_value_info("x", kind, self.shape)
        graph = helper.make_graph(self.nodes, "test", [image], values, self.weights)
        return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", self.opset)])

    def save(self, folder, *outputs, **options):
        return save(self.model(*outputs, **options), folder)


def save(model, folder):
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return str(folder / "net.onnx")


def in_onnx_runtime(path, images):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: images})[0].reshape(len(images), -1)


def caffe_net(converted):
    net = caffe.Net(str(converted.prototxt), caffe.TEST)
    net.copy_from(str(converted.weights))
    return net


def forward(net, feature, images):
    net.blobs["data"].reshape(*images.shape)
    net.blobs["data"].data[...] = images
    net.forward()
    return net.blobs[feature].data.reshape(len(images), -1).copy()


def images_for(net, batch=3):
    return np.random.default_rng(1).normal(0, 2, (batch, *net.blobs["data"].data.shape[1:])).astype(np.float32)


def check(path, folder, size=None, batch=3):
    """On other images and another batch size than the conversion's own check, and from the files that it wrote."""
    converted = convert(path, folder, size, None)
    net = caffe_net(converted)
    images = images_for(net, batch)
    expected = in_onnx_runtime(path, images)
    np.testing.assert_allclose(forward(net, converted.feature, images), expected, rtol=1e-4, atol=1e-4)
    assert net.outputs == [converted.feature]
    return converted


def layers_of(converted):
    return list(parse_run_net(converted.prototxt.read_text(), "converted").layer)[1:]


def types_of(converted):
    return [layer.type for layer in layers_of(converted)]


def face_net(g):
    """What face and re-identification nets are made of, for images of 3 x 10 x 9."""
    x = g.Mul(g.Sub("x", g.positive(3, 1, 1)), 0.5)
    x = g.PRelu(g.norm(g.conv(x, 3, 8, 3), 8), g.positive(8, 1, 1) / 3)
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = g.Clip(g.conv(g.norm(x, 8), 8, 8, 3, group=8), 0.0, 6.0)
    y = g.InstanceNormalization(y, g.positive(8), g.random(8))
    y = g.Mul(y, g.HardSigmoid(g.conv(g.Relu(g.conv(g.GlobalAveragePool(y), 8, 4)), 4, 8)))
    x = g.Relu(g.Add(x, g.conv(y, 8, 8)))
    x = g.conv(x, 8, 6, 2, pads=[0, 0, 1, 1])
    x = g.AveragePool(g.Mul(x, g.Sigmoid(x)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return g.norm(g.dense(g.Flatten(g.norm(x, 6)), 54, 16), 16)
