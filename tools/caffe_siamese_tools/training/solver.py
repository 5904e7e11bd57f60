"""Caffe's solver on a run's train net, and a running average of the weights that it passes through."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from caffe_siamese.errors import InputError
from caffe_siamese.workers import WorkerGroup, sharing_batches
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.anatomy import data_layer
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.nets.solver import utf8_name
from caffe_siamese_tools.run.definition import Definition
from caffe_siamese_tools.system.pycaffe import caffe, check_room_to_save, load_net_text, pb

AVERAGED_SHARE = 0.1  # the average reaches back over about this share of the steps so far


class Solver:
    """One worker's. It keeps its files in the folder `scratch`, which is its alone."""

    def __init__(self, definition: Definition, scratch: Path, workers: WorkerGroup) -> None:
        self._scratch, self._workers = scratch, workers
        settings = parse(definition.solver, pb.SolverParameter(), "the solver")
        for name in ("test_net", "test_iter", "test_interval", "snapshot", "snapshot_format"):  # we do these
            settings.ClearField(name)
        net_file, solver_file = scratch / "net", scratch / "solver"
        settings.train_net, settings.snapshot_prefix = utf8_name(net_file), utf8_name(scratch / "step")
        net_file.write_text(definition.train.text, encoding="utf-8")
        solver_file.write_text(to_text(settings), encoding="utf-8")
        try:
            with sharing_batches(workers):
                self.caffe_solver = caffe.get_solver(utf8_name(solver_file))
        except SystemError:  # pycaffe has printed the cause, and cleared it
            raise InputError(f"{definition.train.name}: a Python layer cannot be imported; see Caffe's log") from None
        self.net, self.last_step = self.caffe_solver.net, settings.max_iter
        self._seed = max(settings.random_seed, 0)
        layers = dict(zip(self.net._layer_names, self.net.layers))
        self.feed = layers.pop(data_layer(definition.train.parsed, definition.train.name).name).feed
        self._layers = list(layers.values())
        self.deploy = load_net_text(definition.deploy.text, caffe.TEST)
        self.average = self._latest_weights()

    def _latest_weights(self) -> weights.Weights:
        weights.load_all(weights.weights_of(self.net), self.deploy, "the train net")
        return {name: [array.copy() for array in arrays] for name, arrays in weights.weights_of(self.deploy).items()}

    def join_workers(self) -> None:
        """Start from the weights of rank 0. From then on, average gradients and BatchNorm's statistics at each step."""
        if self._workers.size == 1:
            return
        statistics: dict[int, Any] = {}  # by address, so that a shared blob counts once
        learnt: dict[int, Any] = {}
        for layer in self._layers:
            for blob in layer.blobs:
                (statistics if layer.type == "BatchNorm" else learnt)[blob.data.ctypes.data] = blob
        self._workers.broadcast([blob.data for blob in (*statistics.values(), *learnt.values())])
        self._workers.broadcast([array for arrays in self.average.values() for array in arrays])
        share = self.feed.count / self.feed.options.batch_size

        def exchange() -> None:
            arrays = [blob.data for blob in statistics.values()] + [blob.diff for blob in learnt.values()]
            self._workers.average(arrays, share)

        self.caffe_solver.add_callback(lambda: None, exchange)
        self._reseed()

    def _reseed(self) -> None:
        """Each worker, and each resumed stretch, gets dropout masks of its own."""
        seed = np.random.SeedSequence([self._seed, self._workers.rank, self.steps]).generate_state(1)[0]
        caffe.set_random_seed(int(seed))

    @property
    def steps(self) -> int:
        return int(self.caffe_solver.iter)

    def step(self) -> None:
        self.caffe_solver.step(1)
        steps = self.steps
        every = 1 if steps < 32 else max(4, steps // 100)  # later steps differ too little to be worth a look at each
        if steps % every == 0:
            pull = np.float32(min(1, every / (AVERAGED_SHARE * steps)))
            latest = self.net.params
            for name, means in self.average.items():
                for mean, blob in zip(means, latest[name]):
                    mean += pull * (blob.data - mean)

    def averaged_net(self) -> Any:
        """The deploy net with the averaged weights, which verify better than the latest ones."""
        weights.assign(self.average, self.deploy)
        return self.deploy

    def snapshot(self) -> tuple[bytes, Any]:
        """Caffe's own caffemodel, and its SolverState."""
        check_room_to_save(self.net, self._scratch, copies=3)  # the weights, and up to two histories of them
        self.caffe_solver.snapshot()
        paths = [self._scratch / f"step_iter_{self.steps}.{kind}" for kind in ("caffemodel", "solverstate")]
        model, state = (path.read_bytes() for path in paths)
        for path in paths:
            path.unlink()
        try:  # Caffe does not notice a write that is cut short
            pb.NetParameter.FromString(model)
            return model, pb.SolverState.FromString(state)
        except DecodeError:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._scratch)) from None

    def restore(self, state: Any, caffemodel: Path, average: weights.Weights) -> None:
        """`state` is a SolverState. It names its caffemodel by the path it had, and runs can be moved."""
        weights.load_all(weights.read_weights(caffemodel), self.net, caffemodel)
        state.ClearField("learned_net")
        path = self._scratch / "resumed.solverstate"
        path.write_bytes(state.SerializeToString())
        self.caffe_solver.restore(utf8_name(path))
        path.unlink()
        self.average = average
        self._reseed()
