"""Starting, stopping and comparing training runs."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np

from caffe_siamese_tools.nets.weights import read_weights
from support import COMMAND, device

STEPS = 400


def arguments(data, folder, *more):
    """SGD, since Adam would blow rounding noise in a gradient that should be zero up to a whole step."""
    small = ["--size", 16, "--channels", 1, "--batch-size", 8, "--solver", "SGD"]
    return ["train", data, "--out", folder, *small, *device(), *more]


def flat(path):
    return np.concatenate(
        [a.ravel() for name, arrays in read_weights(path).items() if name != "pair_data" for a in arrays]
    )


def last_weights(folder, steps=STEPS):
    return flat(folder / f"snapshots/train_iter_{steps}.caffemodel")


def assert_same_result(folder, reference, tolerance=0.0):
    tolerance = max(tolerance, 1e-4 * bool(device()))  # a GPU sums in no fixed order
    np.testing.assert_allclose(last_weights(folder), last_weights(reference), atol=tolerance, rtol=0)
    if not tolerance:
        np.testing.assert_array_equal(flat(folder / "model.caffemodel"), flat(reference / "model.caffemodel"))


def start(data, folder, *more):
    """A long run, once it has taken a snapshot."""
    words = [*COMMAND, *map(str, arguments(data, folder, "--iterations", STEPS, *more))]
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while not list(folder.glob("snapshots/*.npz")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


def ranks_of(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words, variables = (process / "cmdline").read_bytes(), (process / "environ").read_bytes()
        except OSError:
            continue
        if os.fsencode(folder) in words and b"_RANK=" in variables:
            found.append(int(process.name))
    return found
