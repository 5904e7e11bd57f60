"""Rewriting single layers for stock Caffe. Each rewrite says what it changed."""

from __future__ import annotations

import math
from typing import Any

from caffe_siamese.errors import InputError
from caffe_siamese.layers.contrastive_options import ContrastiveOptions
from caffe_siamese.options import parse_param_str
from caffe_siamese_tools.importing import fork_layers, margin_layers
from caffe_siamese_tools.importing.edit import Edit
from caffe_siamese_tools.importing.fork_schema import fork_fields
from caffe_siamese_tools.nets.losses import LEGACY_FAULT, has_wrong_gpu_gradient
from caffe_siamese_tools.nets.parts import is_ours, short

_PAIR_DATA_HAS = ("source", "root_folder", "batch_size", "pair_size", "shuffle", "is_color", "new_height", "new_width")


def rewrite_fork_type(edit: Edit) -> None:
    if fork := fork_layers.BY_TYPE.get(edit.layer.type):
        fork.rewrite(edit)
    elif edit.layer.type == "InnerProduct" and edit.layer.inner_product_param.normalize:
        margin_layers.refuse_outside_head(edit)


def drop_fork_fields(edit: Edit) -> None:
    """The last rewrite of every layer: what the others have not used up, stock Caffe could not parse."""
    for _, holder, name in list(fork_fields(edit.layer)):
        if name == "alpha" and holder.type == "msra" and holder.alpha:
            wider = math.hypot(1, holder.alpha) - 1
            edit.changes.append(f"close stand-in: without the filler's alpha, fresh weights start {wider:.1%} wider")
        else:
            edit.changes.append(f"dropped {name}, which has no effect here")
        holder.ClearField(name)


def rewrite_loss(edit: Edit, wanted: str | None) -> None:
    """`wanted` may ask for "ours" or the "native" ContrastiveLoss.

    Two kinds become ours anyway: the forks' with four bottoms, and one with `legacy_version`.
    """
    layer = edit.layer
    if has_wrong_gpu_gradient(layer):
        edit.notes.append(LEGACY_FAULT)
        _make_our_loss(edit)
    elif layer.type == "ContrastiveLoss" and (len(layer.bottom) == 4 or wanted == "ours"):
        _make_our_loss(edit)
    if is_ours(layer, "ContrastiveLoss") and wanted == "native":
        _make_native_loss(edit)


def _make_our_loss(edit: Edit) -> None:
    layer, native = edit.layer, edit.layer.contrastive_loss_param
    options: dict[str, Any] = {"margin": short(native.margin)}
    if native.legacy_version:
        options["legacy_version"] = True
    if layer.loss_weight and not layer.loss_weight[0]:
        options["watch_only"] = True
    edit.make_python("ContrastiveLoss", options, "contrastive_loss_param")
    if not layer.top:
        layer.top.append(layer.name)
        edit.changes.append(f"added the top {layer.name!r}, which Caffe makes only for its own losses")
    if not layer.loss_weight:
        layer.loss_weight.append(1)
        edit.changes.append("added loss_weight: 1, which Caffe assumes only for its own losses")


def _make_native_loss(edit: Edit) -> None:
    layer = edit.layer
    try:
        options = parse_param_str(ContrastiveOptions, layer.python_param.param_str)
    except InputError as error:
        raise edit.refusal(str(error)) from None
    if options.linear or options.positive_margin or len(layer.bottom) != 3:
        edit.notes.append("stays a Python layer: the native loss has no linear form, positive margin or labels")
        return
    if options.legacy_version:
        edit.notes.append(f"stays a Python layer: {LEGACY_FAULT}")
        return
    layer.type = "ContrastiveLoss"
    layer.contrastive_loss_param.margin = options.margin
    layer.ClearField("python_param")
    edit.changes.append("caffe_siamese.ContrastiveLoss is now Caffe's own")
    if not layer.loss_weight:
        layer.loss_weight.append(0 if options.watch_only else 1)
        edit.changes.append(f"added loss_weight: {layer.loss_weight[0]:g}")


def rewrite_image_pairs(edit: Edit, runs_in_test: bool) -> None:
    """An ImageData with `pair_size` shuffles blocks of lines, as only our PairData can."""
    listed, transform = edit.layer.image_data_param, edit.layer.transform_param
    if edit.layer.type != "ImageData" or listed.pair_size <= 1:
        return
    dropped = [field.name for field, _ in listed.ListFields() if field.name not in _PAIR_DATA_HAS]
    dropped += [name for name in ("force_color", "force_gray") if transform.HasField(name)]
    differences = [f"dropped {name}, which PairData does not have" for name in dropped]
    if transform.mirror and runs_in_test:
        differences.append("close stand-in: it mirrors only in TRAIN, where ImageData mirrors in TEST too")
    if transform.crop_size and not listed.new_height:
        differences.append("close stand-in: images of another size than the first are resized before the crop")
    edit.make_python("PairData", _pair_data_options(listed, transform), "image_data_param", "transform_param")
    edit.changes += differences


def _pair_data_options(listed: Any, transform: Any) -> dict[str, Any]:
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
        "scale": short(transform.scale) if transform.HasField("scale") else None,
        "mirror": transform.mirror,
    }
    options.update({name: value for name, value in optional.items() if value})
    return options
