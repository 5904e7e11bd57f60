"""Caffe's solver on a recipe's train net, and a running average of the weights it passes through."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from caffe_siamese.workers import sharing_batches
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.parts import is_ours, to_text
from caffe_siamese_tools.nets.prototxt import parse, parse_run_net
from caffe_siamese_tools.nets.solver import check_solver
from caffe_siamese_tools.run import folder as run_folder
from caffe_siamese_tools.run.recipe import Recipe, feed_options
from caffe_siamese_tools.system.pycaffe import caffe, check_room_to_save, load_net_text, pb
from caffe_siamese_tools.training.crew import Crew

AVERAGED_SHARE = 0.1  # the average reaches back over about this share of the steps so far


class Learner:
    """Works in the folder `scratch`, and so leaves the run folder alone."""

    def __init__(self, recipe: Recipe, scratch: Path, crew: Crew, gpu: int | None = None) -> None:
        self.definition = parse_run_net(recipe.train, "train.prototxt")
        feed_options(recipe.train, "train.prototxt")
        parse_run_net(recipe.deploy, "deploy.prototxt")
        self._scratch, self._crew = scratch, crew
        for name, content in run_folder.contents(recipe, scratch, gpu).items():
            (scratch / name).write_bytes(content)
        path = scratch / "solver.prototxt"
        settings = parse(path.read_text(encoding="utf-8"), pb.SolverParameter(), path.name)
        check_solver(settings)
        for name in ("test_net", "test_iter", "test_interval", "snapshot", "snapshot_format"):  # we do these
            settings.ClearField(name)
        settings.snapshot_prefix = str(scratch / "step")
        path.write_text(to_text(settings), encoding="utf-8")
        with sharing_batches(crew):
            self.solver = caffe.get_solver(str(path))
        self.net, self.last_step, self._seed = self.solver.net, settings.max_iter, max(settings.random_seed, 0)
        feeders = [layer.name for layer in self.definition.layer if is_ours(layer, "PairData")]
        layers = dict(zip(self.net._layer_names, self.net.layers))
        self.feed = layers[feeders[0]].feed
        self.deploy = load_net_text(recipe.deploy, caffe.TEST)
        weights.load_all(weights.weights_of(self.net), self.deploy, "train.prototxt")
        self.average = {name: [a.copy() for a in arrays] for name, arrays in weights.weights_of(self.deploy).items()}
        if crew.size > 1:
            self._share_steps({name: layer for name, layer in layers.items() if name not in feeders})

    def _share_steps(self, layers: dict[str, Any]) -> None:
        """Average the workers' gradients, and their BatchNorm statistics, before each update."""
        blobs = {
            blob.data.ctypes.data: (blob, "data" if layer.type == "BatchNorm" else "diff")  # shared ones once
            for layer in layers.values()
            for blob in layer.blobs
        }.values()
        share = self.feed.count / self.feed.options.batch_size
        self.solver.add_callback(lambda: None, lambda: self._crew.average([getattr(*one) for one in blobs], share))
        self._reseed()

    def _reseed(self) -> None:
        """Each worker, and each resumed stretch, gets dropout masks of its own."""
        caffe.set_random_seed(
            int(np.random.SeedSequence([self._seed, self._crew.rank, self.steps]).generate_state(1)[0])
        )

    @property
    def steps(self) -> int:
        return int(self.solver.iter)

    def step(self) -> None:
        self.solver.step(1)
        steps = self.steps
        every = 1 if steps < 32 else max(4, steps // 100)
        if steps % every == 0:
            pull = np.float32(min(1, every / (AVERAGED_SHARE * steps)))
            current = self.net.params
            for name, means in self.average.items():
                for mean, blob in zip(means, current[name]):
                    mean += pull * (blob.data - mean)

    def averaged_net(self) -> Any:
        """The deploy net with the averaged weights, which verify better than the latest ones."""
        weights.assign(self.average, self.deploy)
        return self.deploy

    def snapshot(self) -> tuple[bytes, bytes]:
        """Caffe's own caffemodel and solver state."""
        check_room_to_save(self.net, self._scratch, copies=3)  # the weights, and up to two histories of them
        self.solver.snapshot()
        paths = [self._scratch / f"step_iter_{self.steps}.{kind}" for kind in ("caffemodel", "solverstate")]
        model, state = (path.read_bytes() for path in paths)
        for path in paths:
            path.unlink()
        return model, state

    def restore(self, state: Any, caffemodel: Path, average: weights.Weights) -> None:
        """`state` is a SolverState. It names its caffemodel by the path it had, and runs can be moved."""
        weights.load_all(weights.read_weights(caffemodel), self.net, caffemodel)
        state.ClearField("learned_net")
        path = self._scratch / "resumed.solverstate"
        path.write_bytes(state.SerializeToString())
        self.solver.restore(str(path))
        self.average = average
        self._reseed()
