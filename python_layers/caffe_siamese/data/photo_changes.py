"""Random changes of light and colour, and hidden patches: how two photos of one thing differ, beside its place."""

from __future__ import annotations

import cv2
import numpy as np

# What `photo_changes: 1` does.
MOST_CHANGE = 0.4  # of brightness, of contrast and of saturation, either way
HIDDEN_IMAGES = 0.5  # the share of images that lose a patch
PATCH_SIDES = 0.15, 0.55  # of the image's

DRAWS = 8  # for each image


def change(pixels: np.ndarray, strength: float, draws: np.ndarray) -> None:
    """Change 8-bit images (N x H x W x C) in place. `draws` has a row of numbers from [0, 1) for each."""
    channels, sides = pixels.shape[3], np.array(pixels.shape[1:3])
    brightness, contrast, saturation = (1 + strength * MOST_CHANGE * (2 * draws[:, :3, None, None] - 1)).swapaxes(0, 1)
    means = np.array([sum(cv2.mean(image)) / channels for image in pixels])[:, None, None]
    # All three are linear, so together they are one matrix and one offset.
    mixing = brightness * contrast * (saturation * np.eye(channels) + (1 - saturation) / channels)
    offsets = np.repeat(brightness * (1 - contrast) * means, channels, axis=1)
    matrices = np.concatenate([mixing, offsets], axis=2)

    patches = np.round(sides * (PATCH_SIDES[0] + np.ptp(PATCH_SIDES) * draws[:, 3:5])).astype(int)
    patches[draws[:, 7] >= strength * HIDDEN_IMAGES] = 0
    corners = (draws[:, 5:7] * (sides - patches + 1)).astype(int)
    for image, matrix, mean, (top, left), (height, width) in zip(pixels, matrices, means.ravel(), corners, patches):
        image[top : top + height, left : left + width] = round(mean)
        cv2.transform(image, matrix, image)
