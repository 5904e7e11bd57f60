"""The table of layouts: how data, tower and loss are joined. It loads no Caffe, so that `--help` can read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    from caffe_siamese_tools.nets.siamese import NetBuilder


@dataclass(frozen=True)
class Layout:
    name: str
    batches: str  # the option of PairData
    # From the blobs of the embeddings and of their labels or sim, to the bottoms of the loss.
    connect: Callable[[NetBuilder, list[str]], list[str]] = lambda net, blobs: blobs
    twin_towers: bool = False

    @property
    def takes_groups(self) -> bool:
        """Whether a batch holds groups of images by identity. Otherwise it holds pairs."""
        return self.batches == "groups"


def _pair_adjacent_rows(net: NetBuilder, blobs: list[str]) -> list[str]:
    return net.add_ours("Identity2Verify", "pairs", blobs, ["pair_a", "pair_b", "sim"], {})


def _pair_halves(net: NetBuilder, blobs: list[str]) -> list[str]:
    embeddings, sim = blobs
    return [*net.halve(embeddings, "pair"), sim]


ALL_PAIRS = Layout("all-pairs", "groups")
IDENTITY2VERIFY = Layout("identity2verify", "adjacent", _pair_adjacent_rows)
SLICE = Layout("slice", "halves", _pair_halves)
TOWERS = Layout("towers", "halves", twin_towers=True)

LAYOUTS = {layout.name: layout for layout in (ALL_PAIRS, IDENTITY2VERIFY, SLICE, TOWERS)}
