"""Caffe's solver on a run's train net, and a running average of the weights that it passes through."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from caffe_siamese import gpu
from caffe_siamese.errors import InputError
from caffe_siamese.workers import WorkerGroup, sharing_batches
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.anatomy import data_layer
from caffe_siamese_tools.nets.graph import runs_in
from caffe_siamese_tools.nets.losses import LEGACY_FAULT, has_wrong_gpu_gradient
from caffe_siamese_tools.nets.parts import Layer, Net, copy_of, net_of, to_text
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.nets.solver import utf8_name
from caffe_siamese_tools.nets.stand_ins import with_stand_ins
from caffe_siamese_tools.run.definition import Definition
from caffe_siamese_tools.system.pycaffe import caffe, check_room_to_save, load_net_text, pb
from caffe_siamese_tools.training.adam import Parameter, QuickAdam
from caffe_siamese_tools.training.average import RunningAverage

_FEWEST_STANDARDISED = 3


class Solver:
    """One worker's. It keeps its files in the folder `scratch`, which is its alone."""

    def __init__(self, definition: Definition, scratch: Path, workers: WorkerGroup, native: bool) -> None:
        """With `native`, as on a GPU, nothing stands in for Caffe's own layers and update."""
        self._scratch, self._workers = scratch, workers
        settings = parse(definition.solver, pb.SolverParameter(), "the solver")
        for name in ("test_net", "test_iter", "test_interval", "snapshot", "snapshot_format"):  # we do these
            settings.ClearField(name)
        net, has_quick_adam = definition.train.parsed, not native and QuickAdam.covers(settings)
        self.caffe_solver = self._build(
            QuickAdam.plain_sgd(settings) if has_quick_adam else settings,
            net if native else with_stand_ins(net),
            definition.train.name,
        )
        self.net, self.last_step = self.caffe_solver.net, settings.max_iter
        self._seed = max(settings.random_seed, 0)
        self.feed = self.net.layer_dict[data_layer(net, definition.train.name).name].feed
        state = copy_of(net.state)
        state.MergeFrom(settings.train_state)
        self._stock_net = net_of(net.name, (layer for layer in net.layer if runs_in(layer, pb.TRAIN, state)))
        self._parameters = _parameters_of(self.net, self._stock_net.layer)
        if any(map(has_wrong_gpu_gradient, self._stock_net.layer)) and gpu.is_on_gpu(self._parameters[0].blob):
            raise InputError(f"{definition.train.name}: {LEGACY_FAULT}; 'caffe-siamese convert' swaps in ours")
        self._refuse_lone_values(definition.train.name)
        self._adam = QuickAdam(settings, self._parameters) if has_quick_adam else None
        self.caffe_solver.add_callback(lambda: None, self._before_update)
        self.deploy = load_net_text(definition.deploy.text, caffe.TEST)
        self._average = RunningAverage(self.net, self.deploy)

    def _refuse_lone_values(self, name: str) -> None:
        """A BatchNorm standardises each channel over this worker's part of the batch.

        One value becomes 0 and two become ±1, whatever they were, so no layer before it would learn.
        """
        for layer in self._stock_net.layer:
            if layer.type != "BatchNorm" or layer.batch_norm_param.use_global_stats:
                continue
            source, means = self.net.blobs[self.net.bottom_names[layer.name][0]], self.net.params[layer.name][0]
            if (values := source.count // means.count) < _FEWEST_STANDARDISED:
                raise InputError(
                    f"{name}: layer {layer.name!r} wants {_FEWEST_STANDARDISED} images for each worker and tower, "
                    f"found {values}; give fewer --workers, or a larger --batch-size"
                )

    def _build(self, settings: Any, net: Net, name: str) -> Any:
        net_file, solver_file = self._scratch / "net", self._scratch / "solver"
        settings.train_net, settings.snapshot_prefix = utf8_name(net_file), utf8_name(self._scratch / "step")
        net_file.write_text(to_text(net), encoding="utf-8")
        solver_file.write_text(to_text(settings), encoding="utf-8")
        try:
            with sharing_batches(self._workers):
                return caffe.get_solver(utf8_name(solver_file))
        except SystemError:  # pycaffe has printed the cause, and cleared it
            raise InputError(f"{name}: a Python layer cannot be imported; see Caffe's log") from None

    @property
    def average(self) -> weights.Weights:
        """The averaged weights, valid until the next step. On a GPU, asking copies them to the host."""
        return self._average.arrays()

    def join_workers(self) -> None:
        """Start from the weights of rank 0."""
        if self._workers.size > 1:
            self._workers.broadcast([parameter.blob.data for parameter in self._parameters])
            self._workers.broadcast([array for arrays in self.average.values() for array in arrays])
            self._reseed()

    def _before_update(self) -> None:
        if self._workers.size > 1:
            arrays = [each.blob.data if each.is_statistic else each.blob.diff for each in self._parameters]
            self._workers.average(arrays, self.feed.count / self.feed.options.batch_size)
        if self._adam:
            self._adam.turn_gradients_into_steps(self.steps)

    def _reseed(self) -> None:
        """Each worker, and each resumed stretch, gets dropout masks of its own."""
        seed = np.random.SeedSequence([self._seed, self._workers.rank, self.steps]).generate_state(1)[0]
        caffe.set_random_seed(int(seed))

    @property
    def steps(self) -> int:
        return int(self.caffe_solver.iter)

    def step(self) -> None:
        self.caffe_solver.step(1)
        self._average.update(self.steps)

    def averaged_net(self) -> Any:
        """The deploy net with the averaged weights, which verify better than the latest ones."""
        self._average.put_in_deploy_net()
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
            saved = pb.NetParameter.FromString(model)
            parsed_state = pb.SolverState.FromString(state)
        except DecodeError:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._scratch)) from None
        if self._adam:
            self._adam.write_into(parsed_state)
        # A caffemodel also holds its layers' definitions. Those are to be the run's own, and no stand-ins.
        stock, blobs = copy_of(self._stock_net), {layer.name: layer.blobs for layer in saved.layer if layer.blobs}
        for layer in stock.layer:
            layer.ClearField("blobs")
            layer.blobs.extend(blobs.get(layer.name, ()))
        return stock.SerializeToString(), parsed_state

    def restore(self, state: Any, caffemodel: Path, average: weights.Weights) -> None:
        """`state` is a SolverState. It names its caffemodel by the path it had, and runs can be moved."""
        weights.load_all(weights.read_weights(caffemodel), self.net, caffemodel)
        state.ClearField("learned_net")
        if self._adam:
            self._adam.take_from(state)
        path = self._scratch / "resumed.solverstate"
        path.write_bytes(state.SerializeToString())
        self.caffe_solver.restore(utf8_name(path))
        path.unlink()
        self._average.assign(average)
        self._reseed()


def _parameters_of(net: Any, layers: list[Layer]) -> list[Parameter]:
    """Those of a `caffe.Net` of these `layers`, in the order of a solver's history. A shared one counts once."""
    by_name = {layer.name: layer for layer in layers}
    found: dict[int, Parameter] = {}
    for name, blobs in net.params.items():
        layer = by_name[name]
        for index, blob in enumerate(blobs):
            address = blob.data.ctypes.data
            found.setdefault(address, Parameter(blob, 1.0, layer.type == "BatchNorm"))
            if index < len(layer.param) and layer.param[index].HasField("decay_mult"):  # any sharer may state it
                found[address] = found[address]._replace(decay_mult=layer.param[index].decay_mult)
    return list(found.values())
