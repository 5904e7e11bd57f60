"""Noticing that a net trains on different pairs only, which teaches it nothing about "same"."""

from __future__ import annotations

from caffe_siamese.errors import InputError

# Both must be reached. Small batches of a sound list may go a while without a same pair.
ENOUGH_BATCHES, ENOUGH_PAIRS = 100, 400


class SamePairCheck:
    """Watches the batches from the start of training until one holds a same pair."""

    def __init__(self, watching: bool) -> None:
        self.watching = watching
        self._batches = self._pairs = 0

    def see(self, pairs: int, any_same: bool) -> None:
        self._batches += 1
        self._pairs += pairs
        if any_same:
            self.watching = False
        elif self._batches >= ENOUGH_BATCHES and self._pairs >= ENOUGH_PAIRS:
            raise InputError(
                f"no batch holds a same pair: found none among the {self._pairs:,} pairs of the first {self._batches} "
                "batches, wanted both kinds; feed the net with PairData, or with a list in pair order and no shuffle"
            )
