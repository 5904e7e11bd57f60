"""Decoded images, kept in memory up to a stated size."""

from __future__ import annotations

import numpy as np
from tqdm import tqdm

from caffe_siamese.data.dataset import Dataset
from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.errors import InputError

DEFAULT_MB = 1024
_MOST_FAULTS = 5


class ImageCache:
    """Keeps the first images that fit, and decodes the rest when asked.

    Sampling is close to uniform, so no order of eviction would hit more often.
    """

    def __init__(self, dataset: Dataset, preprocessing: Preprocessing, megabytes: int = DEFAULT_MB) -> None:
        """Decode every image once, so that a bad one is reported now and not in the middle of training."""
        self.dataset, self.preprocessing = dataset, preprocessing
        shape = preprocessing.height, preprocessing.width, preprocessing.channels
        self._kept = np.empty((min(len(dataset), megabytes * 2**20 // int(np.prod(shape))), *shape), np.uint8)
        faults = []
        for image in tqdm(range(len(dataset)), "reading images", unit="", delay=1, leave=False, disable=None):
            try:
                self._kept[image : image + 1] = preprocessing.load(dataset, image)
            except InputError as error:
                faults.append(str(error))
                if len(faults) == _MOST_FAULTS:
                    faults.append("there may be more")
                    break
        if faults:
            raise InputError("; ".join(faults))

    def take(self, images: np.ndarray) -> np.ndarray:
        """A copy of the images with these numbers: uint8, N x H x W x C."""
        kept = self._kept
        if len(kept) == len(self.dataset):
            return kept.take(images, axis=0)
        pixels = np.empty((len(images), *kept.shape[1:]), np.uint8)
        for row, image in enumerate(images):
            pixels[row] = kept[image] if image < len(kept) else self.preprocessing.load(self.dataset, image)
        return pixels
