"""Small nets around our layers, and the oracles that they are checked against."""

import json

import numpy as np
from hypothesis import strategies as st

import support
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text

SEEDS = st.integers(0, 2**32 - 1)
ROW_SHAPES = st.lists(st.integers(1, 6), max_size=3).map(tuple) | st.tuples(st.integers(7, 200))
FORMS = [{}, {"legacy_version": True}, {"linear": True}]
FORMS += [{**form, "positive_margin": 0.75} for form in FORMS]


def layer(kind, bottoms, tops, more=""):
    """Prototxt for a layer named after its first top. Blob names have spaces between."""
    blobs = [f'bottom: "{name}"' for name in bottoms.split()] + [f'top: "{name}"' for name in tops.split()]
    return f'layer {{ name: "{tops}" type: "{kind}" {" ".join(blobs)} {more} }}\n'


def ours(kind, bottoms, tops, options="", more=""):
    """`options` is a `param_str`, or a mapping to be written as JSON."""
    text = json.dumps(options if isinstance(options, str) else json.dumps(options))
    python = f'python_param {{ module: "caffe_siamese" layer: "{kind}" param_str: {text} }}'
    return layer("Python", bottoms, tops, f"{python} {more}")


def pair_loss(options="", more="loss_weight: 1", bottoms="a b sim"):
    return ours("ContrastiveLoss", bottoms, "loss", options, more)


def native_loss(options, more="loss_weight: 1"):
    fields = " ".join(f"{name}: {json.dumps(value)}" for name, value in options.items())
    return layer("ContrastiveLoss", "a b sim", "loss", f"contrastive_loss_param {{ {fields} }} {more}")


def all_pairs_loss(options="", more="loss_weight: 1", tops="loss", bottoms="x labels"):
    return ours("AllPairsContrastiveLoss", bottoms, tops, options, more)


def triplet_loss(options="", more="loss_weight: 1", bottoms="x labels"):
    return ours("TripletLoss", bottoms, "loss", options, more)


def supcon_loss(options="", more="loss_weight: 1", bottoms="x labels"):
    return ours("SupConLoss", bottoms, "loss", options, more)


def arcface_loss(options=(), more="loss_weight: 1", bottoms="x labels"):
    return ours("ArcFaceLoss", bottoms, "loss", {"identities": 4, **dict(options)}, more)


def input_layer(**inputs):
    shapes = " ".join(f"shape {{ {' '.join(f'dim: {n}' for n in np.shape(array))} }}" for array in inputs.values())
    return layer("Input", "", " ".join(inputs), f"input_param {{ {shapes} }}")


def feed(net, **inputs):
    for name, array in inputs.items():
        net.blobs[name].reshape(*np.shape(array))
        net.blobs[name].data[...] = array
    return net


def build(layers, phase=caffe.TRAIN, force=True, **inputs):
    """A net of `layers` on `inputs`. With `force`, gradients reach the inputs."""
    text = f"force_backward: {json.dumps(force)}\n{input_layer(**inputs)}{layers}"
    return feed(load_net_text(text, phase), **inputs)


def step(net, *wanted):
    """The loss, then the gradient of each `wanted` blob. Stale values are planted first, to be overwritten."""
    loss = float(net.forward()["loss"])
    for name in wanted:
        net.blobs[name].diff[...] = 123
    net.backward()
    return (loss, *(net.blobs[name].diff.copy() for name in wanted))


def solver_file(folder, net, more=""):
    (folder / "net.prototxt").write_text(net)
    path = folder / "solver.prototxt"
    path.write_text(
        f'net: "{folder}/net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 3 random_seed: 1 '
        f"snapshot_after_train: false solver_mode: {'CPU' if support.GPU is None else 'GPU'} {more}"
    )
    return str(path)


def features(rng, rows, shape):
    """Rows about 1 apart, so that pairs fall on both sides of the usual margins."""
    return rng.normal(0, (2 * np.prod(shape)) ** -0.5, (rows, *shape)).astype(np.float32)


def cost(a, b, same, margin=1, positive_margin=0, legacy_version=False, linear=False):
    """One pair's cost as the manual states it, in float64."""
    distance = np.linalg.norm(np.ravel(a).astype(float) - np.ravel(b))
    if legacy_version and not same:
        return max(margin - distance**2, 0)
    return max(distance - positive_margin if same else margin - distance, 0) ** (1 if linear else 2)


def finite_differences(function, array, delta=1e-7):
    array = array.astype(float)
    nudges = delta * np.eye(array.size).reshape(-1, *array.shape)
    return np.reshape([function(array + nudge) - function(array - nudge) for nudge in nudges], array.shape) / 2 / delta


def assert_close(found, wanted, share=2e-5):
    """Equal to within a `share` of the largest wanted value, so that small gradients get no free pass."""
    assert np.shape(found) == np.shape(wanted) and np.isfinite(wanted).all()
    np.testing.assert_allclose(found, wanted, rtol=0, atol=share * np.abs(wanted).max())
