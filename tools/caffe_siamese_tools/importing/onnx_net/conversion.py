"""The steps of a conversion, in order."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.onnx_net.converted import Converted
from caffe_siamese_tools.importing.onnx_net.feature import choose_feature, possibly_normalized, without_normalization
from caffe_siamese_tools.importing.onnx_net.model_file import read_graph
from caffe_siamese_tools.importing.onnx_net.reference import Reference
from caffe_siamese_tools.importing.onnx_net.translation import refuse_unknown_operators, translate
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.parts import to_text
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import cause_of
from caffe_siamese_tools.system.pycaffe import caffe, load_net_text

TOLERANCE = 1e-3  # of a feature's largest value


def answer(request: str, reply: str) -> None:
    """The other side of `convert_onnx`: convert what the JSON `request` asks for, and write JSON to `reply`."""
    path, folder, size, feature = json.loads(request)
    try:
        done = convert(path, Path(folder), size, feature)
        fields = {"feature": done.feature, "normalizes": done.normalizes, "notes": done.notes}
    except (InputError, OSError) as error:
        fields = {"error": cause_of(error)}
    Path(reply).write_text(json.dumps(fields))


def convert(path: str, folder: Path, size: tuple[int, int] | None, feature: str | None) -> Converted:
    """`convert_onnx` in this process."""
    notes: list[str] = []
    graph = read_graph(path, size, notes)
    tensor, reason = choose_feature(graph, feature)
    graph = graph.up_to(tensor)
    refuse_unknown_operators(graph)

    candidates = possibly_normalized(graph, tensor)
    reference = Reference(graph, [tensor, *candidates])
    raw = without_normalization(reference, tensor, candidates)
    if raw:
        tensor, reason = raw, f"{reason}, without its L2 normalisation"
    tower, values = translate(graph.up_to(tensor), reference, tensor)

    text = to_text(tower.deploy(graph.shape[1:]))
    net = load_net_text(text, caffe.TEST)
    weights.load_all(values, net, path)
    difference = _difference(net, tower.feature, reference.images, reference.results[tensor])
    if not difference <= TOLERANCE:
        raise InputError(
            f"{path}: in Caffe, {tensor!r} differs from ONNX Runtime's by {difference:.2g} of its largest value, "
            f"over {TOLERANCE:g}; nothing written"
        )
    notes.append(f"{path}: converted up to {tensor!r}, {reason}; it agrees with ONNX Runtime to {difference:.0e}")

    converted = Converted.in_folder(folder, tower.feature, bool(raw), notes)
    folder.mkdir(parents=True, exist_ok=True)
    files.write(converted.weights, weights.serialize(net, folder=folder))
    files.write(converted.prototxt, text)
    return converted


def _difference(net: Any, feature: str, images: np.ndarray, expected: np.ndarray) -> float:
    """Caffe gets the images in one batch, so this also shows a net that would mix them."""
    source = net.blobs[net.inputs[0]]
    source.reshape(*images.shape)
    source.data[...] = images
    net.forward()
    found = net.blobs[feature].data.reshape(len(images), -1)
    return float(Reference.differences(found, expected).max())
