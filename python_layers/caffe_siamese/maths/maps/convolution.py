"""Choosing the quickest way to work out a convolution."""

from __future__ import annotations

import math
from typing import Union

from caffe_siamese.maths.maps.depthwise import DepthwiseConvolution
from caffe_siamese.maths.maps.direct import DirectConvolution
from caffe_siamese.maths.maps.windows import Windows
from caffe_siamese.maths.maps.winograd import TILE, WinogradConvolution

Method = Union[DepthwiseConvolution, DirectConvolution, WinogradConvolution]

# With fewer of either, Winograd's transforms take longer than the products that they save.
_FEWEST_CHANNELS, _FEWEST_TILES = 16, 32


def method_for(shape: tuple[int, ...], outputs: int, windows: Windows, depthwise: bool) -> Method:
    if depthwise:
        return DepthwiseConvolution(shape, outputs, windows)
    images, height, width, channels = shape
    size = windows.output_size((height, width))
    tiles = images * math.prod(-(-side // TILE) for side in size)
    fills_its_tiles = 2 * images * math.prod(size) > tiles * TILE**2
    is_large = min(channels, outputs) >= _FEWEST_CHANNELS and tiles >= _FEWEST_TILES
    if windows.kernel == (3, 3) and windows.stride == (1, 1) and is_large and fills_its_tiles:
        return WinogradConvolution(shape, outputs, windows)
    return DirectConvolution(shape, outputs, windows)
