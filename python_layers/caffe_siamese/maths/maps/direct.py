"""Any convolution without groups, as one matrix product over the whole batch."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.maps.memory import NOTHING, scratch, transpose
from caffe_siamese.maths.maps.product import multiply
from caffe_siamese.maths.maps.windows import Windows


class DirectConvolution:
    """For maps of one `shape`. Weights and their gradient are in Caffe's order: outputs x channels x height x width."""

    def __init__(self, shape: tuple[int, ...], outputs: int, windows: Windows) -> None:
        images, height, width, channels = shape
        self._pad, self._outputs, self._kernel = windows.pad, outputs, windows.kernel
        self._size = height, width
        # With a stride, Caffe accepts a map that is a little smaller than the kernel, and fills it up with zeros.
        padded_size = (
            max(side + 2 * pad, kernel) for side, pad, kernel in zip(self._size, windows.pad, windows.kernel)
        )
        self._padded_shape = (images, *padded_size, channels)
        self._is_padded = self._padded_shape != shape
        corners = Windows((1, 1), windows.stride, (0, 0))
        self._starts = corners.places(self._padded_shape, windows.output_size((height, width))).ravel()
        taps = Windows(windows.kernel, (1, 1), (0, 0)).places((1, *self._padded_shape[1:]), (1, 1))
        self._terms = (np.arange(channels)[:, None] + taps).ravel()  # in the order of the weights
        self._pixels = np.arange(len(self._starts)) * outputs
        self._covers_once = windows.kernel == windows.stride == (1, 1)
        self.weights_shape = len(self._terms), outputs

    def _inside(self, padded: np.ndarray) -> np.ndarray:
        (top, left), (height, width) = self._pad, self._size
        return padded[:, top : top + height, left : left + width]

    def _padded(self, x: np.ndarray) -> np.ndarray:
        if not self._is_padded:
            return x.ravel()
        (top, left), (height, width) = self._pad, self._size
        padded = scratch("maps", *self._padded_shape)
        padded[:, :top] = padded[:, top + height :] = 0
        padded[:, :, :left] = padded[:, :, left + width :] = 0
        self._inside(padded)[...] = x
        return padded.ravel()

    def arrange(self, weights: np.ndarray, arranged: np.ndarray) -> None:
        """Bring the weights into the form that `forward` takes, which has `weights_shape`."""
        transpose(weights, self._outputs, len(self._terms), arranged)

    def forward(self, x: np.ndarray, arranged: np.ndarray, bias: np.ndarray, slopes: np.ndarray, y: np.ndarray) -> None:
        multiply(self._padded(x), self._starts, self._terms, arranged, y.ravel(), self._pixels, False, bias, slopes)

    def backward(
        self,
        x: np.ndarray,
        weights: np.ndarray,
        y_diff: np.ndarray,
        x_diff: np.ndarray | None,
        weights_diff: np.ndarray | None,
    ) -> None:
        """Overwrite `x_diff`, and add to `weights_diff`."""
        if weights_diff is not None:
            # The same product as forward's, with the roles of the windows and of their terms exchanged.
            arranged, places = scratch("weights", *self.weights_shape), np.arange(len(self._terms)) * self._outputs
            diffs = y_diff.reshape(-1, self._outputs)
            multiply(
                self._padded(x), self._terms, self._starts, diffs, arranged.ravel(), places, False, NOTHING, NOTHING
            )
            transpose(arranged, *self.weights_shape, weights_diff, add=True)
        if x_diff is not None:
            self._write_input_gradient(weights, y_diff.ravel(), x_diff)

    def _write_input_gradient(self, weights: np.ndarray, y_diff: np.ndarray, x_diff: np.ndarray) -> None:
        """Each output pixel adds to its window. A row of a window lies in one piece, and is one product."""
        _, _, width, channels = self._padded_shape
        padded = scratch("maps", *self._padded_shape) if self._is_padded else x_diff
        if not self._covers_once:
            padded.fill(0)
        outputs, kernel_width = np.arange(self._outputs), self._kernel[1]
        for row in range(self._kernel[0]):
            row_weights = scratch("weights", self._outputs, kernel_width, channels)
            row_weights[...] = weights[:, :, row].transpose(0, 2, 1)
            target, factors = padded.ravel()[row * width * channels :], row_weights.reshape(self._outputs, -1)
            multiply(
                y_diff, self._pixels, outputs, factors, target, self._starts, not self._covers_once, NOTHING, NOTHING
            )
        if padded is not x_diff:
            x_diff[...] = self._inside(padded)
