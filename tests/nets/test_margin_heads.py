"""The forks' AM-Softmax and ArcFace heads, through `convert` and `--backbone`."""

import math

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import support
from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.system.pycaffe import caffe, pb
from support_nets import conv, convert, fc, inputs, layer, layers_of, python, write

ROWS, VALUES, IDENTITIES = 7, 4, 5
INPUT = inputs(x=(ROWS, VALUES), label=(ROWS,))
UNIT = layer("Normalize", "unit", "x")
NORMALISED = "normalize: true bias_term: false"
FIXED = "param { lr_mult: 0 decay_mult: 0 }"
IN_TRAIN, IN_TEST = "include { phase: TRAIN }", "include { phase: TEST }"
ACCURACY = layer("Accuracy", "top1", "cosines label", more=IN_TEST)


def centres(settings=NORMALISED, more="", bottom="unit"):
    return layer("InnerProduct", "fc6", bottom, "cosines", f"{more} inner_product_param {{ num_output: 5 {settings} }}")


def additive(settings="bias: -0.35", more="", top="margin"):
    more += f" label_specific_add_param {{ {settings} }}"
    return layer("LabelSpecificAdd", "margin", "cosines label", top, more)


def angular(settings="", more=""):
    return layer("CosinAddm", "margin", "cosines label", more=f"{more} cosin_add_m_param {{ {settings} }}")


def combined(settings):
    return layer("CombinedMargin", "margin", "cosines label", more=f"combined_margin_param {{ {settings} }}")


def scale(value=30, more=FIXED, settings="", bottom="margin", top="scores"):
    return layer("Scale", "scale", bottom, top, f"{more} scale_param {{ filler {{ value: {value} }} {settings} }}")


def softmax(more="", bottom="scores", top="loss"):
    return layer("SoftmaxWithLoss", "loss", f"{bottom} label", top, more)


def net(**changed):
    parts = {"start": INPUT, "unit": UNIT, "centres": centres(), "margin": angular(), "scale": scale()}
    return "".join({**parts, "loss": softmax(), **changed}.values())


def forks_loss(x, weights, labels, own_score, factor):
    """`own_score` is what the fork's margin layer makes of the cosine with the own centre."""
    total = 0.0
    for row, label in zip(x, labels):
        scores = [row @ centre / math.sqrt((row @ row + 1e-6) * (centre @ centre + 1e-6)) for centre in weights]
        scores[label] = own_score(scores[label])
        total += math.log(sum(math.exp(factor * score) for score in scores)) - factor * scores[label]
    return total / len(x)


def cosin_add_m(m):
    return lambda cosine: cosine - m * math.sin(m) if cosine <= -math.cos(m) else math.cos(math.acos(cosine) + m)


def label_specific_add(bias):
    return lambda cosine: cosine + bias if cosine > -bias else cosine


def batch(seed=0, spread=3.0):
    """Features, centres and labels. The first row points away from its centre, unless all lie close to theirs."""
    rng = np.random.default_rng(seed)
    weights, labels = rng.normal(size=(IDENTITIES, VALUES)), rng.integers(IDENTITIES, size=ROWS)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)  # as the fork stores them
    x = 2 * weights[labels] + spread * rng.uniform(-1, 1, size=(ROWS, VALUES))
    if spread > 1:
        x[0] = 0.1 - 2 * weights[labels[0]]
    return x, weights, labels


def forks_caffemodel(folder, weights):
    def blobs(array):
        return [{"shape": {"dim": array.shape}, "data": array.ravel().tolist()}]

    layers = [
        {"name": "unit", "type": "Normalize"},
        {"name": "fc6", "type": "InnerProduct", "blobs": blobs(weights)},
        {"name": "margin", "type": "CosinAddm"},
        {"name": "scale", "type": "Scale", "blobs": blobs(np.full(IDENTITIES, 30.0))},
        {"name": "loss", "type": "SoftmaxWithLoss"},
    ]
    return str(write(folder, pb.NetParameter(layer=layers).SerializeToString(), "fork.caffemodel"))


def feed(model, x, labels):
    model.blobs["x"].data[...], model.blobs["label"].data[...] = x, labels
    return model


def our_loss(path, x, weights, labels, phase=caffe.TRAIN):
    model = caffe.Net(str(path), phase, weights=forks_caffemodel(path.parent, weights))
    return float(feed(model, x, labels).forward()["loss"])


@pytest.mark.parametrize(
    ("parts", "own_score", "factor"),
    [
        ({}, cosin_add_m(0.5), 30),
        ({"margin": angular("m: 0.2 transform_test: true"), "scale": scale(64)}, cosin_add_m(0.2), 64),
        ({"margin": combined("m1: 1 m2: 0 m3: 0.2")}, lambda cosine: cosine - 0.2, 30),
        ({"margin": "", "scale": scale(bottom="cosines")}, float, 30),
        ({"scale": "", "loss": softmax(bottom="margin")}, cosin_add_m(0.5), 1),
        ({"scale": layer("Power", "scores", "margin", more="power_param { scale: 8 }")}, cosin_add_m(0.5), 8),
        ({"scale": scale(top="margin"), "loss": softmax(bottom="margin", top="")}, cosin_add_m(0.5), 30),
        ({"unit": layer("Normalize", "unit", "x", "x"), "centres": centres(bottom="x")}, cosin_add_m(0.5), 30),
        ({"loss": softmax("loss_param { normalize: false }")}, cosin_add_m(0.5), 30),
    ],
)
def test_a_head_gives_the_forks_loss_from_the_forks_weights(parts, own_score, factor, tmp_path):
    report, out = convert(tmp_path, net(**parts))
    assert "0 faults" in report and list(layers_of(out)) == ["input", "unit", "fc6"]
    for phase in (caffe.TRAIN, caffe.TEST):
        assert our_loss(out, *batch(), phase) == pytest.approx(forks_loss(*batch(), own_score, factor), rel=1e-4)


@given(st.integers(0, 999), st.integers(0, 150), st.integers(1, 64))
def test_any_angular_head_gives_the_forks_loss(scratch, seed, hundredths, factor):
    m = hundredths / 100
    _, out = convert(scratch, net(margin=angular(f"m: {m}"), scale=scale(factor)))
    expected = forks_loss(*batch(seed), cosin_add_m(m), factor)
    assert our_loss(out, *batch(seed)) == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_a_combined_head_differs_only_past_pi(tmp_path):
    report, out = convert(tmp_path, net(margin=combined("m1: 1 m2: 0.3 m3: 0.2")))
    x, weights, labels = batch()
    x[0] *= -1
    wanted = forks_loss(x, weights, labels, lambda cosine: math.cos(math.acos(cosine) + 0.3) - 0.2, 30)
    assert our_loss(out, x, weights, labels) == pytest.approx(wanted, rel=1e-4) and "below -0.96" in report


@pytest.mark.parametrize("top", ["margin", "cosines", "margin logged"])
def test_an_additive_head_differs_only_on_rows_that_the_fork_spares(top, tmp_path):
    report, out = convert(tmp_path, net(margin=additive(top=top), scale=scale(bottom=top.split()[0])))
    assert "close stand-in: the fork spares a row the margin while its own cosine is 0.35 or less" in report
    close, far = batch(spread=0.8), batch()
    assert our_loss(out, *close) == pytest.approx(forks_loss(*close, label_specific_add(-0.35), 30), rel=1e-4)
    assert our_loss(out, *far) == pytest.approx(forks_loss(*far, lambda cosine: cosine - 0.35, 30), rel=1e-4)
    assert our_loss(out, *far, caffe.TEST) == pytest.approx(forks_loss(*far, float, 30), rel=1e-4)


@pytest.mark.parametrize("rule", ["", IN_TRAIN, "exclude { phase: TEST }", 'exclude { stage: "deploy" }'])
def test_the_test_net_scores_the_trained_centres_without_the_margin(rule, tmp_path):
    parts = {"margin": additive(more=rule), "scale": scale(more=FIXED + rule), "loss": softmax(rule)}
    report, out = convert(tmp_path, net(**parts) + ACCURACY)
    assert ":7: layer 'top1': removed this Accuracy" in report and "0 faults" in report
    assert ("in the place of the Accuracy" in report) == ("phase" in rule)
    settings = f'net: "{out}" base_lr: 0.01 lr_policy: "fixed" test_iter: 1 test_interval: 1'
    solver = caffe.get_solver(str(write(tmp_path, settings, "solver")))
    x, weights, labels = batch()
    solver.net.copy_from(forks_caffemodel(tmp_path, weights))
    feed(solver.net, x, labels), feed(solver.test_nets[0], x, labels)
    solver.step(3)
    trained = solver.net.params["fc6"][0].data.astype(float)
    assert np.abs(trained - weights).max() > 0.01
    assert solver.test_nets[0].forward() == {"loss": pytest.approx(forks_loss(x, trained, labels, float, 30), rel=1e-4)}


def test_the_features_get_the_forks_gradient(tmp_path):
    _, out = convert(tmp_path, "force_backward: true\n" + net(loss=softmax("loss_weight: 0.5")))
    x, weights, labels = batch()
    model = feed(caffe.Net(str(out), caffe.TRAIN, weights=forks_caffemodel(tmp_path, weights)), x, labels)
    model.forward()
    model.backward()
    for index in np.ndindex(*x.shape):
        step = np.zeros_like(x)
        step[index] = 1e-6
        above, below = (forks_loss(moved, weights, labels, cosin_add_m(0.5), 30) for moved in (x + step, x - step))
        assert model.blobs["x"].diff[index] == pytest.approx(0.5 * (above - below) / 2e-6, rel=1e-3, abs=1e-4)


def test_the_param_block_and_a_weight_of_zero_are_kept(tmp_path):
    block = 'param { name: "w" lr_mult: 10 decay_mult: 2 }'
    loss = layers_of(convert(tmp_path, net(centres=centres(more=block), loss=softmax("loss_weight: 0")))[1])["fc6"]
    assert list(loss.param) == [pb.ParamSpec(name="w", lr_mult=10, decay_mult=2)] and loss.loss_weight == [0]
    assert yaml.safe_load(loss.python_param.param_str)["watch_only"]


def test_a_plain_softmax_beside_the_head_stays(tmp_path):
    plain = fc("z", "x", inner="normalize: false") + layer("SoftmaxWithLoss", "plain", "z label")
    _, out = convert(tmp_path, net() + plain + layer("Accuracy", "top1", "z label"))
    assert list(layers_of(out)) == ["input", "unit", "fc6", "z", "plain", "top1"]


@pytest.mark.parametrize(
    ("parts", "name", "cause"),
    [
        ({"centres": centres("normalize: true")}, "fc6", "bias term"),
        ({"centres": centres("bias_term: false")}, "fc6", "centres are not normalised"),
        ({"centres": centres(NORMALISED + " transpose: true")}, "fc6", "transposed"),
        ({"centres": centres(NORMALISED + " axis: 2")}, "fc6", "axis 2"),
        ({"centres": centres(bottom="x")}, "fc6", "L2 normalisation"),
        ({"centres": centres(bottom="unit x")}, "fc6", "holds the centres itself"),
        ({"centres": centres(more="propagate_down: false")}, "fc6", "propagate_down"),
        ({"unit": UNIT + layer("Dropout", "drop", "unit", "unit", IN_TRAIN)}, "fc6", "L2 normalisation"),
        ({"centres": centres(more=IN_TRAIN) + centres(more=IN_TEST)}, "loss", "other layers in TEST"),
        ({"margin": additive("bias_base: 0 bias_gamma: -5e-5 iteration: 0")}, "margin", "annealed"),
        ({"margin": additive("bias: 0.35")}, "margin", "found bias 0.35"),
        ({"margin": combined("")}, "margin", "found m1 4"),
        ({"margin": angular("m: 2")}, "fc6", "angular_margin"),
        ({"margin": angular(more="loss_weight: 1")}, "margin", "loss_weight"),
        ({"margin": layer("CosinAddm", "margin", "cosines x")}, "margin", "the loss's labels"),
        ({"centres": centres() + layer("Power", "early", "cosines", "cosines")}, "margin", "follows a scale"),
        ({"scale": scale(more="")}, "scale", "learnt"),
        ({"scale": scale(settings="bias_term: true")}, "scale", "bias term"),
        ({"scale": scale(bottom="margin label")}, "scale", "comes from a blob"),
        ({"scale": scale('1 type: "gaussian"')}, "scale", "filler 'gaussian'"),
        ({"scale": scale(-1)}, "fc6", "scale"),
        ({"scale": layer("Power", "scores", "margin", more="power_param { power: 2 }")}, "scores", "a power"),
        ({"loss": softmax("loss_param { ignore_label: -1 }")}, "loss", "ignore_label"),
        ({"loss": softmax("loss_param { normalization: NONE }")}, "loss", "sums over the rows"),
        ({"loss": softmax() + layer("Softmax", "prob", "scores")}, "prob", "it reads 'scores'"),
        ({"margin": "", "scale": "", "loss": ""}, "fc6", "only within a margin head"),
    ],
)
def test_a_head_of_another_meaning_is_refused(parts, name, cause, tmp_path):
    message = support.refusal("convert", write(tmp_path, net(**parts)), "--out", tmp_path / "out")
    assert message.count(": layer '") == 1 and cause in message.split(f"layer {name!r}: ")[1]
    assert not (tmp_path / "out").exists()


IMAGES = layer("Data", "data", "", "data label") + conv("conv", "data") + fc("x", "conv")
OUR_LOSSES = {"ArcFaceLoss": "{identities: 5}", "TripletLoss": "", "SupConLoss": ""}


def our_head(kind, more=""):
    unit = python("L2Normalize", "unit", "x", module="caffe_siamese")
    return unit + python(kind, "loss", "unit label", more=more, module="caffe_siamese", options=OUR_LOSSES[kind])


@pytest.mark.parametrize(
    "head",
    [
        *(net(start="", margin=margin) + ACCURACY for margin in (additive(), angular(), combined(""))),
        net(start="", loss=layer("FocalLoss", "loss", "scores label")),
        *(our_head(kind, "loss_weight: 1") for kind in OUR_LOSSES),
    ],
)
def test_a_backbone_leaves_the_head_out(head, tmp_path):
    backbone = ImportedNet(str(write(tmp_path, IMAGES + head)), None, [])
    assert backbone.normalizes and [one.name for one in backbone.tower((3, 8, 8)).layers] == ["conv", "x"]


def test_a_backbone_cannot_keep_normalised_weights(tmp_path):
    with pytest.raises(InputError, match="layer 'fc6': a normalised InnerProduct"):
        ImportedNet(str(write(tmp_path, net(start=IMAGES))), "cosines", []).tower((3, 8, 8))


@pytest.mark.parametrize("kind", OUR_LOSSES)
def test_our_losses_need_a_weight(kind, tmp_path):
    assert "layer 'loss': a Python loss with no loss_weight" in convert(tmp_path, INPUT + our_head(kind))[0]
