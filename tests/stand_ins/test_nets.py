"""Whole nets with stand-ins: their wiring, their training, and their files."""

import gc
import json
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import caffe_siamese_tools as siamese
import support
from caffe_siamese.workers import ALONE
from caffe_siamese_tools.model import embedder
from caffe_siamese_tools.nets.fast_inference import FastNet
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.stand_ins import with_stand_ins
from caffe_siamese_tools.nets.weights import array_of, read_weights, weights_of
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.devices import on_device
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text, pb
from caffe_siamese_tools.training.solver import Solver
from support import cli, edit
from support_nets import convert, fc, inputs, layer, write
from support_stand_ins import assert_stands_in, convolution, parsed, randomize

SHAPE = 3, 4, 6, 6
SHARED = 'param { name: "w" } param { name: "b" }'
# Each turns one blob of 4 x 6 x 6 into another, or changes it in place.
STEPS = {
    "convolution": lambda name, a, b: convolution(name, a, 4, "kernel_size: 3 pad: 1"),
    "shared": lambda name, a, b: convolution(name, a, 4, more=SHARED),
    "depthwise": lambda name, a, b: convolution(name, a, 4, "kernel_size: 3 pad: 1 group: 4"),
    "grouped": lambda name, a, b: convolution(name, a, 4, "kernel_size: 1 group: 2"),
    "dilated": lambda name, a, b: convolution(name, a, 4, "kernel_size: 3 pad: 2 dilation: 2"),
    "pooling": lambda name, a, b: layer("Pooling", name, a, more="pooling_param { kernel_size: 3 pad: 1 }"),
    "average": lambda name, a, b: layer("Pooling", name, a, more="pooling_param { pool: AVE kernel_size: 3 pad: 1 }"),
    "cropped": lambda name, a, b: (
        convolution(f"{name}_wide", a, 4, "kernel_size: 2 pad: 1") + layer("Crop", name, f"{name}_wide {b}")
    ),
    "lrn": lambda name, a, b: layer("LRN", name, a),
    "sum": lambda name, a, b: layer("Eltwise", name, f"{a} {b}"),
    "joined": lambda name, a, b: layer("Concat", f"{name}_wide", f"{a} {b}") + convolution(name, f"{name}_wide", 4),
}
IN_PLACE = {
    "BatchNorm": "",
    "Scale": "scale_param { bias_term: true }",
    "ReLU": "",
    "PReLU": "",
    "TanH": "",
    "Dropout": "",
}


@st.composite
def graphs(draw):
    """Layers from `data` to `out`, with branches, second readers and work in place."""
    text, blobs = convolution("first", "data", 4), ["first"]
    for number in range(draw(st.integers(1, 6))):
        name, a, b = f"blob{number}", draw(st.sampled_from(blobs[-2:])), draw(st.sampled_from(blobs))
        kind = draw(st.sampled_from([*STEPS, "BatchNorm", "Scale", "PReLU"]))
        text += STEPS[kind](name, a, b) if kind in STEPS else layer(kind, name, a, more=IN_PLACE[kind])
        if kind in ("convolution", "depthwise", "grouped", "sum"):  # the native backward of these needs no top
            for follower in IN_PLACE:
                if draw(st.booleans()):
                    text += layer(follower, f"{name}_{follower}", name, name, IN_PLACE[follower])
                    if follower not in ("BatchNorm", "Scale"):
                        break
        blobs.append(name)
    return text + layer("Concat", "out", " ".join(blobs))


@settings(max_examples=150)
@given(graphs(), st.sampled_from([caffe.TRAIN, caffe.TEST]))
def test_any_wiring_gives_what_the_native_net_gives(layers, phase):
    assert assert_stands_in(layers, SHAPE, phase, share=2e-3)


@settings(max_examples=100)
@given(graphs(), st.data())
def test_a_folded_net_gives_any_of_its_features(layers, data):
    definition = parsed(inputs(data=SHAPE) + layers)
    feature = data.draw(st.sampled_from(sorted({top for one in definition.layer[1:] for top in one.top})))

    def both():
        native, fast, rng = (
            load_net_text(to_text(definition), caffe.TEST),
            FastNet(definition, feature),
            np.random.default_rng(0),
        )
        for _ in range(2):  # the second weights replace the first
            randomize(native, rng)
            fast.load(weights_of(native))
            native.blobs["data"].data[...] = fast.net.blobs["data"].data[...] = rng.normal(size=SHAPE)
            native.forward(), fast.net.forward()
        return fast.net.blobs[feature].data.copy(), native.blobs[feature].data.copy()

    found, wanted = on_device(None, both)
    np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())


def test_for_inference_a_block_becomes_one_layer_whose_memory_is_freed():
    block = convolution("out", "data", 4) + "".join(
        layer(kind, kind, "out", "out") for kind in ("BatchNorm", "Scale", "PReLU")
    )
    fast = FastNet(parsed(inputs(data=SHAPE) + block), "out")
    assert [type(one).__name__ for one in fast.net.layers][1:] == ["ChannelsLast", "Convolution", "ChannelsFirst"]
    method = weakref.ref(fast.net.layers[2]._method)
    del fast
    gc.collect()
    assert method() is None


@pytest.mark.parametrize(
    "layers",
    [
        convolution("out", "data", 4, "kernel_size: 1 group: 2"),
        convolution("out", "data", 4, "kernel_size: 2 dilation: 2"),
        convolution("out", "data", 4, more="include { phase: TRAIN }"),
        layer("Reshape", "deep", "data", more="reshape_param { shape { dim: [0, 1, 4, 6, 6] } }")
        + convolution("out", "deep", 2),
        fc("flat", "data") + layer("BatchNorm", "out", "flat"),
    ],
)
def test_what_is_not_covered_stays_native(layers):
    net = parsed(inputs(data=SHAPE) + layers)
    assert with_stand_ins(net) == net


@pytest.mark.parametrize("phase", [caffe.TRAIN, caffe.TEST])
def test_layers_of_one_phase_get_their_maps_in_caffes_order(phase):
    layers = convolution("x", "data", 4) + layer("Dropout", "drop", "x", "x", "include { phase: TRAIN }")
    layers += convolution("y", "x", 4) + layer("LRN", "z", "y", more="include { phase: TRAIN }")
    layers += layer("Softmax", "other", "y", "z", "include { phase: TEST }") + convolution("out", "z", 2)
    assert assert_stands_in(layers, SHAPE, phase).count("Convolution") == 3


def solver_pair(faces, folder, *options, edits=()):
    """Ours, and Caffe's own on the same run."""
    cli("generate", faces, "--out", folder, "--batch-size", 16, "--iterations", 1000, "--size", 24, *options)
    for name, old, new in edits:
        edit(folder / f"{name}.prototxt", old, new, 1)
    ours = Solver(RunFolder(folder).read_definition(), folder, ALONE, native=False)
    return ours, caffe.get_solver(str(folder / "solver.prototxt"))


def assert_same_weights(ours, native, start, share):
    for name, arrays in weights_of(native.net).items():
        for found, wanted, first in zip(weights_of(ours.net)[name], arrays, start[name]):
            assert np.linalg.norm(found - wanted) <= share * np.linalg.norm(wanted - first) + 1e-5, name


# Epsilon is raised, or Adam would blow the rounding noise in a gradient that should be zero up to a whole step.
CALM = "solver", "type:", "delta: 1e-3 type:"


@pytest.mark.parametrize(
    ("options", "edits"),
    [
        (["--backbone", "lenet"], [CALM]),
        (["--backbone", "convnet", "--solver", "SGD", "--layout", "towers"], []),
        (["--backbone", "deepid2", "--solver", "Nesterov", "--identification-weight", 1], []),
        (
            ["--backbone", "convnet", "--weight-decay", 0.1, "--layout", "towers"],
            [CALM, ("solver", "type:", "iter_size: 2 type:")],
        ),
        (
            ["--backbone", "lenet", "--weight-decay", 0.1],
            [CALM, ("train", 'top: "conv1"', 'top: "conv1" param { lr_mult: 0 } param { lr_mult: 2 decay_mult: 30 }')],
        ),
        (["--backbone", "lenet"], [CALM, ("solver", "type:", "clip_gradients: 0.1 type:")]),
    ],
)
def test_training_ends_with_the_weights_of_caffes_own_solver(options, edits, faces, tmp_path):
    def train_both():
        ours, native = solver_pair(faces, tmp_path, *options, edits=edits)
        start = {name: [array.copy() for array in arrays] for name, arrays in weights_of(native.net).items()}
        for _ in range(8):
            ours.step()
        native.step(8)
        assert_same_weights(ours, native, start, 0.02)

    on_device(None, train_both)


def test_each_resumes_from_the_others_snapshot(faces, tmp_path):
    def swap_and_go_on():
        ours, native = solver_pair(faces, tmp_path, "--backbone", "convnet", edits=[CALM])
        for _ in range(3):
            ours.step()
        native.step(5)
        native.snapshot()
        model, state = ours.snapshot()
        state.learned_net = str(write(tmp_path, model, "ours.caffemodel"))
        native.restore(str(write(tmp_path, state.SerializeToString(), "ours.solverstate")))
        native.step(5)  # from our third step
        theirs = pb.SolverState.FromString((tmp_path / "snapshots/caffe_iter_5.solverstate").read_bytes())
        assert [array_of(blob).shape for blob in state.history] == [tuple(blob.shape.dim) for blob in theirs.history]
        ours.restore(theirs, tmp_path / "snapshots/caffe_iter_5.caffemodel", ours.average)
        for _ in range(3):
            ours.step()  # from Caffe's fifth
        assert ours.steps == native.iter == 8
        assert_same_weights(ours, native, read_weights(tmp_path / "snapshots/caffe_iter_5.caffemodel"), 0.02)

    on_device(None, swap_and_go_on)


def test_the_caffe_binary_trains_a_converted_net_and_tests_it_in_the_stock_one(faces, tmp_path):
    results = []
    for name in "stock", "fast":
        folder = tmp_path / name
        cli("generate", faces, "--out", folder, "--backbone", "convnet", "--solver", "SGD", "--iterations", 5)
        if name == "fast":
            report, out = convert(tmp_path, (folder / "train.prototxt").read_text(), "--fast-cpu")
            assert "Python layers now stand in" in report and "passes through" not in report
            out.replace(folder / "train.prototxt")
        assert "Test net output" in support.run("caffe", "train", "--solver", folder / "solver.prototxt").stderr
        results.append(read_weights(folder / "snapshots/caffe_iter_5.caffemodel"))
    assert list(results[0]) == list(results[1])
    for name, arrays in results[0].items():
        for wanted, found in zip(arrays, results[1][name]):
            np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max() + 1e-5)
    weights = "--weights", tmp_path / "fast/snapshots/caffe_iter_5.caffemodel"
    assert json.loads(cli("evaluate", tmp_path / "fast", faces, *weights, "--json").stdout)["auc"] > 0.8


@pytest.mark.parametrize("workers", [1, 2])
def test_much_embedding_swaps_the_stand_ins_in_and_changes_no_row(faces, tmp_path, monkeypatch, workers):
    model, images = (
        siamese.train(faces, tmp_path, backbone="convnet", iterations=20, workers=1),
        sorted(faces.glob("*/*")) * 5,
    )
    monkeypatch.setattr(embedder, "_WORTH_STAND_INS", np.inf)
    wanted = model.embed(images)
    monkeypatch.setattr(embedder, "_WORTH_STAND_INS", 0)
    monkeypatch.setattr(embedder, "_WORTH_SHARING", 0)
    np.testing.assert_allclose(model.embed(images, workers), wanted, atol=1e-5)
    assert model._embedder._fast_net is not None
    np.testing.assert_allclose(model.embed(images[:1]), wanted[:1], atol=1e-5)


@pytest.mark.parametrize("name", ["", "relu"])
def test_rectifiers_of_one_name_keep_their_own_slopes(name):
    text = (
        inputs(data=SHAPE)
        + convolution("x", "data", 4)
        + layer("ReLU", name, "x", "x", "relu_param { negative_slope: 0.2 }")
    )
    text += convolution("out", "x", 4) + layer("ReLU", name, "out", "out")

    def both():
        native, fast = load_net_text(text, caffe.TEST), FastNet(parsed(text), "out")
        fast.load(weights_of(native))
        pixels = np.random.default_rng(0).normal(size=SHAPE)
        return [net.forward(data=pixels)["out"].copy() for net in (fast.net, native)]

    np.testing.assert_allclose(*on_device(None, both), atol=1e-5)


def test_the_tops_of_a_split_still_share_their_memory():
    layers = convolution("x", "data", 4) + layer("Split", "split", "x", "p q") + layer("BatchNorm", "norm", "p", "p")
    assert assert_stands_in(layers + convolution("y", "p", 4) + layer("Eltwise", "out", "y q"), SHAPE, caffe.TEST)


def test_a_stage_of_the_solver_and_a_decay_that_a_later_sharer_states(faces, tmp_path):
    stage = 'include { stage: "aux" }'
    heads = fc("a", "feat", f'{stage} param {{ name: "w" }}', 'weight_filler { type: "xavier" }')
    heads += fc("b", "feat", f'{stage} param {{ name: "w" decay_mult: 0 }}')
    heads += layer("EuclideanLoss", "aux", "a b", more=stage)
    edits = [
        CALM,
        ("solver", "type:", 'train_state { stage: "aux" } type:'),
        ("train", 'layer {\n  name: "unit"', heads + 'layer {\n  name: "unit"'),
    ]

    def train_both():
        ours, native = solver_pair(faces, tmp_path, "--weight-decay", 1, edits=edits)
        start = {name: [array.copy() for array in arrays] for name, arrays in weights_of(native.net).items()}
        for _ in range(8):
            ours.step()
        native.step(8)
        assert "a" in start
        assert_same_weights(ours, native, start, 0.02)

    on_device(None, train_both)


def test_snapshots_hold_the_stock_layers(trained):
    snapshot = pb.NetParameter.FromString(next(trained.glob("snapshots/*.caffemodel")).read_bytes())
    for one in snapshot.layer:
        one.ClearField("blobs")
    assert snapshot == parsed((trained / "train.prototxt").read_text())


def test_a_converted_net_can_be_saved_as_hdf5(tmp_path):
    text = inputs(data=SHAPE) + convolution("x", "data", 4) + layer("BatchNorm", "out", "x")
    _, out = convert(tmp_path, text, "--fast-cpu")
    solver = f'net: "{out}" lr_policy: "fixed" max_iter: 1 solver_mode: CPU'
    solver += f' snapshot_format: HDF5 snapshot_prefix: "{tmp_path}/s"'
    done = support.run("caffe", "train", "--solver", write(tmp_path, solver, "solver"), status=None)
    if "compile with USE_HDF5" in done.stderr:
        pytest.skip("this Caffe was built without HDF5")
    assert done.returncode == 0, done.stderr
    stock = caffe.Net(str(write(tmp_path, text, "stock")), caffe.TEST, weights=f"{tmp_path}/s_iter_1.caffemodel.h5")
    assert stock.params["out"][2].data[0] > 0
