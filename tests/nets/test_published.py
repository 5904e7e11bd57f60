"""The built-in ImageNet nets, with their published weights."""

import itertools
import os

import cv2
import numpy as np
import pytest
from safetensors.numpy import load

import caffe_siamese_tools as siamese
import support
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese_tools.importing.published import SCALE, published_weights, usual_mean
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.backbones import BACKBONES
from caffe_siamese_tools.nets.chain import built_in
from caffe_siamese_tools.nets.forward import DeployNet
from support_images import photo
from support_photos import portrait, published_file

MILITARY_UNIFORM = 652  # ImageNet's class


def pooled_features(backbone, pixels, rgb=False):
    height, width, channels = pixels.shape
    preprocessing = Preprocessing(channels, height, width, mean=usual_mean(channels, rgb), scale=SCALE, rgb=rgb)
    tower = built_in(backbone, preprocessing.shape, None)
    net = tower.build(preprocessing.shape)
    start = published_weights(BACKBONES[backbone].published, tower, preprocessing)
    weights.assign(weights.fit(start, net, backbone), net)
    return DeployNet(net, preprocessing, "average", False, False).embed(pixels[None].__getitem__, np.arange(1))[0]


@pytest.mark.parametrize("backbone", ["resnet18", "resnet50", "mobilenetv2"])
def test_its_own_classifier_knows_a_uniform(backbone):
    tensors = load(published_file(backbone))
    head = "fc" if "fc.weight" in tensors else "classifier"
    features = pooled_features(backbone, cv2.resize(portrait(), (224, 224), interpolation=cv2.INTER_AREA))
    scores = tensors[f"{head}.weight"] @ features + tensors[f"{head}.bias"]
    assert MILITARY_UNIFORM in scores.argsort()[-2:]


def windows(x, kernel, stride, fill=0):
    """For each place in a padded window, what it sees of the C x H x W maps. Sizes round down, as in PyTorch."""
    padded = np.pad(x, [(0, 0)] + [(kernel // 2,) * 2] * 2, constant_values=fill)
    for i, j in itertools.product(range(kernel), repeat=2):
        yield i, j, padded[:, i : i + x.shape[1] : stride, j : j + x.shape[2] : stride]


def plain_resnet18(tensors, bgr):
    def unit(x, conv, norm, stride=1):
        filters = tensors[f"{conv}.weight"]
        y = sum(np.tensordot(filters[..., i, j], seen, 1) for i, j, seen in windows(x, filters.shape[2], stride))
        mean, variance, gain, bias = (
            tensors[f"{norm}.{part}"][:, None, None] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return (y - mean) / np.sqrt(variance + 1e-5) * gain + bias

    x = ((bgr[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)
    x = np.max([seen for *_, seen in windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2)], axis=0)
    for stage, block in itertools.product(range(1, 5), range(2)):
        name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
        y = unit(unit(x, f"{name}.conv1", f"{name}.bn1", stride).clip(0), f"{name}.conv2", f"{name}.bn2")
        x = (y + (unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride > 1 else x)).clip(0)
    return x.mean(axis=(1, 2))


@pytest.mark.parametrize(("size", "rgb"), [((64, 64), False), ((45, 70), True)])
def test_resnet18_equals_a_plain_one(size, rgb):
    pixels = photo(size)
    wanted = plain_resnet18(load(published_file("resnet18")), pixels)
    np.testing.assert_allclose(pooled_features("resnet18", pixels, rgb), wanted, atol=2e-3 * wanted.max())


def test_one_channel_gives_nearly_what_three_equal_ones_do():
    published_file("resnet18")
    grey = cv2.resize(portrait(), (96, 96), interpolation=cv2.INTER_AREA)[..., 1:2]
    one, three = (pooled_features("resnet18", np.repeat(grey, count, axis=2)) for count in (1, 3))
    assert np.corrcoef(one, three)[0, 1] > 0.9


@pytest.mark.parametrize("backbone", ["resnet14", "mobilenetv2"])
def test_it_trains_on_and_resumes_from_its_weights(backbone, faces, tmp_path):
    published_file(backbone)
    options = {"backbone": backbone, "size": 32, "batch_size": 8, "iterations": 3, "gpu": support.GPU}
    solver = siamese.generate(faces, tmp_path / "run", **options)
    model = siamese.train(faces, tmp_path / "run", **options, workers=1)
    assert "initial.caffemodel" in solver.read_text() and not model.card.preprocessing.rgb
    errors = {point["step"]: point["eer"] for point in model.metrics["history"]["validation"]}
    assert model.metrics["eer"] <= errors[0] < 0.4


def test_with_no_network_the_error_says_what_works(faces, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.fspath(tmp_path / "empty")}
    done = support.command(
        "generate", faces, "--out", tmp_path / "run", "--backbone", "resnet18", env=offline, status=2
    )
    assert "cannot download model.safetensors of timm/resnet18" in done.stderr and "--backbone convnet" in done.stderr
    assert not (tmp_path / "run").exists()
