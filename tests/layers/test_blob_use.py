"""On a GPU, touching a blob copies it and a kept view goes stale. These rules can be checked on any device."""

import gc
import sys
import weakref

import numpy as np
import pytest

import support
import support_layers as nets
from caffe_siamese_tools.system.pycaffe import caffe

Blob = caffe._caffe.Blob
INPUTS = {"a": np.eye(4, 3), "b": np.ones((4, 3)), "sim": [0, 1, 0, 1], "labels": [0, 0, 1, 2]}
# A layer, its bottoms and tops, and the arrays that its forward and its backward need.
LAYERS = {
    "pairs": ("ContrastiveLoss", "a b sim", "loss", "a b sim loss loss.diff", "a b loss.diff a.diff"),
    "all": ("AllPairsContrastiveLoss", "a labels", "loss", "a labels loss loss.diff", "loss.diff a.diff"),
    "triplet": ("TripletLoss", "a labels", "loss", "a labels loss loss.diff", "loss.diff a.diff"),
    "supcon": ("SupConLoss", "a labels", "loss", "a labels loss loss.diff", "loss.diff a.diff"),
    "arcface": ("ArcFaceLoss", "a labels", "loss", "a labels w loss loss.diff", "loss.diff w w.diff a.diff"),
    "split": ("Identity2Verify", "a labels", "p q same", "a labels p q same", "p.diff q.diff a.diff"),
    "unit": ("L2Normalize", "a", "unit", "a unit", "a unit.diff a.diff"),
}
OPTIONS = {"ArcFaceLoss": "identities: 3"}


def net_of(kind, bottoms, tops):
    """A net in which only the first bottom wants a gradient."""
    more = " ".join(f"loss_weight: {int(index == 0)}" for index in range(len(tops.split())))
    layers = nets.layer("Bias", "x", "a") + nets.ours(kind, bottoms, tops, OPTIONS.get(kind, ""), more)
    return nets.build(layers, force=False, x=INPUTS["a"], **{name: INPUTS[name] for name in ("b", "sim", "labels")})


@pytest.mark.parametrize(("kind", "bottoms", "tops", "forward", "backward"), LAYERS.values(), ids=list(LAYERS))
def test_only_what_is_needed_is_touched_and_no_view_is_kept(monkeypatch, kind, bottoms, tops, forward, backward):
    net, views = net_of(kind, bottoms, tops), []
    blobs = {**net.blobs, **dict(zip(["w"], net.params.get(tops, ())))}
    names = {blob.data.ctypes.data: name for name, blob in blobs.items()}
    names.update({blob.diff.ctypes.data: f"{name}.diff" for name, blob in blobs.items()})

    def recorded(real):
        return property(lambda blob: views.append(real.fget(blob)) or views[-1])

    for part in "data", "diff":
        monkeypatch.setattr(Blob, part, recorded(getattr(Blob, part)))
    last = len(net.layers) - 1
    for call, needed in [
        (net.reshape, ""),
        (lambda: net._forward(0, last), forward),
        (lambda: net._backward(last, 0), backward),
    ]:
        call()
        assert {names[view.ctypes.data] for view in views} == set(needed.split())
        references = [weakref.ref(view) for view in views]
        views.clear()
        gc.collect()  # compiling a kernel leaves its arguments in garbage
        assert not any(reference() is not None for reference in references)


def test_layers_load_nothing_of_the_command_line_and_the_maths_no_caffe():
    code = """
import sys, caffe_siamese.maths.all_pairs, caffe_siamese.maths.contrastive
import caffe_siamese.maths.arcface, caffe_siamese.maths.supcon, caffe_siamese.maths.triplet
assert "caffe" not in sys.modules
from caffe_siamese import *
assert not {"caffe_siamese_tools", "onnx", "mpi4py"} & set(sys.modules)
print(ContrastiveLoss.__name__)"""
    assert support.run(sys.executable, "-c", code).stdout == "ContrastiveLoss\n"
