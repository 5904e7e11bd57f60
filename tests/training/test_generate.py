"""The generated nets, under the real `caffe` binary."""

import json
import re

import numpy as np
import pytest

from caffe_siamese_tools.nets.layouts import LAYOUTS
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.nets.weights import read_weights
from caffe_siamese_tools.system.pycaffe import caffe, pb, run_apart
from support import cli, device, refusal, run, write_identities

SMALL = ["--batch-size", 16, "--channels", 1, "--size", 16]


def generate(data, folder, *options):
    cli("generate", data, "--out", folder, *SMALL, *device(), *options)
    return folder


def definition(folder, name):
    return parse((folder / f"{name}.prototxt").read_text(), pb.NetParameter(), name)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_caffe_binary_trains_each_layout_from_any_directory(layout, faces, tmp_path):
    folder = tmp_path / 'a "run": é\'s'
    generate(faces, folder, "--layout", layout, "--iterations", 60, "--identification-weight", 0.1)
    log = run("caffe", "train", "--solver", folder / "solver.prototxt", cwd="/").stderr
    for output in ("loss", "identity_loss"):
        losses = [float(loss) for loss in re.findall(rf"Train net output #\d+: {output} = (\S+)", log)]
        assert np.mean(losses[-3:]) < 0.7 * losses[0]
    weights = folder / "snapshots/caffe_iter_60.caffemodel"
    assert json.loads(cli("evaluate", folder, faces, "--weights", weights, "--json").stdout)["eer"] < 0.1
    assert {layer.type for layer in definition(folder, "deploy").layer} <= set(caffe.layer_type_list()) - {"Python"}


@pytest.mark.parametrize("layout", ["all-pairs", "towers"])
def test_caffe_test_and_caffe_time_run(layout, faces, tmp_path):
    generate(faces, tmp_path, "--layout", layout)
    caffe.Net(str(tmp_path / "train.prototxt"), caffe.TRAIN).save(str(tmp_path / "w.caffemodel"))
    common = ["--iterations", 3, *device()]
    test = run("caffe", "test", "--model", tmp_path / "test.prototxt", "--weights", tmp_path / "w.caffemodel", *common)
    assert float(re.findall(r"\] Loss: (\S+)", test.stderr)[-1]) > 0
    assert "Average Forward-Backward" in run("caffe", "time", "--model", tmp_path / "train.prototxt", *common).stderr


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_a_native_net_and_its_python_twin_end_with_the_same_weights(layout, faces, tmp_path):
    results = []
    for name, options, steps in [("ours", [], 100), ("native", ["--native"], 100), ("start", [], 0)]:
        generate(faces, tmp_path / name, "--layout", layout, "--solver", "SGD", "--iterations", 100, *options)
        assert ("ContrastiveLoss" in {layer.type for layer in definition(tmp_path / name, "train").layer}) == bool(
            options
        )
        solver = caffe.get_solver(str(tmp_path / name / "solver.prototxt"))
        solver.step(steps)
        results.append(np.concatenate([solver.net.params[layer][0].data.ravel() for layer in ("conv1", "ip1", "feat")]))
    ours, native, start = results
    assert np.linalg.norm(ours - native) < 0.01 * np.linalg.norm(native - start)
    np.testing.assert_allclose(ours, native, atol=1e-3)


@pytest.mark.parametrize(
    ("backbone", "width"), [("lenet", 64), ("deepid2", 160), ("convnet", 128), ("convnet-large", 64 * 6 * 5)]
)
def test_towers_share_every_parameter_of_each_built_in_backbone(backbone, width, faces, tmp_path):
    cli("generate", faces, "--out", tmp_path, "--layout", "towers", "--backbone", backbone, "--batch-size", 4)
    net = caffe.Net(str(tmp_path / "train.prototxt"), caffe.TRAIN)
    deploy = caffe.Net(str(tmp_path / "deploy.prototxt"), caffe.TEST)
    for name in deploy.params:
        for first, second in zip(net.params[name], net.params[name + "_p"]):
            assert np.shares_memory(first.data, second.data)
    net.forward()
    net.backward()
    assert np.abs(net.params["conv1"][0].diff).max() > 0
    assert deploy.blobs["feat"].data.shape == (1, width)


def test_options_reach_the_nets_and_the_solver(faces, tmp_path):
    options = ["--embedding-size", 5, "--margin", 0.5, "--seed", 7, "--solver", "Nesterov", "--learning-rate", "2e-2"]
    generate(faces, tmp_path, "--native", *options, "--momentum", 0.5, "--weight-decay", 0.25, "--iterations", 9)
    solver = parse((tmp_path / "solver.prototxt").read_text(), pb.SolverParameter(), "solver")
    found = solver.type, solver.base_lr, solver.momentum, solver.weight_decay, solver.max_iter, solver.random_seed
    assert found == ("Nesterov", pytest.approx(0.02), 0.5, 0.25, 9, 7)
    assert definition(tmp_path, "train").layer[-1].contrastive_loss_param.margin == 0.5
    assert caffe.Net(str(tmp_path / "train.prototxt"), caffe.TRAIN).blobs["feat"].data.shape == (16, 5)


@pytest.mark.parametrize("solver", ["RMSProp", "AdaGrad", "AdaDelta"])
def test_the_other_solvers_take_a_step(solver, faces, tmp_path):
    generate(faces, tmp_path, "--solver", solver, "--iterations", 2)
    caffe.get_solver(str(tmp_path / "solver.prototxt")).solve()
    assert np.isfinite(read_weights(tmp_path / "snapshots/caffe_iter_2.caffemodel")["conv1"][0]).all()


@pytest.mark.parametrize(
    ("identities", "shape", "options", "expected"),
    [
        (3, (28, 28), [], ["lenet", [28, 28], 1]),
        (25, (40, 40), [], ["convnet", [32, 32], 1]),
        (25, (105, 105), ["--size", 28], ["convnet", [28, 28], 1]),
        (3, (128, 96, 3), ["--backbone", "convnet"], ["convnet", [64, 48], 3]),
    ],
)
def test_the_backbone_and_its_input_follow_from_the_data(identities, shape, options, expected, tmp_path):
    cli("generate", write_identities(tmp_path / "data", identities, 4, shape), "--out", tmp_path / "run", *options)
    chosen = json.loads((tmp_path / "run/run.json").read_text())["chosen"]
    assert [chosen[name] for name in ("backbone", "size", "channels")] == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--native", "--layout", "all-pairs"], "no all-pairs loss"),
        (["--layout", "slice", "--batch-size", 7], "even"),
        (["--batch-size", 5000], "training images"),
        (["--backbone", "lenet", "--size", 8], "at least 16"),
        (["--margin", "wide"], "--margin"),
        (["--positive-margin", 1.2], "below the margin"),
        (["--margin", 3], "never more than 2 apart"),
        (["--loss", "triplet", "--layout", "slice"], "wants --layout all-pairs"),
        (["--loss", "supcon", "--native"], "Caffe has no supcon loss"),
        (["--loss", "supcon", "--margin", 1], "--margin: the supcon loss has none"),
        (["--loss", "triplet", "--positive-margin", 0.1], "the triplet loss has none"),
        (["--loss", "triplet", "--margin", 2.5], "never more than 2 apart"),
        (["--loss", "arcface", "--margin", 30], "'angular_margin' is 30.0, wanted a number from 0 to 1.57"),
        (["--loss", "arcface", "--no-normalize"], "learns only directions"),
        (["--loss", "arcface", "--loss-options", "identities: 9"], "follows from the data"),
        (["--loss", "supcon", "--loss-options", "temp: 1"], "unknown option 'temp'"),
        (["--loss", "supcon", "--loss-options", "0.1"], "wanted a mapping"),
        (["--loss", "triplet", "--margin", 1, "--loss-options", "margin: 0.5"], "give one of them"),
        (["--native", "--loss", "contrastive", "--loss-options", "linear: true"], "takes only --margin"),
        (["--mirror", "--mirror-identities"], "--mirror-identities for another"),
        (["--within-folders"], "found all identities in one folder"),
        (["--within-folders", "--layout", "slice"], "--within-folders wants --layout all-pairs"),
        (["--far", 1e-6], "too small to measure"),
        (["--verification-weight", 0], "nothing would be learnt"),
        (["--feature", "x"], "--backbone FILE"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(options, words, faces, tmp_path):
    assert words in refusal("generate", faces, "--out", tmp_path / "run", *options)
    assert not (tmp_path / "run").exists()


def test_a_gpu_is_written_into_the_solver_or_refused_by_a_cpu_only_caffe(faces, tmp_path):
    arguments = "generate", faces, "--out", tmp_path, "--gpu", 0
    if "CPU-only" in (run_apart("caffe.set_device(0)") or ""):
        assert "built CPU-only" in refusal(*arguments)
    else:
        cli(*arguments)
        assert "solver_mode: GPU" in (tmp_path / "solver.prototxt").read_text()


def test_the_users_work_is_never_overwritten(faces, tmp_path):
    (tmp_path / "train.prototxt").write_text("mine")
    assert "not part of a run" in refusal("generate", faces, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

    folder = generate(faces, tmp_path / "run")
    edited = {path: path.read_text() + "# mine\n" for path in folder.glob("*.prototxt")}
    for path, text in edited.items():
        path.write_text(text)
    generate(faces, folder)
    assert "--seed was 0, is now 1" in refusal("generate", faces, "--out", folder, *SMALL, "--seed", 1)
    assert {path: path.read_text() for path in edited} == edited
