"""What takes the place of each fork layer. fork_layers.py says which type gets which."""

from __future__ import annotations

import math

from caffe_siamese.maths.normalize import MIN_NORM
from caffe_siamese_tools.importing.edit import Edit

_HEIGHT_AXIS, _WIDTH_AXIS = 2, 3


def identity2verify(edit: Edit) -> None:
    edit.make_python("Identity2Verify", {})
    if edit.layer.HasField("slice_param"):
        edit.layer.ClearField("slice_param")
        edit.changes.append("dropped slice_param, which the forks ignore")


def normalize(edit: Edit) -> None:
    _require_plain_l2(edit)
    edit.make_python("L2Normalize", {}, "normalize_param")
    edit.notes.append("it normalises each whole sample; on a map, some forks' Normalize works per position instead")


def normalize_in_stock_layers(edit: Edit) -> None:
    """For a tower, which must run without Python: x times (the sum of x squared) to the power of -1/2."""
    _require_plain_l2(edit)
    layer = edit.layer
    squares = edit.new_name(f"{layer.name}_squares")
    factors = edit.new_name(f"{layer.name}_factors")
    edit.insert("Reduction", squares, [layer.bottom[0]], [squares], reduction_param={"operation": "SUMSQ", "axis": 1})
    edit.insert("Power", factors, [squares], [factors], power_param={"power": -0.5, "shift": MIN_NORM**2})
    edit.changes.append("the L2 normalisation is now a Reduction, a Power and a Scale")
    layer.type = "Scale"
    layer.scale_param.axis = 0
    layer.bottom.append(factors)
    for name in ("normalize_param", "python_param", "propagate_down"):
        layer.ClearField(name)


def _require_plain_l2(edit: Edit) -> None:
    layer, settings = edit.layer, edit.layer.normalize_param
    if settings.normalize_type != "L2" or settings.fix_gradient or len(layer.top) != 1 or len(layer.bottom) != 1:
        raise edit.refusal(f"only a plain L2 {layer.type} with one bottom and one top has a stand-in")


def insanity(edit: Edit) -> None:
    """The fork divides negative values by a number drawn evenly from lb to ub. This is the mean of those slopes."""
    layer = edit.layer
    low, high = layer.insanity_param.lb, layer.insanity_param.ub
    if not 0 < low < high:
        raise edit.refusal(f"found lb {low:g} and ub {high:g}, wanted 0 < lb < ub")
    slope = math.log(high / low) / (high - low)
    layer.type = "ReLU"
    layer.relu_param.negative_slope = slope
    layer.ClearField("insanity_param")
    edit.changes.append(
        f"close stand-in: Insanity is now a ReLU of slope {slope:.7g}: exact in TEST, its mean in TRAIN"
    )


def depthwise(edit: Edit) -> None:
    """For the forks that build on Caffe's Convolution, and so heed `num_output` and `group`."""
    settings = edit.layer.convolution_param
    if settings.group == 1:
        settings.group = _input_channels(edit)
    if not settings.num_output:
        settings.num_output = settings.group
    _make_convolution(edit)


def depthwise_by_input(edit: Edit) -> None:
    """For the forks that give each input channel one filter, whatever `num_output` and `group` say."""
    settings = edit.layer.convolution_param
    settings.num_output = settings.group = _input_channels(edit)
    _make_convolution(edit)


def _input_channels(edit: Edit) -> int:
    if not edit.layer.bottom:
        raise edit.refusal(f"found a {edit.layer.type} with no bottom")
    channels = edit.shapes.channels(edit.layer.bottom[0]) or edit.layer.convolution_param.num_output
    if not channels:
        raise edit.refusal("the net does not state how many channels it gets; write that as its num_output")
    return channels


def _make_convolution(edit: Edit) -> None:
    layer = edit.layer
    edit.changes.append(f"{layer.type} is now a grouped Convolution")
    layer.type = "Convolution"
    # Caffe's cuDNN engine takes handles and streams for every group, which hundreds of groups exhaust.
    layer.convolution_param.engine = layer.convolution_param.CAFFE


def flip(edit: Edit) -> None:
    """Cut the blob into columns or rows and join them backwards. That has no weights, so caffemodels still load."""
    layer = edit.layer
    if len(layer.bottom) != 1 or len(layer.top) != 1 or layer.bottom == layer.top:
        raise edit.refusal(
            "wanted one bottom and another top; in place, the forks' Flip overwrites what it has to read"
        )
    size = edit.shapes.size(layer.bottom[0])
    if size is None:
        raise edit.refusal(
            f"the stand-in for Flip needs one height and width for {layer.bottom[0]!r}, which cannot be told from "
            "this net; state its input's size, or give it to --backbone"
        )
    height, width = size
    cuts = []
    if layer.flip_param.flip_height and height > 1:
        cuts.append((_HEIGHT_AXIS, height, "row"))
    if layer.flip_param.flip_width and width > 1:
        cuts.append((_WIDTH_AXIS, width, "column"))
    layer.ClearField("flip_param")
    if not cuts:
        layer.type = "Power"
        edit.changes.append("this Flip mirrors nothing; it is now a Power that copies its bottom")
        return

    blob = layer.bottom[0]
    if len(cuts) == 2:
        axis, count, strip = cuts[0]
        strips = _cut_into_strips(edit, blob, axis, count, strip)
        blob = edit.new_name(f"{layer.name}_upside_down")
        edit.insert("Concat", blob, strips[::-1], [blob], concat_param={"axis": axis})
    axis, count, strip = cuts[-1]
    layer.type = "Concat"
    layer.concat_param.axis = axis
    layer.bottom[:] = _cut_into_strips(edit, blob, axis, count, strip)[::-1]
    edit.inserted[0].propagate_down.extend(layer.propagate_down)
    layer.ClearField("propagate_down")
    edit.changes.append(f"Flip is now Slice and Concat layers, which hold for a size of {height} x {width} only")


def _cut_into_strips(edit: Edit, blob: str, axis: int, count: int, strip: str) -> list[str]:
    stem = f"{edit.layer.name}_{strip}"
    strips = [edit.new_name(f"{stem}{index}") for index in range(count)]
    edit.insert("Slice", edit.new_name(f"{stem}s"), [blob], strips, slice_param={"axis": axis})
    return strips
