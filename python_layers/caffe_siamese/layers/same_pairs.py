"""Noticing that a net trains on one kind of pair only, which teaches it nothing about the other."""

from __future__ import annotations

from caffe_siamese.errors import InputError

# Both must be reached. Small batches of a sound list may go a while without a same pair.
ENOUGH_BATCHES, ENOUGH_PAIRS = 100, 400
_LISTS = {"same": "a list in pair order and no shuffle", "different": "a list that mixes the identities"}


class PairCheck:
    """Watches the batches from the start of training until one holds a pair of this `kind`."""

    def __init__(self, watching: bool, kind: str = "same") -> None:
        self.watching, self._kind = watching, kind
        self._batches = self._pairs = 0

    def see(self, pairs: int, any_of_kind: bool) -> None:
        self._batches += 1
        self._pairs += pairs
        if any_of_kind:
            self.watching = False
        elif self._batches >= ENOUGH_BATCHES and self._pairs >= ENOUGH_PAIRS:
            raise InputError(
                f"no batch holds a {self._kind} pair: found none among the {self._pairs:,} pairs of the first "
                f"{self._batches} batches, wanted both kinds; feed the net with PairData, or with {_LISTS[self._kind]}"
            )
