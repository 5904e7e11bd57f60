"""Enrolled identities, and searching them."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from caffe_siamese.errors import InputError
from caffe_siamese.maths.normalize import unit_rows
from caffe_siamese_tools.evaluation import impostors
from caffe_siamese_tools.run.card import Threshold
from caffe_siamese_tools.system.messages import say

USUAL_STRANGERS_NAMED = 0.01
_CHUNK = 4096  # rows that are worked on at a time, so that no second copy of a large gallery is made
_STRETCH = 1024  # of scores, whose best is found first
_MOST_PROBES = 1000  # enrolled images that are tried as strangers
_NO_CHANCE = 1e-3  # that any of the tried pairs would be so near, if they were all of different people
_FEWEST_TRIED_PAIRS, _MOST_TRIED_PAIRS = 50, 2**23


class Candidate(NamedTuple):
    identity: str
    distance: float


class Gallery:
    """One template for each identity: the mean of its embeddings. Made by `Model.enroll`."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, normalize: bool, model: str) -> None:
        """It takes `rows` over. Those with an empty label are not enrolled. `model` is the digest of their maker."""
        self.model = model
        self._own_tails: dict[Threshold, tuple[float, ...]] = {}
        names, first, owners = np.unique(labels, return_index=True, return_inverse=True)
        kept = np.flatnonzero(names != "")
        kept = kept[np.argsort(first[kept])]
        if not len(kept):
            raise InputError("the gallery has no image with an identity")
        places = np.full(len(names), -1)
        places[kept] = np.arange(len(kept))
        self.identities, owners = names[kept], places[owners]

        enrolled = np.flatnonzero(owners >= 0)
        probes = np.random.default_rng(0).permutation(enrolled)[:_MOST_PROBES]
        self._probes, self._probe_owners = rows[probes], owners[probes]
        self.templates = _averaged_in_place(rows, owners, first[kept], normalize)
        self._half_squares = np.einsum("ij,ij->i", self.templates, self.templates) / 2

    def __len__(self) -> int:
        return len(self.identities)

    def nearest(self, row: np.ndarray, count: int) -> list[Candidate]:
        """Nearest first."""
        scores = self.templates @ row  # the higher, the nearer
        scores -= self._half_squares
        count = min(count, len(scores))
        # The best few lie in the stretches with the highest maxima, and those are far quicker to find.
        maxima = np.maximum.reduceat(scores, np.arange(0, len(scores), _STRETCH))
        places = (np.argsort(-maxima)[:count, None] * _STRETCH + np.arange(_STRETCH)).ravel()
        places = places[places < len(scores)]
        places = places[np.argsort(-scores[places], kind="stable")[: 4 * count]]  # rounding may have swapped some
        distances = np.linalg.norm(self.templates[places].astype(float) - row, axis=1)
        return [Candidate(str(self.identities[places[i]]), float(distances[i])) for i in distances.argsort()[:count]]

    def threshold(self, stored: Threshold, far: float | None) -> float:
        """The distance within which a stranger finds someone at the rate `far`, or by default at `usual_far`.

        Each of the comparisons gets its part of that rate. The distance for it comes from the data that chose the
        `stored` threshold, and from the enrolled people themselves, who may be more alike. The stricter one holds.
        """
        each = -np.expm1(np.log1p(-(far or usual_far(stored))) / len(self))
        limits = [] if far else [stored.distance]
        if stored.impostors:
            limits.append(impostors.distance_at(stored.impostors, each))
        if stored not in self._own_tails:
            self._own_tails[stored] = self._own_tail(stored.impostors)
        if own := self._own_tails[stored]:
            limits.append(impostors.distance_at(impostors.continued(own, stored.impostors), each))
        if not limits:
            raise InputError(
                "--far: the gallery is too small to tell, and the run is of an older format; 'calibrate' it"
            )
        return min(limits)

    def _own_tail(self, stored: Sequence[float]) -> tuple[float, ...]:
        """Of some enrolled images against the templates of other identities. Empty if those are too few."""
        probes, tried = self._probes, np.arange(0, len(self), -(-len(self) * len(self._probes) // _MOST_TRIED_PAIRS))
        halves = probes @ -self.templates[tried].T  # of the squared distances
        halves += self._half_squares[tried]
        halves += np.einsum("ij,ij->i", probes, probes)[:, None] / 2
        halves[self._probe_owners[:, None] == tried] = np.inf
        probe, template = np.unravel_index(halves.argmin(), halves.shape)
        distances = halves.ravel()
        distances.sort()
        distances = distances[: np.searchsorted(distances, np.inf)]
        np.sqrt(2 * np.maximum(distances, 0, out=distances), out=distances)
        if len(distances) < _FEWEST_TRIED_PAIRS:
            return ()

        # One person under two names would pass for a very near stranger. Such pairs are only a few for each image,
        # so the rest of the tail shows how near strangers can come.
        bulk = _tail(distances)[: max(int(np.log2(len(self) / 4)), 2)]
        limit = impostors.distance_at(impostors.continued(bulk, stored), _NO_CHANCE / len(distances))
        if twice := int(np.searchsorted(distances, max(limit, 1e-3 * bulk[0]))):
            first, second = self.identities[[self._probe_owners[probe], tried[template]]].tolist()
            say(f"{first!r} and {second!r} look like one identity; enrol each person's images under one label")
        return _tail(distances[min(twice, len(distances) // 2) :])


def _tail(rising: np.ndarray) -> tuple[float, ...]:
    return impostors.tail_of(lambda rate: float(rising[int(rate * len(rising))]), len(rising))


def usual_far(stored: Threshold) -> float:
    """A search names a stranger about as often as one comparison accepts one."""
    return stored.far or min(max(stored.false_accepts or 0, USUAL_STRANGERS_NAMED), 0.5)


def _averaged_in_place(rows: np.ndarray, owners: np.ndarray, firsts: np.ndarray, normalize: bool) -> np.ndarray:
    """`firsts` has the first row of each owner, in rising order."""
    is_later = owners >= 0
    is_later[firsts] = False
    for later in np.array_split(np.flatnonzero(is_later), is_later.sum() // _CHUNK + 1):
        np.add.at(rows, firsts[owners[later]], rows[later])
    sizes = np.bincount(owners[owners >= 0]).astype(np.float32)[:, None]
    for start in range(0, len(firsts), _CHUNK):
        part = slice(start, min(start + _CHUNK, len(firsts)))
        means = rows[firsts[part]] / sizes[part]
        rows[part] = unit_rows(means) if normalize else means
    return rows[: len(firsts)]
