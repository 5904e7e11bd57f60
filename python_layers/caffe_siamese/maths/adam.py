"""Adam (Kingma and Ba 2015) in one pass over a parameter, where Caffe takes seven."""

from __future__ import annotations

import numpy as np

from caffe_siamese.maths.jit import kernel

_NEGLIGIBLE = np.float32(1e-35)  # a moment that fades any further would become subnormal, which is slow


@kernel
def turn_into_step(
    weights: np.ndarray, gradient: np.ndarray, first: np.ndarray, second: np.ndarray, decay: float, settings: np.ndarray
) -> None:
    """Update the `first` and `second` moments, and replace `gradient` by the step for a learning rate of 1.

    `settings` holds the two betas, epsilon, the correction of the moments' bias, and the batches in a step.
    """
    beta1, beta2, epsilon, correction, batches = settings
    one, zero, weight_decay = np.float32(1), np.float32(0), np.float32(decay)
    share = one / batches
    for i in range(gradient.size):
        slope = gradient[i] * share + weight_decay * weights[i]
        mean = beta1 * first[i] + (one - beta1) * slope
        square = beta2 * second[i] + (one - beta2) * slope * slope
        first[i] = zero if abs(mean) < _NEGLIGIBLE else mean
        second[i] = zero if square < _NEGLIGIBLE else square
        gradient[i] = batches * correction * mean / (np.sqrt(square) + epsilon)  # Caffe divides by `batches` again
