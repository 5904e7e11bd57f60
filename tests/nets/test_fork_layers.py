"""The stand-ins for depthwise convolution, L2 normalisation and Flip, as a backbone and through `convert`."""

import numpy as np
import pytest

import support
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.system.pycaffe import caffe, pb
from support_export import check_export, random_model
from support_nets import conv, convert, fc, generate, inputs, layer, layers_of, random_weights, run_net, write

SHAPE = 3, 7, 6
INPUT = inputs(data=(1, *SHAPE))
IMAGES = np.random.default_rng(0).normal(size=(3, *SHAPE)).astype(np.float32)


def as_backbone(folder, text):
    tower = ImportedNet(str(write(folder, text)), None, []).tower(SHAPE)
    return write(folder, to_text(tower.deploy(SHAPE)), "deploy.prototxt")


def as_converted(folder, text):
    return convert(folder, text)[1]


@pytest.fixture(params=[as_backbone, as_converted])
def stock(request, tmp_path):
    """Turns a fork's net into a file that has stock layers only."""

    def rewrite(text):
        path = request.param(tmp_path, text)
        assert {one.type for one in layers_of(path).values()} <= set(caffe.layer_type_list()) - {"Python"}
        return path

    return rewrite


def depthwise(kind, bottom, settings=""):
    return layer(kind, "dw", bottom, more=f"convolution_param {{ kernel_size: 3 {settings} }}")


@pytest.mark.parametrize(
    ("kind", "settings", "multiplier"),
    [
        ("DepthwiseConvolution", "num_output: 3 group: 3", 1),
        ("DepthwiseConvolution", "num_output: 6 group: 3", 2),
        ("DepthwiseConvolution", "num_output: 3", 1),
        ("ConvolutionDepthwise", "", 1),
        ("ConvolutionDepthwise", "num_output: 32", 1),
    ],
)
def test_a_depthwise_convolution_loads_the_forks_weights(kind, settings, multiplier, stock, tmp_path):
    rng = np.random.default_rng(1)
    filters, bias = rng.normal(size=(3 * multiplier, 1, 3, 3)), rng.normal(size=3 * multiplier)
    blobs = [{"shape": {"dim": array.shape}, "data": array.ravel().tolist()} for array in (filters, bias)]
    model = pb.NetParameter(layer=[{"name": "dw", "type": kind, "blobs": blobs}])
    weights = write(tmp_path, model.SerializeToString(), "w")
    found = run_net(stock(INPUT + depthwise(kind, "data", settings)), weights, data=IMAGES)["dw"]
    assert found.shape == (3, 3 * multiplier, 5, 4)
    for image, output, row, column in np.ndindex(*found.shape):
        window = IMAGES[image, output // multiplier, row : row + 3, column : column + 3]
        expected = (window * filters[output, 0]).sum() + bias[output]
        assert found[image, output, row, column] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("before", "channels"),
    [
        (conv("x", "data") + layer("ReLU", "relu", "x", "x"), 4),
        (conv("c", "data", inner="pad: 1") + layer("Concat", "x", "c data"), 7),
    ],
)
def test_a_depthwise_convolution_has_a_group_for_each_channel_that_reaches_it(before, channels, stock):
    settings = layers_of(stock(INPUT + before + depthwise("ConvolutionDepthwise", "x")))["dw"].convolution_param
    assert settings.group == settings.num_output == channels


def test_a_change_to_many_layers_is_told_once(tmp_path):
    first = layer("DepthwiseConvolution", "first", "data", more="convolution_param { kernel_size: 1 }")
    notes = []
    ImportedNet(str(write(tmp_path, INPUT + first + depthwise("DepthwiseConvolution", "first"))), None, notes).tower(
        SHAPE
    )
    assert len(notes) == 2 and ":2: layer 'first' and 1 more: " in notes[1]


@pytest.mark.parametrize("kind", ["Norm", "L2Norm", "L2Normalize", "L2Normalization"])
def test_a_last_normalization_is_left_to_the_comparison(kind, tmp_path):
    net = ImportedNet(str(write(tmp_path, INPUT + fc("fc", "data") + layer(kind, "unit", "fc"))), None, [])
    assert net.normalizes and net.tower(SHAPE).feature == "fc"


@pytest.mark.parametrize("top", ["unit", "fc"])
def test_a_normalization_inside_a_tower_needs_no_python(top, tmp_path):
    random_weights(write(tmp_path, INPUT + fc("fc", "data"), "plain"), tmp_path / "w")
    deploy = as_backbone(tmp_path, INPUT + fc("fc", "data") + layer("Norm", "n", "fc", top) + layer("TanH", "out", top))
    rows = run_net(tmp_path / "plain", tmp_path / "w", data=IMAGES)["fc"]
    expected = np.tanh(rows / np.linalg.norm(rows, axis=1, keepdims=True))
    np.testing.assert_allclose(run_net(deploy, tmp_path / "w", data=IMAGES)["out"], expected, atol=1e-6)
    assert not run_net(deploy, data=IMAGES)["out"].any()  # a zero row gives no NaN


@pytest.mark.parametrize(
    ("settings", "axes"),
    [
        ("", (3,)),
        ("flip_param { flip_height: true }", (2, 3)),
        ("flip_param { flip_height: true flip_width: false }", (2,)),
        ("flip_param { flip_width: false }", ()),
    ],
)
def test_flip_mirrors(settings, axes, stock):
    found = run_net(stock(INPUT + layer("Flip", "out", "data", more=settings)), data=IMAGES)["out"]
    assert np.array_equal(found, np.flip(IMAGES, axes))


def test_flip_mirrors_a_map(stock):
    pool = layer("Pooling", "map", "data", more="pooling_param { kernel_size: 3 }")
    blobs = run_net(stock(INPUT + pool + layer("Flip", "out", "map")), data=IMAGES)
    assert np.array_equal(blobs["out"], blobs["map"][..., ::-1])


def with_mirror_image(source=INPUT, points=""):
    """A net that embeds each image with its mirror image."""
    return (
        source
        + layer("Flip", "mirrored", "data")
        + layer("Concat", "both", "data mirrored", more="concat_param { axis: 0 }")
        + conv("conv", "both")
        + fc("fc", "conv")
        + layer("Slice", "halves", "fc", "a b", f"slice_param {{ axis: 0 {points} }}")
        + layer("Eltwise", "out", "a b", more="eltwise_param { operation: MAX }")
    )


def check_mirrored_features(deploy, folder):
    plain, weights = write(folder, INPUT + conv("conv", "data") + fc("fc", "conv"), "plain"), folder / "w"
    random_weights(plain, weights)
    for images in (IMAGES, IMAGES[:1]):
        expected = np.maximum(*(run_net(plain, weights, data=side)["fc"] for side in (images, images[..., ::-1])))
        np.testing.assert_allclose(run_net(deploy, weights, data=images)["out"], expected, atol=1e-4)


def test_a_flip_net_gives_the_forks_features_for_any_batch(stock, tmp_path):
    check_mirrored_features(stock(with_mirror_image()), tmp_path)


def test_a_flip_net_is_freed_from_its_batch_size(tmp_path):
    text = with_mirror_image(inputs(data=(10, *SHAPE)), "slice_point: 10")
    check_mirrored_features(as_backbone(tmp_path, text), tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_flip_net_trains(layout, faces, tmp_path):
    generate(faces, tmp_path, with_mirror_image(), "--layout", layout, "--size", 9)
    solver = caffe.get_solver(str(tmp_path / "run/solver.prototxt"))
    solver.step(2)
    gradient = solver.net.params["conv"][0].diff
    assert np.isfinite(gradient).all() and gradient.any()


def test_a_flip_net_exports(tmp_path, onnxruntime):
    deploy = as_backbone(tmp_path, with_mirror_image()).read_text()
    check_export(random_model(deploy, "out", tmp_path, SHAPE), onnxruntime)


def test_one_imported_net_gives_towers_of_several_sizes(tmp_path):
    net = ImportedNet(str(write(tmp_path, with_mirror_image())), None, [])
    assert [len(net.tower((3, 8, width)).layers[0].top) for width in (5, 9)] == [5, 9]


def test_flip_keeps_to_its_phase_and_takes_the_size_after_the_crop(tmp_path):
    train = layer("Data", "data", more="include { phase: TRAIN } transform_param { crop_size: 9 }")
    test = layer("Data", "data", more="include { phase: TEST } transform_param { crop_size: 5 }")
    _, out = convert(tmp_path, train + test + layer("Flip", "f", "data", more="include { phase: TEST }"))
    columns = layers_of(out)["f_columns"]
    assert len(columns.top) == 5 and columns.include[0].phase == pb.TEST


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (layer("Data", "data") + layer("Flip", "f", "data"), "--backbone"),
        (INPUT + layer("Flip", "f", "data", "data"), "in place"),
        (layer("Data", "data") + depthwise("ConvolutionDepthwise", "data"), "num_output"),
    ],
)
def test_a_stand_in_that_cannot_be_made_is_refused(text, cause, tmp_path):
    message = support.refusal("convert", write(tmp_path, text), "--out", tmp_path / "out")
    assert ":2: layer " in message and cause in message
