"""What docs/onnx-layers.md promises of OpenCV's dnn module, against Caffe."""

import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import support
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.nets.parts import to_text
from support_export import CASES, SHAPE, forward, it, model_of, random_images, random_model
from support_nets import fc, inputs, layer, write

# The cases of a promised layer type that fall under a limit in the table.
BEYOND_LIMITS = {
    "caffe": {
        "Convolution 0-D",
        "Convolution 1-D",
        "Convolution 3-D",
        "Convolution with pad_w alone",
        "Convolution on axis 2",
        "Crop from the batch on",
        "ELU with alpha",
        "InnerProduct transposed",
        "LRN",
        "LRN with a negative beta",
        "LRN with k",
        "LRN within a channel",
        "Pooling global MAX",
        "Pooling outside the image",
        "Scale by one number",
        "Scale of two bottoms",
        "Scale per position",
    },
    "onnx": {"Crop from the batch on", "MVN across channels", "MVN of rows", "Reduction"},
}


def promised_cases():
    page = (support.ROOT / "docs/onnx-layers.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.*) \| (.*) \| (.*) \|$", page.split("\n## OpenCV 4\n")[1], re.MULTILINE)[1:]
    for kinds, *answers in rows:
        for route, answer in zip(("caffe", "onnx"), answers):
            for case in CASES:
                if answer != "No" and case.split()[0] in kinds.split(", ") and case not in BEYOND_LIMITS[route]:
                    yield route, case


@pytest.fixture
def check(route, scratch, request):
    """Compares OpenCV with Caffe on a model whose weights lie in `scratch`."""
    if route == "onnx":
        request.getfixturevalue("onnxruntime")
        if tuple(map(int, cv2.__version__.split(".")[:2])) < (4, 14):
            pytest.skip("the ONNX column is promised for OpenCV 4.14")
    else:
        request.getfixturevalue("opencv_reads_caffe")

    def load(model):
        if route == "caffe":
            return cv2.dnn.readNetFromCaffe(
                str(write(scratch, to_text(model.definition))), str(scratch / "w.caffemodel")
            )
        from caffe_siamese_tools.model.onnx_export import export

        return cv2.dnn.readNetFromONNX(str(write(scratch, export(model)[0], "model.onnx")))

    def compare(model):
        for batch in (1, 3):
            net, images = load(model), random_images(model, batch)
            net.setInput(images)
            np.testing.assert_allclose(net.forward().reshape(batch, -1), forward(model, images), rtol=1e-4, atol=1e-4)

    return compare


@pytest.mark.parametrize(("route", "case"), list(promised_cases()))
def test_promised_layers(case, check, scratch):
    check(model_of(CASES[case], scratch))


@pytest.mark.parametrize("route", ["caffe", "onnx"])
@pytest.mark.parametrize("pool", ["MAX", "AVE"])
@given(kernel=st.integers(2, 5), stride=st.integers(1, 4), pad=st.integers(0, 2), side=st.integers(5, 12))
def test_pooling(pool, check, scratch, kernel, stride, pad, side):
    numbers = f"kernel_size: {kernel} stride: {min(stride, kernel)} pad: {min(pad, kernel - 1)}"
    check(model_of(it("Pooling", f"pooling_param {{ pool: {pool} {numbers} }}"), scratch, (3, side, side + 1)))


@pytest.mark.parametrize("route", ["caffe", "onnx"])
@given(numbers=st.lists(st.integers(1, 3), min_size=6, max_size=6), group=st.sampled_from([1, 3]))
def test_convolutions(check, scratch, numbers, group):
    geometry = "kernel_h: {} kernel_w: {} stride_h: {} stride_w: {} pad_h: {} pad_w: {}".format(*numbers)
    check(model_of(it("Convolution", f"convolution_param {{ num_output: 6 group: {group} {geometry} }}"), scratch))


@pytest.mark.parametrize("route", ["caffe", "onnx"])
def test_the_stand_ins_for_flip_and_depthwise_convolution(check, scratch):
    text = (
        inputs(data=(1, *SHAPE))
        + layer("Flip", "mirrored", "data")
        + layer("Concat", "both", "data mirrored", more="concat_param { axis: 0 }")
        + layer("ConvolutionDepthwise", "dw", "both", more="convolution_param { kernel_size: 3 }")
        + fc("fc", "dw")
        + layer("Slice", "halves", "fc", "a b", "slice_param { axis: 0 }")
        + layer("Eltwise", "out", "a b", more="eltwise_param { operation: MAX }")
    )
    tower = ImportedNet(str(write(scratch, text)), None, []).tower(SHAPE)
    check(random_model(to_text(tower.deploy(SHAPE)), tower.feature, scratch))
