"""Each mistake stops training with the layer's name, what was found and what was wanted."""

import numpy as np
import pytest

import support
import support_layers as nets
from caffe_siamese.errors import InputError
from caffe_siamese_tools.system.pycaffe import caffe
from support_layers import all_pairs_loss, arcface_loss, build, layer, ours, pair_loss, step, supcon_loss, triplet_loss

ONES = np.ones((4, 3))
GOOD = {"a": ONES, "b": ONES / 2, "sim": [0, 1, 0, 1], "x": np.eye(4, 3), "labels": [0, 0, 1, 2]}
LOSS, ALL, UNIT = pair_loss(), all_pairs_loss(), ours("L2Normalize", "x", "unit")
TRIPLET, SUPCON, ARCFACE = triplet_loss(), supcon_loss(), arcface_loss()
OF_LABELS = [all_pairs_loss, triplet_loss, supcon_loss, arcface_loss]  # the losses that take features and labels
LABELLED = [loss() for loss in OF_LABELS]
PAIRS = ours("Identity2Verify", "x labels", "even odd same")
HUGE = {"labels": [0, 1, 2**24 + 1, 2]}
BAD = [np.nan, np.inf, -np.inf]

MISTAKES = [
    (pair_loss(bottoms="a b"), {}, "found 2 bottoms, wanted 3 (a, b, sim) or 4 (a, b, label_a, label_b)"),
    (ours("ContrastiveLoss", "a b sim", ""), {}, "found 0 tops, wanted 1 (loss)"),
    (ours("Identity2Verify", "x labels", "even odd"), {}, "found 2 tops, wanted 3"),
    (ours("L2Normalize", "a b", "unit"), {}, "found 2 bottoms, wanted 1 (features)"),
    (all_pairs_loss(more="", tops="p q r s t"), {}, "found 5 tops, wanted 1 (loss) or 2"),
    (LOSS, {"b": np.ones((4, 2))}, "a has shape (4, 3) and b has (4, 2), wanted"),
    (LOSS, {"b": ONES.T}, "a has shape (4, 3) and b has (3, 4), wanted"),
    (LOSS, {"a": 1}, "a has shape (), wanted at least one row"),
    (LOSS, {"sim": np.ones((4, 2))}, "sim has shape (4, 2), wanted one value for each of the 4 rows"),
    (pair_loss(bottoms="a b sim labels"), {"labels": [1]}, "label_b has shape (1,), wanted one value for each"),
    *[(kind, {"labels": [1, 2]}, "labels has shape (2,), wanted one value for each") for kind in (PAIRS, *LABELLED)],
    (PAIRS, {"x": ONES.T, "labels": [1, 2, 3]}, "found an odd batch of 3 rows, wanted an even one"),
    (ALL, {"x": [[1]], "labels": [1]}, "found a batch of 1, wanted 2 to 32768 rows"),
    (ALL, {"x": np.ones(40_000), "labels": np.ones(40_000)}, "found a batch of 40000, wanted 2 to 32768 rows"),
    (ours("L2Normalize", "x", "x"), {}, "top 0 is also a bottom (in-place use), wanted a name of its own"),
    (ours("Identity2Verify", "x labels", "even labels same"), {}, "top 1 is also a bottom"),
    (ours("ContrastiveLoss", "a b sim", "a"), {}, "top 0 is also a bottom"),
    (pair_loss({"margn": 1}), {}, "unknown option 'margn'"),
    (ours("L2Normalize", "x", "unit", "eps: 1"), {}, "unknown option 'eps'; its options: none"),
    (all_pairs_loss({"negative_weight": "a"}), {}, "option 'negative_weight' is 'a', wanted a number"),
    *[(LOSS, {"sim": [0, 1, bad, 1]}, f"sim is {bad} in row 2, wanted 0") for bad in (2, -1, 0.5, np.nan)],
    *[(kind, HUGE, "label 16777216 in row 2, wanted a magnitude below 16777216") for kind in (PAIRS, *LABELLED)],
    *[(pair_loss(bottoms=f"a b {labels}"), HUGE, "label 16777216") for labels in ("sim labels", "labels sim")],
    *[(PAIRS, {"x": [[0], [0], [0], [bad]]}, "found NaN or infinite features") for bad in BAD],
    (PAIRS, {"labels": [0, np.nan, 1, 1]}, "label nan in row 1"),
    *[
        (kind, {name: [[1, 1, 1], [1, 1, 1], [1, bad, 1], [1, 1, 1]]}, "found NaN or infinite features, wanted finite")
        for kind, name in ((LOSS, "a"), (LOSS, "b"), (UNIT, "x"), *((loss, "x") for loss in LABELLED))
        for bad in BAD
    ],
    (LOSS, {"a": ONES * 1e30}, "their distances overflow"),
    *[(kind, {"x": np.eye(4, 3) * 1e30}, "their distances overflow") for kind in (ALL, TRIPLET, SUPCON)],
    *[(loss(bottoms="x"), {}, "found 1 bottoms, wanted 2 (features, labels)") for loss in OF_LABELS],
    *[(loss({"margn": 1}), {}, "unknown option 'margn'") for loss in OF_LABELS],
    *[(loss({"watch_only": True}), {}, "found watch_only with loss_weight 1") for loss in OF_LABELS],
    *[(kind, {"x": [[1], [2]], "labels": [1, 1]}, "found a batch of 2, wanted 3 to") for kind in (TRIPLET, SUPCON)],
    (triplet_loss({"mining": "hard"}), {}, "wanted one of all, semi-hard, batch-hard"),
    (triplet_loss({"mining": "semi-hard", "margin": 0}), {}, "which no triplet can meet"),
    (supcon_loss({"temperature": 0}), {}, "option 'temperature' is 0, wanted a number from 0.0001"),
    (ours("ArcFaceLoss", "x labels", "loss"), {}, "option 'identities' is missing, wanted 2 or more"),
    (arcface_loss({"identities": 1}), {}, "option 'identities' is 1, wanted 2 or more"),
    (arcface_loss({"angular_margin": 28.6}), {}, "'angular_margin' is 28.6, wanted a number from 0 to 1.57"),
    (arcface_loss({"identities": 2**24}), {"x": np.ones((4, 128))}, "by 128 values, wanted at most 2,147,483,647"),
    *[(ARCFACE, {"labels": [0, 1, bad, 2]}, f"label {bad} in row 2, wanted a whole number") for bad in (4, -1, 0.5)],
    *[
        (loss(more=more), {}, "never back-propagated")
        for loss in (pair_loss, *OF_LABELS)
        for more in ("", "loss_weight: 0")
    ],
    (pair_loss(more="") + layer("Power", "loss", "read"), {}, "never back-propagated"),
    (pair_loss({"watch_only": True}), {}, "found watch_only with loss_weight 1, wanted one or the other"),
    (all_pairs_loss(more="loss_weight: [1, 1]", tops="loss same"), {}, "a loss_weight on a top that has no gradient"),
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("layers", "inputs", "message"), MISTAKES, ids=[case[2][:40] for case in MISTAKES])
def test_in_pycaffe(layers, inputs, message):
    with pytest.raises(InputError) as refusal:
        net = build(layers, force=False, **{**GOOD, **inputs})
        for _ in range(2):
            net.forward()
            net.backward()
    name, _, text = str(refusal.value).partition(" layer: ")
    assert f'layer: "{name}"' in layers and message in text and "\n" not in text


@pytest.mark.parametrize(
    ("layers", "change"), [(LOSS, "b"), (LOSS, "sim"), *((kind, "labels") for kind in (PAIRS, *LABELLED))]
)
def test_shapes_are_checked_again_when_they_change(layers, change):
    net = build(layers, **GOOD)
    net.forward()
    with pytest.raises(InputError, match=r"\(2,\)"):
        nets.feed(net, **{change: [0, 1]}).forward()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (pair_loss({"margn": 1}), "ContrastiveLoss layer: unknown option 'margn'"),
        (ours("Identity2Verify", "a sim", "even odd same"), "Identity2Verify layer: found an odd batch of 3 rows"),
        (pair_loss(more=""), "ContrastiveLoss layer: the loss is never back-propagated"),
        (layer("Log", "a", "log") + ours("L2Normalize", "log", "unit"), "L2Normalize layer: found NaN or infinite"),
        (ours("Contrastive", "a", "loss"), "caffe_siamese has no layer 'Contrastive'; its layers are"),
    ],
    ids=["setup", "reshape", "weight", "forward", "name"],
)
def test_the_binary_shows_the_message(tmp_path, layers, message):
    solver = nets.solver_file(tmp_path, nets.input_layer(a=[1, 2, 3], b=[1, 2, 3], sim=[1, 2, 3]) + layers)
    done = support.run("caffe", "train", "--solver", solver, *support.device(), status=None, cwd=tmp_path)
    assert done.returncode != 0 and message in done.stderr


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize(
    ("layers", "name"),
    [(LOSS, "a"), *((loss, "x") for loss in LABELLED), (UNIT + all_pairs_loss(bottoms="unit labels"), "x")],
)
def test_a_test_net_reports_nan_and_goes_on(layers, name, bad):
    assert np.isnan(build(layers, caffe.TEST, **{**GOOD, name: ONES * bad}).forward()["loss"])


@pytest.mark.parametrize("loss", [pair_loss, *OF_LABELS])
@pytest.mark.parametrize(("options", "phase"), [({"watch_only": True}, caffe.TRAIN), ({}, caffe.TEST)])
def test_a_loss_that_is_only_watched_needs_no_weight(loss, options, phase):
    net = build(loss(options, more=""), phase, **GOOD)
    assert [step(net)[0] for _ in range(3)] == [step(build(loss(), **GOOD))[0]] * 3
    assert not net.blobs["a"].diff.any() and not net.blobs["x"].diff.any()


@pytest.mark.parametrize(("loss", "name"), [(pair_loss, "a"), *((loss, "x") for loss in OF_LABELS)])
@pytest.mark.parametrize(("own", "readers"), [("loss_weight: 0.3", ""), ("", "loss_weight: 0.3")])
def test_a_weight_may_arrive_through_a_layer_that_reads_the_loss(loss, name, own, readers):
    net = build(loss(more=own) + layer("Power", "loss", "read", readers), **GOOD)
    for _ in range(3):
        net.forward()
        net.backward()
    nets.assert_close(net.blobs[name].diff, 0.3 * step(build(loss(), **GOOD), name)[1])


NEVER_SAME = {"sim": [0, 0, 0, 0], "labels": [0, 1, 2, 3]}
NATIVE = PAIRS + layer("ContrastiveLoss", "even odd same", "loss")


@pytest.mark.parametrize("layers", [LOSS, ALL, NATIVE, TRIPLET, SUPCON])
def test_training_without_any_same_pair_is_stopped(layers):
    net = build(layers, **{**GOOD, **NEVER_SAME})
    with pytest.raises(InputError, match="no batch holds a same pair"):
        for _ in range(200):
            net.forward()


@pytest.mark.parametrize("layers", [TRIPLET, SUPCON])
def test_a_loss_that_needs_both_kinds_stops_without_any_different_pair(layers):
    net = build(layers, **{**GOOD, "labels": [5, 5, 5, 5]})
    with pytest.raises(InputError, match="no batch holds a different pair"):
        for _ in range(200):
            net.forward()


@pytest.mark.parametrize("layers", [LOSS, ALL, NATIVE, TRIPLET, SUPCON])
def test_one_same_pair_or_the_test_phase_is_enough(layers):
    once, test = build(layers, **GOOD), build(layers, caffe.TEST, **GOOD)
    once.forward()
    for net in once, test:
        nets.feed(net, **NEVER_SAME)
        assert all(np.isfinite(net.forward()["loss"]) for _ in range(300))
