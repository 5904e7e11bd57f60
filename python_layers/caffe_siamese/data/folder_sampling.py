"""Batches in which identities meet others from their folder, such as the characters of one alphabet.

Those look most alike. Once a net tells random identities apart, they are what it can still learn from.
"""

from __future__ import annotations

import numpy as np

from caffe_siamese.data.bins import Bins
from caffe_siamese.data.dataset import LabelledSet
from caffe_siamese.errors import InputError

_COMPANIONS = 8  # draws from the folder of each identity that is chosen at random


def folders_of(dataset: LabelledSet) -> np.ndarray:
    """The number of each identity's parent folder."""
    names, numbers = np.unique(dataset.parent_folders(), return_inverse=True)
    if not 1 < len(names) < len(numbers):
        found = "all identities in one folder" if len(names) == 1 else "each identity alone in its folder"
        raise InputError(f"{dataset.source}: found {found}, but within_folders wants FOLDER/IDENTITY/IMAGE")
    return numbers


class Companions:
    """`folders` has the folder of each identity. Only those in the `pool` are drawn."""

    def __init__(self, folders: np.ndarray, pool: np.ndarray) -> None:
        self._folders, self._members = folders, Bins.of(pool, folders[pool])

    def around(self, identities: np.ndarray, draw: float) -> np.ndarray:
        """As many identities, all different: the first of these and its companions, then the second, and so on."""
        draws = np.random.RandomState(int(draw * 2**32)).random_sample((len(identities), _COMPANIONS))
        companions = self._members.pick(self._folders[identities, None], draws)
        candidates = np.column_stack([identities, companions]).ravel()
        return candidates[np.sort(np.unique(candidates, return_index=True)[1])[: len(identities)]]
