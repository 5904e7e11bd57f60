"""Models with random weights, and checking their export against Caffe."""

import numpy as np

import support
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.nets.prototxt import parse_run_net
from caffe_siamese_tools.nets.weights import weights_of
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text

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


def one_layer(kind, settings, scratch):
    """The layer under test reads `x`, and may read `y` too."""
    deploy = f"""
        layer {{ name: "in" type: "Input" top: "x" input_param {{ shape {{ dim: {[1, *SHAPE]} }} }} }}
        layer {{ name: "y" type: "PReLU" bottom: "x" top: "y" }}
        layer {{ name: "it" type: "{kind}" bottom: "x" top: "out" {settings} }}"""
    return random_model(deploy, "out", scratch)


def forward(model, blob):
    source = model.deployed.net.blobs[model.deployed.net.inputs[0]]
    source.reshape(*blob.shape)
    source.data[...] = blob
    model.deployed.net.forward()
    return model.deployed.net.blobs[model.card.feature].data.reshape(len(blob), -1)


def check_export(model, onnxruntime):
    """On another batch size and other values than export's own check."""
    from caffe_siamese_tools.model.onnx_export import export

    blob = np.random.default_rng(1).normal(size=(5, *model.card.preprocessing.shape)).astype(np.float32)
    session = onnxruntime.InferenceSession(export(model)[0], providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"data": blob})[0], forward(model, blob), rtol=1e-4, atol=1e-4)
