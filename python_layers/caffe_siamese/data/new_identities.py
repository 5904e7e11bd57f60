"""Making more identities out of those that there are, by changing all the images of one in the same way.

A turned, mirrored or reshaped character is another character. A net that must tell those apart too has seen many more.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from caffe_siamese.options import FLAG, number, option

_QUARTER_TURNS = np.array([np.linalg.matrix_power([[0, -1], [1, 0]], turns) for turns in range(4)])
_MIRROR = np.diag([-1, 1])


@dataclass(frozen=True)
class NewIdentities:
    turns: bool = option(FLAG, False, "train on quarter turns as further identities (for characters)")
    mirror_identities: bool = option(FLAG, False, "train on mirror images as further identities (for writing)")
    distort_identities: float = option(
        number(0, 5),
        0.0,
        "distort all images of an identity alike, anew in each batch",
        metavar="STRENGTH",
    )

    @property
    def poses(self) -> np.ndarray:
        """A 2 x 2 matrix for each identity that one becomes. The first leaves it as it is."""
        turned = _QUARTER_TURNS if self.turns else _QUARTER_TURNS[:1]
        return np.concatenate([turned, turned @ _MIRROR]) if self.mirror_identities else turned


def first_rows(keys: np.ndarray) -> np.ndarray:
    """For each row of a batch, the first one that has its key."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]
