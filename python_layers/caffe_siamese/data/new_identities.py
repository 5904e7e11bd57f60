"""Making more identities out of those that there are, by changing all the images of one in the same way.

A turned, mirrored or reshaped character is another character. A net that must tell those apart too has seen many more.
This loads no NumPy, so that `--help` can read it.
"""

from __future__ import annotations

from dataclasses import dataclass

from caffe_siamese.options import FLAG, number, option

_QUARTER_TURNS = [[[1, 0], [0, 1]], [[0, -1], [1, 0]], [[-1, 0], [0, -1]], [[0, 1], [-1, 0]]]


@dataclass(frozen=True)
class NewIdentities:
    turns: bool = option(FLAG, False, "train on quarter turns as further identities (for characters)")
    mirror_identities: bool = option(FLAG, False, "train on mirror images as further identities (for writing)")
    distort_identities: float = option(
        number(0, 5), 0.0, "distort all images of an identity alike, anew in each batch", metavar="STRENGTH"
    )

    @property
    def poses(self) -> list[list[list[int]]]:
        """A 2 x 2 matrix for each identity that one becomes. The first leaves it as it is."""
        turned = _QUARTER_TURNS[: 4 if self.turns else 1]
        mirrored = [[[-x, y] for x, y in matrix] for matrix in turned]
        return turned + mirrored if self.mirror_identities else turned
