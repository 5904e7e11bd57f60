"""Running a net natively and with stand-ins, from the same weights, and comparing all that comes out."""

import numpy as np
from google.protobuf import text_format

from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.nets.stand_ins import stands_in_for, with_stand_ins
from caffe_siamese_tools.system.devices import on_device
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text, pb
from support_nets import inputs, layer


def convolution(name, bottom, outputs, settings="kernel_size: 1", more="", top=None):
    fillers = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" std: 0.1 }'
    return layer(
        "Convolution", name, bottom, top, f"{more} convolution_param {{ num_output: {outputs} {fillers} {settings} }}"
    )


def parsed(text):
    return text_format.Parse(text, pb.NetParameter())


def randomize(net, rng):
    """Parameters of one axis start all alike, which would hide a mix-up of channels."""
    for blobs in net.params.values():
        for blob in blobs:
            if blob.data.ndim < 2:
                blob.data[...] = rng.uniform(0.3 if len(blobs) == 3 else -1, 1, blob.data.shape)


def results_of(definition, phase, batches):
    """After a forward and a backward on each batch: the output, all gradients and all parameters."""
    caffe.set_random_seed(1)
    net, rng = load_net_text(to_text(definition), phase), np.random.default_rng(0)
    results = {
        f"initial {name} {index}": blob.data.copy()
        for name, blobs in net.params.items()
        for index, blob in enumerate(blobs)
    }
    randomize(net, rng)
    for number, batch in enumerate(batches):
        net.blobs["data"].reshape(*batch.shape)
        net.blobs["data"].data[...] = batch
        results[f"out {number}"] = net.forward()["out"].copy()
        net.blobs["data"].diff[...] = 123
        net.backward(out=rng.normal(size=net.blobs["out"].data.shape))
        results[f"data diff {number}"] = net.blobs["data"].diff.copy()
    for name, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            results[f"{name} {index}"], results[f"{name} {index} diff"] = blob.data.copy(), blob.diff.copy()
    return results


def assert_stands_in(layers, shape, phase=caffe.TRAIN, share=2e-4, pixels=None):
    """`layers` lead from the blob `data` to `out`. Returns the stand-ins that were used, by class.

    The second batch is larger, and its gradients add to the first's, as under `iter_size`.
    """
    native = parsed(f"force_backward: true {inputs(data=shape)} {layers}")
    swapped, rng = with_stand_ins(native), np.random.default_rng(1)
    batches = [(pixels or rng.normal)(size=(count, *shape[1:])) for count in (shape[0], shape[0] + 1)]
    wanted, found = (on_device(None, lambda net=net: results_of(net, phase, batches)) for net in (native, swapped))
    assert list(found) == list(wanted)  # the same parameters, in the same order
    for one in native.layer:  # force_backward makes Caffe work out even the gradients that nothing uses
        for name in (f"{one.name} {index} diff" for index, spec in enumerate(one.param) if not spec.lr_mult):
            wanted[name] *= 0
    for name, values in wanted.items():
        # A gradient that should be zero, as that of a bias before a BatchNorm, is the rounding of a long sum.
        size = max(np.abs(values).max(), 1 if "diff" in name else 0)
        assert found[name].shape == values.shape and np.isfinite(values).all(), name
        np.testing.assert_allclose(
            found[name], values, rtol=0, atol=0 if "initial" in name else share * size, err_msg=name
        )
    return [kind for kind in map(stands_in_for, swapped.layer) if kind]
