"""The shapes of a net's blobs, which some stand-ins depend on and a prototxt does not spell out."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, input_layer, is_ours, net_of, to_text
from caffe_siamese_tools.system.pycaffe import pb, run_apart

_KEEP_CHANNELS = (
    *("AbsVal", "BatchNorm", "Bias", "BNLL", "Clip", "Dropout", "Eltwise", "ELU", "LRN", "MVN", "Pooling", "Power"),
    *("PReLU", "ReLU", "Scale", "Sigmoid", "Split", "Swish", "TanH"),
)
_MEASURE = """import json; net = caffe.Net(sys.argv[1], caffe.TEST)
with open(sys.argv[3], "w") as file: json.dump(list(net.blobs[sys.argv[2]].shape), file)"""


@dataclass(frozen=True)
class ImageShape:
    """Of an input blob. None stands for what only the data can tell."""

    channels: int | None
    size: tuple[int, int] | None
    batch: int = 2


@dataclass(frozen=True)
class Phase:
    """The layers that have run so far in TRAIN or in TEST, and the inputs that they had."""

    layers: Sequence[Layer]
    inputs: Mapping[str, ImageShape]


class BlobShapes:
    """Each answer is None unless the net states enough, and every one of the `phases` gives the same."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self._phases = phases

    def channels(self, blob: str) -> int | None:
        found = {_channels(phase, blob) for phase in self._phases}
        return found.pop() if len(found) == 1 else None

    def size(self, blob: str) -> tuple[int, ...] | None:
        """The height and width."""
        found = {_size(phase, blob) for phase in self._phases}
        return found.pop() if len(found) == 1 else None


def _channels(phase: Phase, blob: str) -> int | None:
    """Starting Caffe takes a second and a net has dozens of depthwise layers, so the usual cases are read off."""
    path = _path(phase, blob)
    source = blob
    for layer in reversed(path):
        if source not in layer.top:
            continue
        if layer.type in ("Convolution", "Deconvolution"):
            return layer.convolution_param.num_output
        if layer.type not in _KEEP_CHANNELS:
            if not all(name in phase.inputs and phase.inputs[name].channels for name in graph.inputs_of(path)):
                return None
            shape = _measure(phase, blob)
            return shape[1] if len(shape) > 1 else None
        source = layer.bottom[0]
    return phase.inputs[source].channels if source in phase.inputs else None


def _size(phase: Phase, blob: str) -> tuple[int, ...] | None:
    if not _path(phase, blob):
        return phase.inputs[blob].size if blob in phase.inputs else None
    shape = _measure(phase, blob)
    return shape[2:] if len(shape) == 4 else None


def _path(phase: Phase, blob: str) -> list[Layer]:
    return graph.without_data_layers(graph.needed_for(phase.layers, blob))


def _measure(phase: Phase, blob: str) -> tuple[int, ...]:
    """Have Caffe build the layers up to `blob`, apart because it may abort. Empty if it cannot."""
    path = _path(phase, blob)
    if any(layer.type == "Python" and not is_ours(layer, "L2Normalize") for layer in path):
        return ()  # reading a net must not run its author's code
    layers = []
    for name in graph.inputs_of(path):
        image = phase.inputs.get(name)
        if image is None or image.size is None:
            return ()
        layers.append(input_layer(name, [image.batch, image.channels or 3, *image.size]))
    for layer in path:
        stock = pb.LayerParameter.FromString(layer.SerializeToString())
        stock.DiscardUnknownFields()
        graph.free_from_phase(stock)
        layers.append(stock)
    with tempfile.TemporaryDirectory() as folder:
        net, answer = Path(folder, "net.prototxt"), Path(folder, "shape.json")
        net.write_text(to_text(net_of("shapes", layers)), encoding="utf-8")
        if run_apart(_MEASURE, str(net), blob, str(answer)):
            return ()
        return tuple(json.loads(answer.read_text()))
