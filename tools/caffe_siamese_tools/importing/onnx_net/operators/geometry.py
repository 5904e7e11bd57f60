"""Kernels, strides and padding. ONNX may pad each edge differently, whereas Caffe pads opposite edges alike."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np

from caffe_siamese.maths.maps.windows import Windows
from caffe_siamese_tools.importing.onnx_net.step import Blob, Step
from caffe_siamese_tools.nets.parts import frozen


class Axis(NamedTuple):
    """A node's windows along the height or the width."""

    size: int  # of the input
    kernel: int  # with the gaps of a dilation
    stride: int
    before: int  # padding
    after: int
    outputs: int

    @property
    def starts(self) -> np.ndarray:
        return np.arange(self.outputs) * self.stride - self.before


def axes_of(step: Step, kernel: Sequence[int]) -> list[Axis]:
    mode, pads = step.attribute("auto_pad", "NOTSET"), step.attribute("pads", [0] * 4)
    strides, dilations = step.attribute("strides", [1, 1]), step.attribute("dilations", [1, 1])
    step.require(0 not in step.output_shape(), f"its input of shape {step.x.shape} is too small for it; see --size")
    axes = []
    for index, (size, count) in enumerate(zip(step.maps.shape[2:], step.output_shape()[2:])):
        span = (kernel[index] - 1) * dilations[index] + 1
        before, after = (pads[index], pads[index + 2]) if mode in ("NOTSET", "") else (0, 0)
        if mode.startswith("SAME"):
            total = max(0, (count - 1) * strides[index] + span - size)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        axes.append(Axis(size, span, strides[index], before, after, count))
    return axes


def windows_along(axes: Sequence[Axis]) -> Windows:
    """The Caffe windows that start where these do. They may not be as many."""
    height, width = axes
    return Windows((height.kernel, width.kernel), (height.stride, width.stride), (height.before, width.before))


def window_settings(windows: Windows, in_lists: bool) -> dict[str, Any]:
    """For a convolution_param, which has its sizes `in_lists`, or for a pooling_param."""
    settings: dict[str, Any] = {}
    for name, (height, width), default in zip(("kernel_size", "stride", "pad"), windows, (None, 1, 0)):
        if height != width:
            stem = name.replace("_size", "")
            settings.update({f"{stem}_h": height, f"{stem}_w": width})
        elif height != default:
            settings[name] = [height] if in_lists else height
    return settings


def convolved(
    step: Step,
    x: Blob,
    weights: Sequence[np.ndarray],
    windows: Windows,
    size: Sequence[int],
    dilations: Sequence[int] = (1, 1),
    is_fixed: bool = False,
) -> Blob:
    """A Convolution whose result has `size`. The `weights` are its filters, and perhaps a bias."""
    outputs, inputs = weights[0].shape[:2]
    settings = {"num_output": outputs, **window_settings(windows, in_lists=True)}
    if len(weights) == 1:
        settings["bias_term"] = False
    if max(dilations) > 1:
        settings["dilation"] = dilations
    if inputs != x.shape[1]:
        # Caffe's cuDNN engine takes handles and streams for every group, which hundreds of groups exhaust.
        settings.update(group=x.shape[1] // inputs, engine="CAFFE")
    shape, specs = (x.shape[0], outputs, *size), frozen(len(weights) if is_fixed else 0)
    return step.add("Convolution", x, shape=shape, weights=weights, param=specs, convolution_param=settings)


def picked(step: Step, x: Blob, rows: range, columns: range) -> Blob:
    """Some rows and columns of a map, with zeros for those that lie outside it.

    Caffe has no layer that pads, and its Crop needs another blob of the wanted size. So this is a fixed depthwise
    convolution, whose filter is a single 1 among zeros.
    """
    if (rows, columns) == (range(x.shape[2]), range(x.shape[3])):
        return x
    kernel, pad, place = [], [], []
    for wanted, size in zip((rows, columns), x.shape[2:]):
        before, after = -wanted[0], wanted[-1] + 1 - size
        pad.append(max(before, after, 0))
        place.append(pad[-1] - before)
        kernel.append(place[-1] + 1 + pad[-1] - after)
    filters = np.zeros((x.shape[1], 1, *kernel), np.float32)
    filters[:, 0, place[0], place[1]] = 1
    windows = Windows((kernel[0], kernel[1]), (rows.step, columns.step), (pad[0], pad[1]))
    return convolved(step, x, [filters], windows, (len(rows), len(columns)), is_fixed=True)


def padded(step: Step, x: Blob, pads: Sequence[int]) -> Blob:
    """`pads` are the zeros above, left, below and right."""
    top, left, bottom, right = pads
    return picked(step, x, range(-top, x.shape[2] + bottom), range(-left, x.shape[3] + right))
