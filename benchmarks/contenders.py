"""The ways of training LeNet on Fashion-MNIST that `time_to_accuracy.py` compares."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np

from caffe_siamese.data.dataset import LabelledSet
from caffe_siamese.data.sampling import DRAWS_PER_ROW, Groups
from caffe_siamese.workers import ALONE
from caffe_siamese_tools.cli.commands import FASHION_MNIST
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.chain import built_in
from caffe_siamese_tools.nets.forward import DeployNet
from caffe_siamese_tools.nets.parts import inner_product, param_specs, to_text
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.generation import new_run
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.training.solver import Solver

SHAPE = 1, 28, 28


class Contender(NamedTuple):
    steps: int
    step: Callable[[], object]
    embed: Callable[[np.ndarray], np.ndarray]  # of uint8 images, N x 28 x 28 x 1


def _on_caffe(options: TrainOptions, scratch: Path, *, is_ours: bool, policy: str = "") -> Contender:
    """A peer runs on Caffe's own layers and update, without our average. `policy` replaces a fixed learning rate."""
    folder = RunFolder(scratch / "run")
    folder.path.mkdir()
    new_run(options).store(folder, None)
    definition = folder.read_definition()
    if policy:
        definition = dataclasses.replace(definition, solver=definition.solver.replace('"fixed"', policy))
    solver, card = Solver(definition, scratch, ALONE, native=not is_ours), definition.card

    def embed_images(pixels: np.ndarray) -> np.ndarray:
        net = solver.averaged_net()
        if not is_ours:
            weights.load_all(weights.weights_of(solver.net), net, "the solver")
        deployed = DeployNet(net, card.preprocessing, card.feature, card.normalize, on_gpu=False)
        return deployed.embed(pixels.__getitem__, np.arange(len(pixels)))

    return Contender(solver.last_step, solver.step if is_ours else lambda: solver.caffe_solver.step(1), embed_images)


def ours(seed: int, scratch: Path, **changes: Any) -> Contender:
    """What `caffe-siamese train` does with no options."""
    return _on_caffe(TrainOptions(data=FASHION_MNIST, seed=seed, **changes), scratch, is_ours=True)


def caffe_example(seed: int, scratch: Path) -> Contender:
    """The net, solver and pairs of Caffe's examples/siamese: twin towers, 2 values, 64 uniformly random pairs."""
    tower = built_in("lenet", SHAPE, 10)
    tower.append(inner_product("plane", tower.feature, 2))
    for layer in tower.layers:
        if layer.type in ("Convolution", "InnerProduct"):
            param_specs(layer, 2)[1].lr_mult = 2
    (scratch / "example.prototxt").write_text(to_text(tower.deploy(SHAPE)))
    settings = TrainOptions(data=FASHION_MNIST, seed=seed, backbone=str(scratch / "example.prototxt"), layout="towers")
    settings = dataclasses.replace(settings, native=True, normalize=False, same_ratio=0.1, mean=(0,), scale=1 / 256)
    settings = dataclasses.replace(settings, solver="SGD", learning_rate=0.01, lr_policy="fixed", distort=0)
    settings = dataclasses.replace(settings, batch_size=128, iterations=12_800)
    return _on_caffe(settings, scratch, is_ours=False, policy='"inv" gamma: 0.0001 power: 0.75')


def native_tuned(seed: int, scratch: Path, batch_size: int = 64, images: int = 192_000, **changes: Any) -> Contender:
    """The best recipe found for the native loss: adjacent pairs, half of them same, 64 values of unit length."""
    settings = TrainOptions(data=FASHION_MNIST, seed=seed, native=True, batch_size=batch_size, distort=0)
    settings = dataclasses.replace(settings, margin=1.3, learning_rate=0.002)
    settings = dataclasses.replace(settings, iterations=images // batch_size, **changes)
    return _on_caffe(settings, scratch, is_ours=False)


def metric_learning(
    seed: int,
    scratch: Path,
    loss: str = "TripletMarginLoss",
    batch_size: int = 128,
    images: int = 93_440,
    **options: Any,
) -> Contender:
    """pytorch-metric-learning on the same trunk, images, sampler and preprocessing, with Adam."""
    import torch
    from pytorch_metric_learning import losses
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    run = new_run(TrainOptions(data=FASHION_MNIST))
    (dataset, cache), preprocessing = run.data.training, run.definition.card.preprocessing
    assert isinstance(dataset, LabelledSet)
    sampler, rng = Groups(dataset.labels, batch_size, 4), np.random.default_rng(seed)
    trunk = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.Flatten()]
    net = nn.Sequential(*trunk, nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 64))
    criterion, optimizer = getattr(losses, loss)(**options), torch.optim.Adam(net.parameters(), 0.001)

    def forward(pixels: np.ndarray) -> Any:
        blob = np.empty((len(pixels), *SHAPE), np.float32)
        preprocessing.fill(blob, pixels)
        return net(torch.from_numpy(blob))

    def step() -> None:
        batch = sampler.draw(0, rng.random((batch_size, DRAWS_PER_ROW)))
        optimizer.zero_grad()
        criterion(forward(cache.take(dataset.items[batch.images])), torch.from_numpy(batch.labels)).backward()
        optimizer.step()

    def embed_images(pixels: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return nn.functional.normalize(forward(pixels)).numpy()

    return Contender(images // batch_size, step, embed_images)
