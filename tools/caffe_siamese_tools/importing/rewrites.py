"""The rewrites of single layers. Each says what it changed."""

from __future__ import annotations

import math
from typing import Any

from caffe_siamese.errors import InputError
from caffe_siamese.layers.loss import LossOptions
from caffe_siamese.options import parse_param_str
from caffe_siamese_tools.importing.fork_schema import fork_fields
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets.graph import runs_in
from caffe_siamese_tools.nets.parts import MODULE, Layer, is_ours, python_param, short
from caffe_siamese_tools.system.pycaffe import pb


class Rewriter:
    """Rewrites layers in place. `loss` may ask for "ours" or the "native" ContrastiveLoss throughout."""

    def __init__(self, file: NetFile, loss: str | None = None) -> None:
        self._file, self._loss = file, loss
        self.changes: list[str] = []
        self.notes: list[str] = []

    def rewrite(self, layer: Layer) -> None:
        self._where = self._file.where(layer)
        if self._file.was_old and layer.type == "ContrastiveLoss" and not layer.contrastive_loss_param.legacy_version:
            self._note("a loss of the old syntax was written for legacy_version: true; it stays as Caffe runs it today")
        if layer.type == "Python" and layer.python_param.module != MODULE:
            origin = f"{layer.python_param.module}.{layer.python_param.layer}"
            self._note(f"the Python layer {origin} passes through; it must be on PYTHONPATH and run on Python 3")
        elif layer.type == "Identity2Verify":
            self._identity2verify(layer)
        elif layer.type in ("Normalize", "Normalization"):
            self._normalize(layer)
        elif layer.type == "Insanity":
            self._insanity(layer)
        elif layer.type == "ContrastiveLoss" and (len(layer.bottom) == 4 or self._loss == "ours"):
            self._our_loss(layer)
            if self._loss == "native":
                self._native_loss(layer)
        elif is_ours(layer, "ContrastiveLoss") and self._loss == "native":
            self._native_loss(layer)
        elif layer.type == "ImageData" and layer.image_data_param.pair_size > 1:
            self._image_pairs(layer)
        for _, holder, name in list(fork_fields(layer)):
            if name == "alpha" and holder.type == "msra" and holder.alpha:
                wider = math.hypot(1, holder.alpha) - 1
                self._say(f"close stand-in: without the filler's alpha, fresh weights start {wider:.1%} wider")
            else:
                self._say(f"dropped {name}, which has no effect here")
            holder.ClearField(name)

    def _say(self, change: str) -> None:
        self.changes.append(f"{self._where}: {change}")

    def _note(self, note: str) -> None:
        self.notes.append(f"{self._where}: {note}")

    def _become(self, layer: Layer, kind: str, options: dict[str, Any], *consumed: str) -> None:
        self._say(f"{layer.type} is now the Python layer caffe_siamese.{kind}")
        layer.type = "Python"
        for name, value in python_param(kind, options).items():
            setattr(layer.python_param, name, value)
        for name in consumed:
            layer.ClearField(name)

    def _identity2verify(self, layer: Layer) -> None:
        self._become(layer, "Identity2Verify", {})
        if layer.HasField("slice_param"):
            layer.ClearField("slice_param")
            self._say("dropped slice_param, which the forks ignore")

    def _normalize(self, layer: Layer) -> None:
        settings = layer.normalize_param
        if settings.normalize_type != "L2" or settings.fix_gradient or len(layer.top) != 1:
            raise InputError(f"{self._where}: only a plain L2 {layer.type} with one top has a stand-in")
        self._become(layer, "L2Normalize", {}, "normalize_param")
        self._note("it normalises each whole sample; on a map, some forks' Normalize works per position instead")

    def _insanity(self, layer: Layer) -> None:
        low, high = layer.insanity_param.lb, layer.insanity_param.ub
        if not 0 < low < high:
            raise InputError(f"{self._where}: found lb {low:g} and ub {high:g}, wanted 0 < lb < ub")
        layer.type, layer.relu_param.negative_slope = "ReLU", math.log(high / low) / (high - low)
        layer.ClearField("insanity_param")
        slope = layer.relu_param.negative_slope
        self._say(f"close stand-in: Insanity is now a ReLU of slope {slope:.7g}: exact in TEST, its mean in TRAIN")

    def _our_loss(self, layer: Layer) -> None:
        native = layer.contrastive_loss_param
        options: dict[str, Any] = {"margin": short(native.margin)}
        if native.legacy_version:
            options["legacy_version"] = True
        if layer.loss_weight and not layer.loss_weight[0]:
            options["watch_only"] = True
        self._become(layer, "ContrastiveLoss", options, "contrastive_loss_param")
        if not layer.top:
            layer.top.append(layer.name)
            self._say(f"added the top {layer.name!r}, which Caffe makes only for its own losses")
        if not layer.loss_weight:
            layer.loss_weight.append(1)
            self._say("added loss_weight: 1, which Caffe assumes only for its own losses")

    def _native_loss(self, layer: Layer) -> None:
        try:
            options = parse_param_str(LossOptions, layer.python_param.param_str)
        except InputError as error:
            raise InputError(f"{self._where}: {error}") from None
        if options.linear or options.positive_margin or len(layer.bottom) != 3:
            self._note("stays a Python layer: the native loss has no linear form, positive margin or labels")
            return
        layer.type, layer.contrastive_loss_param.margin = "ContrastiveLoss", options.margin
        if options.legacy_version:
            layer.contrastive_loss_param.legacy_version = True
        layer.ClearField("python_param")
        self._say("caffe_siamese.ContrastiveLoss is now Caffe's own")
        if not layer.loss_weight:
            layer.loss_weight.append(0 if options.watch_only else 1)
            self._say(f"added loss_weight: {layer.loss_weight[0]:g}")

    def _image_pairs(self, layer: Layer) -> None:
        listed, transform = layer.image_data_param, layer.transform_param
        options = {
            "source": listed.source,
            "root": listed.root_folder or ".",
            "batch_size": listed.batch_size,
            "batches": "listed",
            "block": listed.pair_size,
            "shuffle": listed.shuffle,
            "channels": 3 if listed.is_color else 1,
            # With a position to store, the layer would no longer match its namesake in the fork's caffemodels.
            "resumable": False,
        }
        optional = {
            "height": listed.new_height,
            "width": listed.new_width,
            "crop": transform.crop_size,
            "mean": [short(value) for value in transform.mean_value],
            "mean_file": transform.mean_file,
            "scale": transform.HasField("scale") and short(transform.scale),
            "mirror": transform.mirror,
        }
        options.update({name: value for name, value in optional.items() if value})
        kept = {"source", "root_folder", "batch_size", "pair_size", "shuffle", "is_color", "new_height", "new_width"}
        dropped = [field.name for field, _ in listed.ListFields() if field.name not in kept]
        dropped += [name for name in ("force_color", "force_gray") if transform.HasField(name)]
        notes = [f"dropped {name}, which PairData does not have" for name in dropped]
        if transform.mirror and runs_in(layer, pb.TEST, self._file.net.state):
            notes.append("close stand-in: it mirrors only in TRAIN, where ImageData mirrors in TEST too")
        if transform.crop_size and not listed.new_height:
            notes.append("close stand-in: images of another size than the first are resized before the crop")
        self._become(layer, "PairData", options, "image_data_param", "transform_param")
        for note in notes:
            self._say(note)
