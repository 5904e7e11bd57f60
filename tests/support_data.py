"""Small data sets and nets for the tests of the readers and of PairData."""

import gzip
import json
import struct

import numpy as np

from caffe_siamese.data.dataset import numbered
from caffe_siamese.data.idx import Arrays
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text


def labels_of(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def dataset_of(sizes):
    labels = labels_of(sizes)
    return numbered("data", Arrays(np.zeros((len(labels), 1, 1), np.uint8)), labels)


def named(dataset):
    """Each image's name and identity."""
    return [(dataset.name(i), dataset.identities[label]) for i, label in enumerate(dataset.labels)]


def write_idx(folder, images, labels, name="train-{}-idx{}-ubyte"):
    for kind, array in ("labels", labels), ("images", images):
        array, path = np.asarray(array, np.uint8), folder / name.format(kind, np.ndim(array))
        data = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


def pair_data(source, tops=("data", "label"), extra="", **options):
    text = json.dumps(json.dumps({"source": str(source), **options}))
    names = " ".join(f'top: "{name}"' for name in tops)
    return f"""layer {{ name: "in" type: "Python" {names} {extra}
                        python_param {{ module: "caffe_siamese" layer: "PairData" param_str: {text} }} }}"""


def batches(layer, count=1, phase=caffe.TRAIN):
    """Each top's first `count` batches, stacked."""
    net = load_net_text(layer, phase)
    outputs = [{name: top.copy() for name, top in net.forward().items()} for _ in range(count)]
    return {name: np.stack([output[name] for output in outputs]) for name in outputs[0]}
