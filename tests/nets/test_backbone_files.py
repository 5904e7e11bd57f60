"""`--backbone FILE`, `--feature` and `--weights`."""

import json

import numpy as np
import pytest

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.importing.stated_input import StatedInput
from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.system.pycaffe import caffe
from support_nets import OLD_INPUT, conv, fc, generate, inputs, layer, layers_of, python, random_weights, write

PINNED = "batch_norm_param { use_global_stats: true }"
FROZEN = "param { lr_mult: 0 }"
DEPLOY = (
    OLD_INPUT
    + conv("data", "image", FROZEN, "bias_term: false")
    + layer("BatchNorm", "bn", "data", "data", PINNED)
    + layer("Scale", "scale", "data", "data", "scale_param { bias_term: true }")
    + layer("PReLU", "prelu", "data", "data")
    + fc("fc", "data")
    + layer("Dropout", "drop", "fc", "fc")
    + fc("scores", "fc")
    + layer("Softmax", "prob", "scores")
)
V1_TRAIN_VAL = """
layers { name: "data" type: DATA top: "data" top: "label" include { phase: TRAIN }
  data_param { source: "absent" batch_size: 9 crop_size: 12 scale: 0.01 mean_file: "absent" } }
layers { name: "data" type: DATA top: "data" top: "label" include { phase: TEST } data_param { source: "absent" } }
layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 1 blobs_lr: 2
  convolution_param { num_output: 4 kernel_size: 3 engine: CUDNN } }
layers { name: "drop" type: DROPOUT bottom: "conv" top: "conv" }
layers { name: "fc8" type: INNER_PRODUCT bottom: "conv" top: "fc8" inner_product_param { num_output: 7 } }
layers { name: "loss" type: SOFTMAX_LOSS bottom: "fc8" bottom: "label" }
"""
DATA = layer("Data", "data", "", "data label")
BODY = conv("conv", "data") + fc("fc", "conv")
TWIN = conv("conv_p", "data_p") + fc("fc_p", "conv_p")
SHAPE = 3, 12, 10


def head(name, bottom, more=""):
    return fc(name, bottom) + layer("SoftmaxWithLoss", f"{name}_loss", f"{name} label", more=more)


def imported(folder, text, feature=None):
    notes = []
    return ImportedNet(str(write(folder, text)), feature, notes), notes


def step(run):
    solver = caffe.get_solver(str(run / "solver.prototxt"))
    solver.step(2)
    gradient = next(blobs for name, blobs in solver.net.params.items() if name != "pair_data")[0].diff
    assert np.isfinite(gradient).all() and gradient.any()
    return solver


@pytest.fixture(autouse=True)
def in_the_run(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_deploy_net_trains_from_scratch(layout, faces, tmp_path):
    said = generate(faces, tmp_path, DEPLOY, "--layout", layout, "--identification-weight", 1)
    assert "feature: 'fc', the blob before the classifier 'scores'" in said
    solver = step(tmp_path / "run")
    net = solver.net
    assert net.blobs["data"].data.shape == (16, *SHAPE) and "scores" not in net.params
    assert net.params["bn"][2].data[0] > 0  # statistics were gathered
    assert net.blobs["fc"].data.all() and not net.blobs["drop"].data.all()  # only the classifier sees dropout
    if layout == "towers":
        for name in ("data", "bn", "scale", "prelu", "fc"):
            for index in range(len(net.params[name])):
                assert np.shares_memory(net.params[name][index].data, net.params[f"{name}_p"][index].data)


def test_with_the_same_weights_the_deploy_net_gives_the_original_feature(faces, tmp_path):
    original = random_weights(write(tmp_path, DEPLOY), tmp_path / "w")
    said = generate(
        faces, tmp_path, DEPLOY, "--weights", tmp_path / "w", "--embedding-size", 3, "--learning-rate", 1e-4
    )
    assert "data, bn, scale, prelu, fc\n" in said and "starting fresh: embedding\n" in said
    (initial,) = (tmp_path / "run").rglob("*.caffemodel")
    ours = caffe.Net(str(tmp_path / "run/deploy.prototxt"), caffe.TEST, weights=str(initial))
    ours.blobs["data"].data[...] = original.blobs["image"].data[...] = np.random.default_rng(0).normal(size=SHAPE)
    original.forward()
    assert ours.forward()["embedding"].shape == (1, 3)
    np.testing.assert_allclose(ours.blobs["fc"].data[0], original.blobs["fc"].data[0], rtol=1e-4)
    layers = layers_of(tmp_path / "run/train.prototxt")
    assert layers["bn"].batch_norm_param.use_global_stats and layers["data"].param[0].lr_mult == 0


def test_an_old_train_val_net_trains_on_a_flattened_map(faces, tmp_path):
    generate(faces, tmp_path, V1_TRAIN_VAL, "--native", "--no-normalize")
    solver = step(tmp_path / "run")
    assert solver.net.blobs["embedding"].data.shape == (16, 4 * 10 * 10)
    assert layers_of(tmp_path / "run/train.prototxt")["conv"].param[1].lr_mult == 2


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (conv("other", "image"), "matches no layer: it has other"),
        (fc("fc", "image"), "layer 'fc' has weights of shape [(5, 360), (5,)], but the net wants [(5, 320), (5,)]"),
    ],
)
def test_weights_that_do_not_fit_are_refused(other, cause, faces, tmp_path):
    random_weights(write(tmp_path, OLD_INPUT + other), tmp_path / "w")
    assert cause in generate(faces, tmp_path, DEPLOY, "--weights", tmp_path / "w", status=2)


PAIR_LOSS = layer("ContrastiveLoss", "loss", "a b sim")
UNIT = DATA + BODY + layer("Normalize", "unit", "fc")
CENTRES = layer("Parameter", "w", more="parameter_param { shape { dim: [7, 5] } }") + layer("Normalize", "centres", "w")
SOFTMAX = layer("SoftmaxWithLoss", "loss", "z label")
METRIC_LOSS = layer("GeneralContrastiveLoss", "loss", "z label")
KINDS = {
    "distances to centres, with an Accuracy": UNIT
    + CENTRES
    + layer("InnerDistance", "z", "unit centres")
    + layer("Accuracy", "top1", "z label")
    + METRIC_LOSS,
    "distances to centres": UNIT + CENTRES + layer("InnerDistance", "z", "unit centres label") + METRIC_LOSS,
    "centres as the first bottom": UNIT + CENTRES + layer("MatMul", "z", "centres unit") + SOFTMAX,
    "distances to centres of its own": UNIT
    + layer("InnerDistance", "z", "unit", more="inner_distance_param { num_output: 7 }")
    + METRIC_LOSS,
    "an InnerProduct with its weights as a bottom": UNIT
    + CENTRES
    + layer("InnerProduct", "cosines", "unit centres")
    + layer("Scale", "z", "cosines")
    + SOFTMAX,
    "an additive margin": UNIT
    + fc("cosines", "unit", inner="normalize: true")
    + layer("LabelSpecificAdd", "margin", "cosines label", more="label_specific_add_param { bias: -0.35 }")
    + layer("Parameter", "s")
    + layer("Scale", "z", "margin s")
    + SOFTMAX,
    "a margin in Python": UNIT + fc("cosines", "unit") + python("Arc", "z", "cosines label") + SOFTMAX,
    "a classifier in Python": DATA + BODY + python("Arc", "z", "fc label", options="num_classes: 7") + SOFTMAX,
    "a stretched unit vector": UNIT + layer("Scale", "long", "unit") + fc("z", "long") + SOFTMAX,
    "a unit vector stretched in place": UNIT
    + layer("Power", "long", "unit", "unit", "power_param { scale: 30 }")
    + layer("Dropout", "drop", "unit", "unit")
    + fc("z", "unit")
    + SOFTMAX,
    "a nameless classifier of unit vectors": UNIT + layer("Cosine", "z", "unit") + SOFTMAX,
    "a nameless classifier that counts classes": DATA
    + BODY
    + layer("Arc", "z", "fc label", more="arc_param { num_output: 7 }")
    + SOFTMAX,
    "a fork's softmax": DATA + BODY + fc("z", "fc") + layer("FocalLoss", "loss", "z label"),
    "a loss that holds its classifier": DATA
    + BODY
    + layer("AMSoftmaxLoss", "loss", "fc label", more="am_param { num_output: 7 }"),
    "a centre loss": DATA + BODY + layer("CenterLoss", "pull", "fc label", more="center_loss_param { num_output: 7 }"),
    "a centre loss beside a softmax": DATA + BODY + layer("CenterLoss", "pull", "fc label") + head("z", "fc"),
    "a head for same or different": DATA
    + BODY
    + head("z", "fc")
    + layer("PairEuclidean", "gaps", "fc")
    + layer("InnerProduct", "same", "gaps", more="inner_product_param { num_output: 2 }")
    + layer("SoftmaxWithLoss", "pair_loss", "same label"),
    "a fork's miner": DATA
    + BODY
    + layer("Norm", "unit", "fc")
    + layer("TripletMiner", "mine", "unit label", "a p n")
    + layer("TripletLoss", "loss", "a p n"),
    "auxiliary heads": DATA + BODY + head("main", "fc") + head("aux", "conv", "loss_weight: 0.3"),
    "heads of equal weight": DATA + BODY + head("aux", "conv") + head("main", "fc"),
    "a head on each tower": DATA + layer("Data", "data_p") + BODY + TWIN + head("a", "fc") + head("b", "fc_p"),
    "a convolution as classifier": DATA
    + BODY
    + layer("Dropout", "drop", "fc")
    + conv("conv10", "drop")
    + layer("Pooling", "pool10", "conv10")
    + layer("Softmax", "prob", "pool10"),
    "a leftover Accuracy": inputs(data=(1, *SHAPE)) + BODY + fc("z", "fc") + layer("Accuracy", "top1", "z label"),
    "no classifier": inputs(data=(1, *SHAPE)) + BODY + layer("Normalize", "unit", "fc"),
    "a fork's classifier": DATA
    + BODY
    + layer("MarginInnerProduct", "z", "fc label", more="margin_param { m: 4 }")
    + layer("SoftmaxWithLoss", "loss", "z label"),
    "Python data and loss": python("Feed", "feed", "", "data label") + BODY + python("TripletLoss", "loss", "fc label"),
    "a fork's pairs": DATA
    + BODY
    + layer("Identity2Verify", "pairs", "fc label", "x y sim")
    + layer("Normalize", "a", "x")
    + layer("Normalize", "b", "y")
    + PAIR_LOSS,
    "a private split": DATA + BODY + python("Split", "pairs", "fc label", "a b sim") + PAIR_LOSS,
    "joined batches": layer("Data", "left", "", "left sim")
    + layer("Data", "right")
    + layer("Concat", "data", "left right", more="concat_param { axis: 0 }")
    + BODY
    + layer("Slice", "halves", "fc", "a b", "slice_param { slice_dim: 0 }")
    + PAIR_LOSS,
    "pairs stacked as channels": layer("Data", "pairs", "", "pairs sim")
    + layer("Slice", "sides", "pairs", "data data_p")
    + BODY
    + TWIN
    + layer("ContrastiveLoss", "loss", "fc fc_p sim"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_feature_is_found_and_the_rest_left_out(kind, tmp_path):
    net, notes = imported(tmp_path, KINDS[kind])
    assert notes[0].startswith("feature: 'fc', ")
    assert [one.name for one in net._layers] == ["conv", "fc"]


def test_a_scale_per_channel_after_a_normalization_is_kept_unless_it_feeds_a_classifier(tmp_path):
    assert imported(tmp_path, UNIT + layer("Scale", "out", "unit"))[1] == ["feature: 'out', the net's last blob"]


def test_attention_is_not_taken_for_a_classifier(tmp_path):
    _, notes = imported(tmp_path, DATA + BODY + layer("Softmax", "gate", "fc") + layer("Eltwise", "out", "fc gate"))
    assert notes == ["feature: 'out', the net's last blob"]


def test_batch_norm_written_once_per_phase_becomes_one_that_follows_the_phase(tmp_path):
    both = layer("BatchNorm", "bn", "fc", more="include { phase: TRAIN } " + PINNED.replace("true", "false"))
    both += layer("BatchNorm", "bn", "fc", more="include { phase: TEST } " + PINNED)
    norm = imported(tmp_path, DATA + BODY + both + head("z", "bn"))[0].tower(SHAPE).layers[2:]
    assert [(one.name, len(one.include), one.batch_norm_param.ListFields()) for one in norm] == [("bn", 0, [])]


def test_a_deploy_net_keeps_its_test_only_layers(tmp_path):
    net, _ = imported(
        tmp_path, inputs(data=(1, *SHAPE)) + BODY + layer("TanH", "t", "fc", "fc", "include { phase: TEST }")
    )
    assert [one.name for one in net._layers] == ["conv", "fc", "t"]


TRANSFORM = "transform_param { crop_size: 8 scale: 0.2 mean_value: [1, 2, 3] } "
FROM_TRANSFORM = {"channels": 3, "mean": (1, 2, 3), "scale": 0.2, "crop": 8, "reads_images": True}


@pytest.mark.parametrize(
    ("source", "stated"),
    [
        ('input: "data" input_shape { dim: [1, 1, 9, 7] }', {"channels": 1, "size": (9, 7)}),
        (inputs(label=(4,), data=(4, 3, 9, 7)), {"channels": 3, "size": (9, 7)}),
        (layer("Data", "data", more=TRANSFORM), FROM_TRANSFORM),
        (
            layer("ImageData", "data", more=TRANSFORM + "image_data_param { new_height: 9 new_width: 10 }"),
            {**FROM_TRANSFORM, "size": (9, 10)},
        ),
        (
            layer("MemoryData", "data", more=TRANSFORM + "memory_data_param { channels: 3 height: 8 width: 8 }"),
            {**FROM_TRANSFORM, "size": (8, 8)},
        ),
        (inputs(pairs=(4, 6, 9, 7)) + layer("Slice", "s", "pairs", "data b"), {"channels": 3, "size": (9, 7)}),
        (
            layer("Data", "x") + layer("Slice", "s", "x", "data b", "slice_param { slice_point: 1 }"),
            {"channels": 1, "reads_images": True},
        ),
        (python("Feed", "data"), {}),
        (
            layer("ReidData", "data", more=TRANSFORM + "reid_param { new_height: 9 new_width: 10 }"),
            {**FROM_TRANSFORM, "size": (9, 10)},
        ),
        (
            layer(
                "ReidData", "data", more="reid_param { new_height: 9 new_width: 7 is_color: false jitter { scale: 2 } }"
            ),
            {"channels": 1, "size": (9, 7), "reads_images": True},
        ),
        (
            layer("TripletData", "data", more="image_data_param { new_height: 9 new_width: 7 is_color: false }"),
            {"channels": 1, "size": (9, 7), "reads_images": True},
        ),
        (
            layer("FaceData", "data", more="p { crop_size: 8 scale: 0.2 mean_value: 1 mean_value: 2 mean_value: 3 }"),
            FROM_TRANSFORM,
        ),
        (
            layer("FaceData", "data", more="p { mean_file: 'm' new_height: 0 new_width: 0 }"),
            {"mean_file": "m", "mean": (0,), "scale": 1, "reads_images": True},
        ),
        (
            layer(
                "FaceData", "data", more="transform_param { crop_h: 8 crop_w: 8 resize_param { height: 9 width: 9 } }"
            ),
            {"size": (9, 9), "crop": 8, "mean": (0,), "scale": 1, "reads_images": True},
        ),
        (layer("Data", "data", more="data_param { new_height: 9 new_width: 7 }"), {"reads_images": True}),
    ],
)
def test_the_input_is_read_from_the_net(source, stated, tmp_path):
    net, _ = imported(tmp_path, source + BODY)
    assert net.stated_input() == StatedInput(**stated)


@pytest.mark.parametrize(
    ("text", "feature", "cause"),
    [
        (DATA + BODY, "fc7", "has no blob 'fc7'; its last are fc, conv"),
        (DATA + BODY, "data", "is the input itself"),
        (DATA + BODY + layer("Eltwise", "sum", "fc label"), None, "depends on data, label"),
        (DATA + layer("Warp", "f", "data", "data") + BODY, None, r"type 'Warp' \(line 2\)"),
        (DATA + python("Blur", "f", "data", "data") + BODY, None, ":2: layer 'f' needs Python"),
        (DATA + BODY + layer("PReLU", "conv", "fc"), None, ":4: layer 'conv' shares its name"),
        (DATA + BODY + layer("Warp", "z", "fc") + layer("Softmax", "p", "z"), None, ":4: layer 'z': cannot tell"),
        (DATA + BODY + layer("Norm", "n", "fc", more='normalize_param { normalize_type: "L1" }'), None, "--feature fc"),
        (DATA + BODY + layer("Normalize", "n", "fc", more="norm_param { channel_shared: false }"), None, "plain L2"),
        (DATA + conv("conv", "data") + layer("Norm", "n", "conv") + fc("fc", "n"), None, "normalises a map"),
        (layer("FaceData", "data", more="face_param { new_height: tall }") + BODY, None, "new_height tall"),
        (layer("FaceData", "data", more="face_param { new_height: -4 }") + BODY, None, "new_height -4"),
        (DATA + BODY + layer("Reshape", "r", "fc", more="reshape_param { shape { dim: [2, 5] } }"), None, "not run"),
        (inputs(data=(1, 81)) + BODY, None, r"input of shape \(1, 81\)"),
        (DATA + BODY + layer("Eltwise", "sum", "fc conv"), None, "does not run .* layer 'sum': Check failed"),
        (DATA + BODY + layer("Concat", "twice", "fc fc", more="concat_param { axis: 0 }"), "twice", "give 4 rows"),
    ],
)
def test_a_net_that_cannot_be_a_backbone_is_refused(text, feature, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        net, _ = imported(tmp_path, text, feature)
        net.stated_input()
        net.tower(SHAPE)


def test_an_input_that_is_neither_grey_nor_colour_is_refused(faces, tmp_path):
    assert "4 channels" in generate(faces, tmp_path, inputs(data=(1, 4, 9, 9)) + BODY, status=2)


def test_a_forks_data_layer_gives_the_size_and_the_crop(faces, tmp_path):
    more = "transform_param { crop_size: 14 } reid_param { new_height: 16 new_width: 16 }"
    generate(faces, tmp_path, layer("ReidData", "in", "", "data label", more) + BODY)
    stored = json.loads((tmp_path / "run/model.json").read_text())["preprocessing"]
    assert (stored["height"], stored["width"], stored["crop"]) == (16, 16, 14)


def test_a_crop_that_is_not_square_becomes_the_size_and_says_so(tmp_path):
    more = "p { new_height: 20 new_width: 10 crop_h: 16 crop_w: 8 }"
    net, notes = imported(tmp_path, layer("ReidData", "data", more=more) + BODY)
    assert (net.stated_input().size, net.stated_input().crop) == ((16, 8), None)
    assert len(notes) == 2 and "only square crops" in notes[1]


def test_a_given_size_overrides_the_nets(faces, tmp_path):
    assert "on 3 x 5 x 5 images" in generate(faces, tmp_path, inputs(data=(1, 3, 9, 9)) + BODY, "--size", 5)
