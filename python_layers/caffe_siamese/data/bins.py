"""Items sorted by the bin that each belongs to: images by identity, identities by folder, forgeries by writer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Bins(NamedTuple):
    items: np.ndarray  # bin after bin, and within a bin in the order given
    starts: np.ndarray  # where each bin begins among them
    sizes: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, bins: np.ndarray, count: int = 0) -> Bins:
        """`bins` has the number of each item's bin. There are at least `count` bins, of which some may be empty."""
        sizes = np.bincount(bins, minlength=count)
        return cls(items[np.argsort(bins, kind="stable")], sizes.cumsum() - sizes, sizes)

    def all_in(self, number: int) -> np.ndarray:
        return self.items[self.starts[number] :][: self.sizes[number]]

    def pick(self, numbers: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """An item from each of these bins, chosen by `draws` from [0, 1)."""
        return self.items[self.starts[numbers] + (draws * self.sizes[numbers]).astype(int)]
