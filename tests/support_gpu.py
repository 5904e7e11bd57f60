"""Comparing a net on the GPU with the same net on Caffe's CPU layers."""

import numpy as np
import pytest

import support
from caffe_siamese_tools.system.devices import on_device
from support_nets import inputs
from support_stand_ins import parsed, results_of

needs_gpu = pytest.mark.skipif(support.GPU is None, reason="needs --gpu ID")


def results_on(device, layers, shape, phase, offset=0):
    """`layers` lead from the blob `data` to `out`. A second, larger batch adds its gradients to the first's."""
    net, rng = parsed(f"force_backward: true {inputs(data=shape)} {layers}"), np.random.default_rng(1)
    batches = [rng.normal(offset, size=(count, *shape[1:])) for count in (shape[0], shape[0] + 1)]
    return on_device(device, lambda: results_of(net, phase, batches))


def errors_on(device, *case, **more):
    """The largest difference from the CPU in each output, gradient and parameter, as a share of its largest value."""
    wanted, found = results_on(None, *case, **more), results_on(device, *case, **more)
    assert list(found) == list(wanted)
    # A gradient that should be zero, as that of a bias before a BatchNorm, is the rounding of a long sum.
    sizes = {name: max(np.abs(values).max(), 1 if "diff" in name else 1e-30) for name, values in wanted.items()}
    return {name: float(np.abs(found[name] - wanted[name]).max() / sizes[name]) for name in wanted}


def assert_as_on_the_cpu(*case, share=1e-4, **more):
    assert {name: error for name, error in errors_on(support.GPU, *case, **more).items() if not error <= share} == {}
