"""`convert`: each rewrite, each fault, and a converted net at work."""

import numpy as np
import pytest
import yaml

import support
from caffe_siamese_tools.system.pycaffe import caffe
from support_nets import conv, convert, fc, inputs, layer, layers_of, python, random_weights, write

PAIRS = layer("Identity2Verify", "pairs", "fc label", "a b sim", "slice_param { axis: 0 }")
LOSS = layer("ContrastiveLoss", "loss", "a b sim", more="loss_weight: 0.3 contrastive_loss_param { margin: 0.2 }")
FILLER = 'weight_filler { type: "msra" alpha: 0.25 }'
VECTORS = inputs(a=(6, 4), b=(6, 4), la=(6,), lb=(6,))


def images(settings, more=""):
    return layer("ImageData", "data", "", "data label", f"{more} image_data_param {{ {settings} }}")


def pair_data(options):
    return python("PairData", "data", "", "data label", module="caffe_siamese", options=options)


def run(path, **values):
    net = caffe.Net(str(path), caffe.TEST)
    for name, value in values.items():
        net.blobs[name].data[...] = value
    return {name: value.copy() for name, value in net.forward().items()}


@pytest.mark.native_data
def test_a_forks_net_loads_its_weights_and_trains_on_whole_pairs(faces, tmp_path):
    lines = [f"person{person}/{image:02}.png {person}" for person in range(6) for image in range(2)]
    listed = write(tmp_path, "\n".join(lines), "list.txt")
    source = f'source: "{listed}" root_folder: "{faces}/" batch_size: 4 new_height: 12 new_width: 10'
    transform = "transform_param { mean_value: 127.5 scale: 0.0078125 }"
    body = conv("conv", "data", inner=FILLER) + layer("Insanity", "act", "conv", "conv") + fc("fc", "conv")
    fork = images(source + " shuffle: true pair_size: 2", transform) + body + layer("Normalize", "unit", "fc", "fc")
    report, out = convert(tmp_path, fork + PAIRS + LOSS)
    for said in ("3.1% wider", "exact in TEST", "dropped slice_param", "cannot be written in place", "0 faults"):
        assert said in report
    stock = write(tmp_path, images(source, transform) + conv("conv", "data") + fc("fc", "conv"), "stock")
    theirs = random_weights(stock, tmp_path / "w")
    solver = caffe.get_solver(str(write(tmp_path, f'net: "{out}" base_lr: 0.1 lr_policy: "fixed"', "solver")))
    solver.net.copy_from(str(tmp_path / "w"))
    assert np.array_equal(solver.net.params["fc"][0].data, theirs.params["fc"][0].data)
    native = [image for _ in range(3) for image in theirs.forward() and theirs.blobs["data"].data.copy()]
    order = []
    for _ in range(6):
        solver.step(1)
        assert solver.net.blobs["sim"].data.all()
        order += solver.net.blobs["label"].data[::2].astype(int).tolist()
        np.testing.assert_allclose(solver.net.blobs["data"].data[0], native[2 * order[-2]], atol=0.01)
    assert sorted(order[:6]) == list(range(6)) and order[:6] != order[6:]
    assert not np.array_equal(solver.net.params["conv"][0].data, theirs.params["conv"][0].data)


@pytest.mark.parametrize("settings", ["margin: 0", "margin: 4", "margin: 9 legacy_version: true"])
def test_the_four_bottom_loss_is_the_native_one_on_equal_labels(settings, tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 6, 4))
    la, lb = np.array([[1, 2, 3, 4, 5, 6], [1, 2, 0, 4, 0, 0]])
    more = f"contrastive_loss_param {{ {settings} }}"
    _, out = convert(tmp_path, VECTORS + layer("ContrastiveLoss", "loss", "a b la lb", "", more))
    native = write(tmp_path, VECTORS + layer("ContrastiveLoss", "loss", "a b la", more=more), "native")
    assert run(out, a=a, b=b, la=la, lb=lb)["loss"] == pytest.approx(run(native, a=a, b=b, la=la == lb)["loss"], 1e-5)
    assert layers_of(out)["loss"].loss_weight == [1]


def test_the_loss_is_swapped_there_and_back(tmp_path):
    more = "include { phase: TRAIN } loss_weight: 0.3 contrastive_loss_param { margin: 0.2 }"
    text = VECTORS + layer("ContrastiveLoss", "loss", "a b la", more=more)
    before = layers_of(convert(tmp_path, text)[1])
    _, out = convert(tmp_path, text, "--loss", "ours")
    assert yaml.safe_load(layers_of(out)["loss"].python_param.param_str) == {"margin": 0.2}
    assert layers_of(convert(tmp_path, out.read_text(), "--loss", "native")[1]) == before


@pytest.mark.parametrize("options", [[], ["--loss", "ours"], ["--loss", "native"]])
@pytest.mark.parametrize("bottoms", ["a b la", "a b la lb"])
def test_the_legacy_loss_is_never_left_to_caffe(bottoms, options, tmp_path):
    more = "contrastive_loss_param { margin: 0.2 legacy_version: true }"
    report, out = convert(tmp_path, VECTORS + layer("ContrastiveLoss", "loss", bottoms, more=more), *options)
    loss = layers_of(out)["loss"]
    assert loss.type == "Python" and loss.loss_weight == [1] and "wrong gradient on a GPU" in report
    assert yaml.safe_load(loss.python_param.param_str) == {"margin": 0.2, "legacy_version": True}


def test_a_loss_with_labels_cannot_be_native(tmp_path):
    report, _ = convert(tmp_path, VECTORS + layer("ContrastiveLoss", "loss", "a b la lb"), "--loss", "native")
    assert "stays a Python layer" in report


@pytest.mark.parametrize("kind", ["Normalize", "Normalization", "Norm", "L2Norm", "L2Normalize", "L2Normalization"])
def test_normalizing_in_place_reaches_the_readers_of_every_phase(kind, tmp_path):
    reader = layer("Power", "seen", "a", more="include { phase: TEST }")
    _, out = convert(tmp_path, inputs(a=(1, 2)) + layer(kind, "unit", "a", "a") + reader)
    np.testing.assert_allclose(run(out, a=[3, 4])["seen"], [[0.6, 0.8]], rtol=1e-5)


def test_insanity_becomes_its_mean_slope(tmp_path):
    _, out = convert(tmp_path, inputs(a=(1, 2)) + layer("Insanity", "y", "a", more="insanity_param { lb: 3 ub: 8 }"))
    np.testing.assert_allclose(run(out, a=[-1, 2])["y"], [[-np.mean(1 / np.linspace(3, 8, 10**5)), 2]], rtol=1e-4)


def test_what_would_abort_caffe_is_mended(tmp_path):
    twice = layer("Power", "first", "a", "y") + layer("Power", "second", "a", "y", "power_param { scale: 2 }")
    report, out = convert(tmp_path, inputs(a=(1,)) + twice + layer("Accuracy", "top1", "a label"))
    assert ":3: layer 'second': its top 'y' was written twice" in report and "removed this Accuracy" in report
    assert run(out, a=1) == {"y": 1, "y_2": 2}


def test_the_old_syntax_is_upgraded_with_the_forks_fields(tmp_path):
    text = """layers { name: "data" type: IMAGE_DATA top: "a" top: "sim" image_data_param { source: "x" pair_size: 2 } }
              layers { name: "loss" type: CONTRASTIVE_LOSS bottom: "a" bottom: "a" bottom: "sim" top: "loss" }"""
    report, out = convert(tmp_path, text)
    assert "upgraded" in report and ":2: layer 'loss': a loss of the old syntax" in report
    assert layers_of(out)["data"].python_param.layer == "PairData"


def test_a_private_python_layer_passes_through(tmp_path):
    text = VECTORS + python("Mine", "mine", "a", options="#1")
    report, out = convert(tmp_path, text)
    assert "theirs.Mine passes through" in report and layers_of(out) == layers_of(write(tmp_path, text))


SPLIT = fc("fc", "data") + PAIRS + LOSS
SHARED = 'param { name: "w" } param { name: "b" }'


def towers(first, second):
    return inputs(x=(2, 3), y=(2, 3), sim=(2,)) + fc("a", "x", first) + fc("b", "y", second) + LOSS


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (images("batch_size: 4 shuffle: true") + SPLIT, ":1: layer 'data': its shuffle breaks"),
        (images("batch_size: 6 shuffle: true pair_size: 3") + SPLIT, "blocks of 3"),
        (images("batch_size: 4 rand_skip: 9") + SPLIT, "rand_skip"),
        (images("batch_size: 5") + SPLIT, "odd batch of 5"),
        (images("batch_size: 5 pair_size: 2") + SPLIT, "odd batch of 5"),
        (pair_data("{batch_size: 011}") + SPLIT, "odd batch of 11"),
        (pair_data("{source: 2020-13-45}") + SPLIT, None),
        (inputs(data=(3, 2), label=(3,)) + SPLIT, "odd batch of 3"),
        (inputs(x=(3, 2)) + layer("Slice", "s", "x", "a b", "slice_param { axis: 0 }"), "odd batch of 3"),
        (VECTORS + python("TripletLoss", "loss", "a b"), "no loss_weight"),
        (VECTORS + LOSS, "nothing makes its bottom 'sim'"),
        (VECTORS + fc("fc", "a") + layer("PReLU", "fc", "b", "c"), "shares its name"),
        (towers(SHARED, 'param { name: "w" }'), "layer 'b': the towers do not share its parameter 1;"),
        (towers(SHARED, SHARED), None),
        (images("batch_size: 4") + SPLIT, None),
        (VECTORS + python("TripletLoss", "loss", "a b", more="loss_weight: 1"), None),
    ],
)
def test_faults_are_reported(text, fault, tmp_path):
    faults = "\n".join(line for line in convert(tmp_path, text)[0].splitlines() if line.startswith("FAULT"))
    assert fault in faults if fault else not faults


@pytest.mark.parametrize(
    ("lines", "causes"),
    [
        (
            layer("Warp", "f", "a")
            + layer("Normalize", "n", "a", more="norm_param { across_spatial: false }")
            + fc("fc", "a", inner='weight_filler { type: "orthogonal" }'),
            ["type 'Warp' (line 2)", "field 'norm_param' (line 3)", "filler type 'orthogonal' (line 4)"],
        ),
        (
            layer("Normalize", "n", "a", more='normalize_param { normalize_type: "L1" }')
            + layer("Insanity", "i", "a", more="insanity_param { lb: 0 }"),
            [":2: layer 'n': only a plain L2", ":3: layer 'i': found lb 0"],
        ),
    ],
)
def test_all_that_has_no_stand_in_is_refused_at_once(lines, causes, tmp_path):
    message = support.refusal("convert", write(tmp_path, VECTORS + lines), "--out", tmp_path / "out")
    assert all(cause in message for cause in causes) and not (tmp_path / "out").exists()


def test_an_unknown_type_is_named_once_with_its_lines(tmp_path):
    warps = "".join(layer("Warp", name, "a", more="warp_param { turns: 1 }") for name in "xyz")
    message = support.refusal("convert", write(tmp_path, VECTORS + warps), "--out", tmp_path / "out")
    assert message.count("Warp") == message.count("warp_param") == 1
    assert "the layer type 'Warp' (lines 2, 3, 4)" in message


def test_the_refusal_of_a_forks_loss_points_to_backbone(tmp_path):
    loss = layer("CenterLoss", "pull", "fc label", more="center_loss_param { num_output: 7 }")
    source = write(tmp_path, images("batch_size: 4") + fc("fc", "data") + loss)
    assert "--backbone" in support.refusal("convert", source, "--out", tmp_path / "out")


def test_nothing_is_overwritten_unasked(tmp_path):
    source, other = write(tmp_path, VECTORS), write(tmp_path, "mine", "other")
    (tmp_path / "link").symlink_to(source)
    assert "is the input" in support.refusal("convert", source, "--out", tmp_path / "link", "--force")
    assert "already exists" in support.refusal("convert", source, "--out", other)
    assert (source.read_text(), other.read_text()) == (VECTORS, "mine")
