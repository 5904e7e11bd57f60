"""Finding out whether this Caffe, its pycaffe and the plugin work together.

Everything runs in other processes, so that this works where importing Caffe would fail or abort.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Iterator, NamedTuple

import caffe_siamese

TIMEOUT = 300  # the first run compiles kernels
_NET = """
layer { name: "in" type: "DummyData" top: "features" top: "labels" dummy_data_param {
  shape { dim: [2, 1] } shape { dim: 2 } data_filler { value: 1 } data_filler { value: 7 } } }
layer { name: "pairs" type: "Python" bottom: "features" bottom: "labels" top: "a" top: "b" top: "sim"
  python_param { module: "caffe_siamese" layer: "Identity2Verify" } }
layer { name: "moved" type: "Power" bottom: "b" top: "moved" power_param { shift: 1 } }
layer { name: "loss" type: "Python" bottom: "a" bottom: "moved" bottom: "sim" top: "loss" loss_weight: 1
  python_param { module: "caffe_siamese" layer: "ContrastiveLoss" } }
"""
_LOSS = "loss = 0.5"  # of one same pair, 1 apart
_RUN_NET = """
from caffe import TEST, Net  # PyPI's empty "caffe" has neither
print("imported pycaffe", flush=True)
from caffe_siamese import ContrastiveLoss  # inside a net, a failed import becomes a bare SystemError
print("imported the plugin", flush=True)
print("loss =", Net("net.prototxt", TEST).forward()["loss"])
"""

# The binary imports this as a layer's module, which lets it tell what its own Python is and can import.
_SPY_NET = 'layer { name: "spy" type: "Python" python_param { module: "spy" layer: "none" } }'
_SPY = """
import json, os, sys, traceback
found = {"version": "%d.%d" % sys.version_info[:2], "prefix": sys.prefix, "error": None}
try:
    import caffe_siamese
    caffe_siamese.ContrastiveLoss
except Exception as error:
    found["error"] = repr(error)
    os.write(2, traceback.format_exc().encode())
os.write(1, ("spied " + json.dumps(found) + "\\n").encode())
os._exit(0)
"""
_FULL_LOG = {"GLOG_minloglevel": "0", "GLOG_logtostderr": "1", "GLOG_colorlogtostderr": "0"}
_REBUILD = "rebuild Caffe with WITH_PYTHON_LAYER := 1 (Make) or -DBUILD_python_layer=ON (CMake)"
_PURE_PROTOBUF = "pip install --force-reinstall --no-binary protobuf 'protobuf<3.21'"
# What a failed import of pycaffe prints when pip has replaced a package under it, and the way back.
_MISMATCHES = {
    r"compiled using NumPy 1|_ARRAY_API not found|numpy\.dtype size changed": (
        "it was built for NumPy 1; pip uninstall numpy if the system has its own, or else "
        "pip install 'numpy<2' numba"  # naming Numba makes pip choose a NumPy that suits it
    ),
    r"(?s)caffe_pb2\.py.*^TypeError": (
        f"it was built for protobuf 3; pip uninstall protobuf if the system has its own, or else {_PURE_PROTOBUF}"
    ),
    r"(?s)caffe_pb2\.py.*^[\w.]*(Import|Version|Attribute)Error": (
        "it needs a newer protobuf; pip install --upgrade protobuf"
    ),
    r"InitProto2MessageModule": f"the compiled part of pip's protobuf 3 clashes with Caffe's own; {_PURE_PROTOBUF}",
}


class Finding(NamedTuple):
    ok: bool
    text: str


def examine(binary: str | None) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        files = {"net.prototxt": _NET, "spy.prototxt": _SPY_NET, "spy.py": _SPY, "empty.caffemodel": ""}
        for name, text in files.items():
            Path(folder, name).write_text(text)
        yield _examine_pycaffe(folder)
        found = shutil.which(binary or "caffe")
        if not found and not binary:
            found = shutil.which("caffe", path=sysconfig.get_path("scripts"))
        if found:
            yield _examine_binary(os.path.abspath(found), folder)
        else:
            yield Finding(False, f"caffe binary: {binary or 'caffe'} not found; put it on PATH, or give --caffe")


def _run(command: list[str], folder: str, *more_paths: str) -> str:
    """All that `command` prints when run in `folder`."""
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*paths, *more_paths]), **_FULL_LOG}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stdout + done.stderr).decode(errors="replace")


def _cause(output: str) -> str:
    errors = re.findall(r"^(?:F\d{4}[^\]]*\] |(?=\w*Error\b))(.*)", output, re.MULTILINE)
    return (errors or output.strip().splitlines() or ["it printed nothing"])[-1][:300]


def _mismatch(output: str) -> str | None:
    return next((advice for sign, advice in _MISMATCHES.items() if re.search(sign, output, re.MULTILINE)), None)


def _judge(name: str, output: str) -> Finding:
    """What the `output` of the tiny net says about the Caffe that ran it."""
    if _LOSS in output:
        return Finding(True, f"{name}: runs our layers")
    if "Unknown layer type: Python" in output:
        return Finding(False, f"{name}: has no Python layer support; {_REBUILD}")
    return Finding(False, f"{name}: a net with our layers fails: {_cause(output)}")


def _examine_pycaffe(folder: str) -> Finding:
    name, output = f"pycaffe in {sys.executable}", _run([sys.executable, "-c", _RUN_NET], folder)
    if "imported pycaffe" not in output:
        remedy = _mismatch(output) or "add Caffe's python folder to PYTHONPATH, and use the Python it was built for"
        return Finding(False, f"{name}: cannot be imported ({_cause(output)}); {remedy}")
    if "imported the plugin" not in output:
        remedy = "install caffe-siamese and its dependencies with this Python's pip"
        return Finding(False, f"{name}: the plugin is not importable ({_cause(output)}); {remedy}")
    return _judge(name, output)


def _examine_binary(binary: str, folder: str) -> Finding:
    name, test = f"caffe binary {binary}", [binary, "test", "--iterations=1", "--weights=empty.caffemodel"]
    finding = _judge(name, _run([*test, "--model=net.prototxt"], folder))
    if finding.ok:
        return finding
    output = _run([*test, "--model=spy.prototxt"], folder, folder)
    report = re.search(r"^spied (.*)", output, re.MULTILINE)
    spied = json.loads(report[1]) if report else {"error": None}
    if spied.get("prefix", sys.prefix) == sys.prefix and (remedy := _mismatch(output)):
        return Finding(False, f"{name}: cannot import pycaffe ({spied['error'] or 'it crashes'}); {remedy}")
    return Finding(False, f"{name}: {import_failure(**spied)}") if spied["error"] else finding


def import_failure(version: str, prefix: str, error: str) -> str:
    """Why the binary's Python, of this `version` and with its packages in `prefix`, cannot import the plugin."""
    problem = f"the plugin is not importable there ({error})"
    if version != sysconfig.get_python_version():
        remedy = f"install caffe-siamese with a Python {version} (it needs 3.8 or later)"
        return f"embeds another interpreter, Python {version}, and {problem}; {remedy}"
    where = "its Python is this one" if prefix == sys.prefix else f"it uses another interpreter's packages, in {prefix}"
    paths = dict.fromkeys([str(Path(caffe_siamese.__file__).parents[1]), sysconfig.get_path("platlib")])
    return f"{where}, and {problem}; add {os.pathsep.join(paths)} to PYTHONPATH"
