"""The running average of the weights, and what a step leaves on the device."""

import numpy as np
import pytest

import support
from caffe_siamese import gpu
from caffe_siamese.errors import InputError
from caffe_siamese.workers import ALONE
from caffe_siamese_tools.nets.weights import weights_of
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system.devices import on_device
from caffe_siamese_tools.system.pycaffe import caffe
from caffe_siamese_tools.training.health import Gauge
from caffe_siamese_tools.training.solver import Solver
from support_gpu import needs_gpu


def generate(faces, folder, *options):
    support.cli("generate", faces, "--out", folder, "--batch-size", 16, "--iterations", 1000, "--size", 16, *options)


def solver_of(folder):
    return Solver(RunFolder(folder).read_definition(), folder, ALONE, native=support.GPU is not None)


@pytest.mark.parametrize("layout", ["all-pairs", "towers"])
def test_the_average_is_that_of_a_plain_loop(layout, faces, tmp_path):
    generate(faces, tmp_path, "--backbone", "convnet", "--layout", layout)
    solver, wanted = solver_of(tmp_path), {}
    for step in range(1, 49):
        solver.step()
        if step < 32 or step % 4 == 0:
            pull = min(1, (10 if step < 32 else 40) / step)
            for name in solver.deploy.params:
                for index, blob in enumerate(solver.net.params[name]):
                    wanted[name, index] = (1 - pull) * wanted.get((name, index), 0) + pull * blob.data.astype(float)
        if step == 40:  # as the loop does when it looks at a stored model
            for blob in solver.averaged_net().params["feat"]:
                blob.data[...] = 7
    for found in weights_of(solver.averaged_net()), solver.average:
        for (name, index), values in wanted.items():
            np.testing.assert_allclose(found[name][index], values, rtol=0, atol=1e-5 * np.abs(values).max())
    assert not np.allclose(wanted["feat", 0], solver.net.params["feat"][0].data, rtol=0, atol=1e-5)


def test_the_device_of_a_blob_is_known(faces, tmp_path):
    generate(faces, tmp_path)
    for device in None, support.GPU:
        found = on_device(device, lambda: gpu.is_on_gpu(solver_of(tmp_path).net.blobs["data"]))
        assert found == (device is not None)


@needs_gpu
def test_steps_and_their_readings_bring_no_weight_to_the_host(faces, tmp_path, monkeypatch):
    generate(faces, tmp_path, "--backbone", "convnet")
    solver, touched = solver_of(tmp_path), set()
    gauge = Gauge(solver.net, RunFolder(tmp_path).read_definition().train.parsed, ALONE)
    blobs = [blob for net in (solver.net, solver.deploy) for name in solver.average for blob in net.params[name]]
    of_weights = {array.ctypes.data for blob in blobs for array in (blob.data, blob.diff)}

    def recorded(real):
        return property(lambda blob: touched.add(real.fget(blob).ctypes.data) or real.fget(blob))

    for part in "data", "diff":
        monkeypatch.setattr(caffe._caffe.Blob, part, recorded(getattr(caffe._caffe.Blob, part)))
    for _ in range(40):
        solver.step()
        gauge.read()
    solver.averaged_net()
    assert touched and not touched & of_weights


@needs_gpu
def test_caffes_legacy_loss_is_refused_on_a_gpu(faces, tmp_path):
    generate(faces, tmp_path, "--native")
    support.edit(
        tmp_path / "train.prototxt", "contrastive_loss_param {", "contrastive_loss_param { legacy_version: true"
    )
    with pytest.raises(InputError, match="wrong gradient on a GPU"):
        solver_of(tmp_path)
    assert on_device(None, lambda: solver_of(tmp_path).steps) == 0
