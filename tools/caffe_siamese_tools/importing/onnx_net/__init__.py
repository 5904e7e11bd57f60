"""A net that was published as ONNX, turned into a stock prototxt and a caffemodel. See docs/onnx-import.md."""

from __future__ import annotations

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.onnx_net.converted import Converted
from caffe_siamese_tools.system.pycaffe import run_apart

__all__ = ["Converted", "convert_onnx"]

_CONVERT = f"from {__name__}.conversion import answer; answer(sys.stdin.read(), sys.argv[1])"


def convert_onnx(path: str, folder: Path, size: tuple[int, int] | None, feature: str | None) -> Converted:
    """Write the layers that make the tensor `feature` into `folder`, once they are known to agree with ONNX Runtime.

    `size` is the height and width of the net's input, by default those that the file states. The work is done in a
    process of its own, because both Caffe and ONNX Runtime can crash on a broken net.
    """
    for module in ("onnx", "onnxruntime"):
        if find_spec(module) is None:
            raise InputError(f"{path}: reading ONNX needs {module}: install this project with its 'export' extra")
    request = json.dumps([str(path), str(folder), size and [int(side) for side in size], feature])
    with tempfile.NamedTemporaryFile("r") as reply:
        if cause := run_apart(_CONVERT, reply.name, text=request):
            raise InputError(f"{path}: cannot be converted: {cause}")
        fields = json.load(reply)
    if "error" in fields:
        raise InputError(fields["error"])
    return Converted.in_folder(folder, **fields)
