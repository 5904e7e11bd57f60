"""Small data sets and nets for the tests of the readers and of PairData."""

import ctypes
import ctypes.util
import gzip
import json
import struct
from pathlib import Path

import lmdb
import numpy as np
import pytest

from caffe_siamese.data.dataset import numbered
from caffe_siamese.data.idx import Arrays
from caffe_siamese.data.labels import drop_missing_identities
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.workers import WorkerGroup
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text, pb


def labels_of(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def dataset_of(sizes, strangers=0):
    """Identities of these `sizes`, and some images that have none."""
    labels = labels_of([strangers, *sizes]) - 1
    dataset = numbered("data", Arrays(np.zeros((len(labels), 1, 1), np.uint8), Path()), labels)
    return drop_missing_identities(dataset, ReadOptions())


def named(dataset):
    """Each image's name and identity."""
    return [(dataset.name(i), dataset.identity(i)) for i in range(len(dataset))]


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


def datum(pixels, label):
    """H x W x C pixels as Caffe stores them."""
    height, width, channels = np.atleast_3d(pixels).shape
    planes = np.atleast_3d(pixels).transpose(2, 0, 1).tobytes()
    return pb.Datum(channels=channels, height=height, width=width, data=planes, label=int(label)).SerializeToString()


def write_lmdb(folder, records):
    with lmdb.open(str(folder), map_size=2**26) as database, database.begin(write=True) as transaction:
        for number, record in enumerate(records):
            transaction.put(b"%08d" % number, record)
    return folder


LEVELDB = ctypes.util.find_library("leveldb")


def write_leveldb(folder, records):
    if not LEVELDB:
        pytest.skip("this system has no libleveldb")
    library, error, pointer = ctypes.CDLL(LEVELDB), ctypes.c_char_p(), ctypes.c_void_p
    for name in ("options_create", "writeoptions_create", "open"):
        getattr(library, f"leveldb_{name}").restype = pointer
    options, writing = pointer(library.leveldb_options_create()), pointer(library.leveldb_writeoptions_create())
    library.leveldb_options_set_create_if_missing(options, 1)
    library.leveldb_options_set_write_buffer_size(options, ctypes.c_size_t(2**16))  # some in tables, some in the log
    database = pointer(library.leveldb_open(options, bytes(folder), ctypes.byref(error)))
    for number, record in enumerate(records):
        key, value = (b"%08d" % number, ctypes.c_size_t(8)), (record, ctypes.c_size_t(len(record)))
        library.leveldb_put(database, writing, *key, *value, ctypes.byref(error))
    library.leveldb_close(database)
    assert not error.value
    return folder


def worker(rank, size):
    """One of `size` workers, as far as the sharing of batches goes."""
    return type("Member", (WorkerGroup,), {"rank": rank, "size": size})()
