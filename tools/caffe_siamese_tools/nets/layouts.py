"""The layouts: how data, the tower and the loss are joined into a net that trains."""

from __future__ import annotations

from typing import Any, Mapping

from caffe_siamese_tools.nets.parts import (
    Layer,
    Net,
    copy_of,
    frozen,
    inner_product,
    layer,
    net_of,
    param_specs,
    python_layer,
)
from caffe_siamese_tools.nets.tower import INPUT, Tower
from caffe_siamese_tools.run.settings import Settings

BATCHES = {"all-pairs": "groups", "identity2verify": "adjacent", "slice": "halves", "towers": "halves"}

# Different pairs are few once most lie beyond the margin; pushing those harder learns soonest.
NEGATIVE_WEIGHT = 1.5


class _Builder:
    def __init__(self, tower: Tower, settings: Settings) -> None:
        self.tower, self.settings, self.name = tower, settings, tower.unused
        self.layers: list[Layer] = []

    def add(self, new: Layer) -> list[str]:
        self.layers.append(new)
        return list(new.top)

    def ours(self, kind: str, name: str, bottoms: list[str], tops: list[str], options: Any, **fields: Any) -> list[str]:
        tops = [INPUT if top == INPUT else self.name(top) for top in tops]
        return self.add(python_layer(kind, self.name(name), bottoms, tops, options, **fields))

    def halve(self, blob: str, stem: str) -> list[str]:
        halves = [self.name(f"{stem}_{side}") for side in "ab"]
        return self.add(layer("Slice", self.name(f"slice_{stem}"), [blob], halves, slice_param={"axis": 0}))

    def twin_towers(self, blob_counts: Mapping[str, int]) -> list[str]:
        """The tower on each half of the data. The first keeps its names, which the deploy net goes by."""
        suffix, taken = "_p", self.tower.names()
        while any(name + suffix in taken for name in taken):
            suffix += "p"
        features = []
        for data, end in zip(self.halve(INPUT, "data"), ("", suffix)):
            for original in self.tower.layers:
                twin = copy_of(original)
                twin.name += end
                twin.bottom[:] = [data if name == INPUT else name + end for name in original.bottom]
                twin.top[:] = [data if name == INPUT else name + end for name in original.top]
                for index, spec in enumerate(param_specs(twin, blob_counts.get(original.name, 0))):
                    spec.name = spec.name or f"{original.name}_{index}"
                self.add(twin)
            features.append(self.tower.feature + end)
        return features

    def comparable(self, features: list[str]) -> list[str]:
        """The features as the loss compares them."""
        if not self.settings.normalize:
            return features
        names = ["unit"] if len(features) == 1 else ["unit_a", "unit_b"]
        return [self.ours("L2Normalize", name, [raw], [name], {})[0] for name, raw in zip(names, features)]

    def pair_loss(self, bottoms: list[str], training: bool) -> None:
        settings = self.settings
        weight = settings.verification_weight
        options: dict[str, Any] = {"margin": settings.margin}
        if settings.native:
            name = self.name("loss")
            self.add(layer("ContrastiveLoss", name, bottoms, loss_weight=[weight], contrastive_loss_param=options))
            return
        if settings.positive_margin:
            options["positive_margin"] = settings.positive_margin
        if training and not weight:
            options["watch_only"] = True
        if settings.layout == "all-pairs":
            tops = ["loss", "same_distance", "different_distance", "active_share"]
            options["negative_weight"] = NEGATIVE_WEIGHT
            self.ours("AllPairsContrastiveLoss", "loss", bottoms, tops, options, loss_weight=[weight, 0, 0, 0])
        else:
            self.ours("ContrastiveLoss", "loss", bottoms, ["loss"], options, loss_weight=[weight])

    def classifier(self, features: list[str], label: str, identities: int) -> None:
        (top,) = (
            features
            if len(features) == 1
            else self.add(layer("Concat", self.name("features"), features, concat_param={"axis": 0}))
        )
        for dropout in self.tower.dropout:  # not in place, or the pair loss would see it too
            (top,) = self.add(layer("Dropout", self.name(dropout.name), [top], dropout_param=dropout.dropout_param))
        (scores,) = self.add(inner_product(self.name("identity_scores"), top, identities))
        weight = [self.settings.identification_weight]
        self.add(layer("SoftmaxWithLoss", self.name("identity_loss"), [scores, label], loss_weight=weight))


def siamese_net(
    tower: Tower,
    settings: Settings,
    feed: Mapping[str, Any],
    blob_counts: Mapping[str, int],
    *,
    training: bool,
    identities: int = 0,
) -> Net:
    """The TRAIN or TEST net. `feed` has PairData's options; with `identities` it has a softmax over them."""
    layout, net = str(settings.layout), _Builder(tower, settings)
    halves = BATCHES[layout] == "halves"
    tops = [INPUT, *["sim"] * halves, *["label"] * (not halves or identities > 0)]
    _, *targets = net.ours("PairData", "pair_data", [], tops, {**feed, "batches": BATCHES[layout]}, param=frozen(1))
    if layout == "towers":
        features = net.twin_towers(blob_counts)
    else:
        net.layers += tower.layers
        features = [tower.feature]
    compared = [*net.comparable(features), targets[0]]
    if layout == "identity2verify":
        compared = net.ours("Identity2Verify", "pairs", compared, ["pair_a", "pair_b", "sim"], {})
    elif layout == "slice":
        compared = [*net.halve(compared[0], "pair"), targets[0]]
    net.pair_loss(compared, training)
    if identities:
        net.classifier(features, targets[-1], identities)
    return net_of(f"{tower.name} ({layout})", net.layers)
