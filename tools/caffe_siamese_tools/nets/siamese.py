"""Building the nets that train and test a tower."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from caffe_siamese_tools.nets.graph import count_parameters
from caffe_siamese_tools.nets.objective import Objective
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


class Classes(NamedTuple):
    """The labels that PairData gives in training, for whatever has weights for each."""

    identities: int = 0
    has_strangers: bool = False  # images without an identity, or forgeries; their labels are higher


def training_net(tower: Tower, objective: Objective, feed: Mapping[str, Any], classes: Classes) -> Net:
    """`feed` has PairData's options."""
    net = NetBuilder(tower, objective)
    classifies = objective.identification_weight > 0
    targets = net.add_data(feed, needs_labels=classifies)
    features = net.add_towers()
    options = objective.loss_options()
    if objective.loss.has_centres:
        options = {"identities": classes.identities, **options}
        if classes.has_strangers:
            options["strangers"] = True
    if not objective.verification_weight:
        options["watch_only"] = True
    net.add_loss(features, targets[0], options)
    if classifies:
        net.add_classifier(features, targets[-1], classes)
    return net.finished()


def testing_net(tower: Tower, objective: Objective, feed: Mapping[str, Any]) -> Net:
    net = NetBuilder(tower, objective)
    (target,) = net.add_data(feed, needs_labels=False)
    net.add_loss(net.add_towers(), target, objective.loss_options())
    return net.finished()


class NetBuilder:
    """Adds layers around a tower, under names that the tower does not use. Its methods return the new blobs."""

    def __init__(self, tower: Tower, objective: Objective) -> None:
        self._tower, self._objective, self._layout, self._name = tower, objective, objective.layout, tower.unused
        self._layers: list[Layer] = []

    def finished(self) -> Net:
        return net_of(f"{self._tower.name} ({self._layout.name})", self._layers)

    def add(self, new: Layer) -> list[str]:
        self._layers.append(new)
        return list(new.top)

    def add_ours(
        self, kind: str, name: str, bottoms: list[str], tops: list[str], options: Any, **fields: Any
    ) -> list[str]:
        tops = [INPUT if top == INPUT else self._name(top) for top in tops]
        return self.add(python_layer(kind, self._name(name), bottoms, tops, options, **fields))

    def halve(self, blob: str, stem: str) -> list[str]:
        halves = [self._name(f"{stem}_a"), self._name(f"{stem}_b")]
        return self.add(layer("Slice", self._name(f"slice_{stem}"), [blob], halves, slice_param={"axis": 0}))

    def add_data(self, feed: Mapping[str, Any], needs_labels: bool) -> list[str]:
        """Returns the tops after the images."""
        targets = ["label"]
        if self._layout.batches == "halves":
            targets = ["sim", "label"] if needs_labels else ["sim"]
        options = {**feed, "batches": self._layout.batches}
        return self.add_ours("PairData", "pair_data", [], [INPUT, *targets], options, param=frozen(1))[1:]

    def add_towers(self) -> list[str]:
        if not self._layout.twin_towers:
            self._layers += self._tower.layers
            return [self._tower.feature]
        suffix, taken = "_p", self._tower.names()
        while any(name + suffix in taken for name in taken):
            suffix += "p"
        first_half, second_half = self.halve(INPUT, "data")
        # The first tower keeps its names, which the deploy net goes by.
        return [self._add_twin(first_half, ""), self._add_twin(second_half, suffix)]

    def _add_twin(self, data: str, suffix: str) -> str:
        for original in self._tower.layers:
            twin = copy_of(original)
            twin.name += suffix
            twin.bottom[:] = [data if name == INPUT else name + suffix for name in original.bottom]
            twin.top[:] = [data if name == INPUT else name + suffix for name in original.top]
            for index, spec in enumerate(param_specs(twin, count_parameters(original))):
                spec.name = spec.name or f"{original.name}_{index}"
            self.add(twin)
        return self._tower.feature + suffix

    def add_loss(self, features: list[str], target: str, options: Mapping[str, Any]) -> None:
        objective, loss = self._objective, self._objective.loss
        if objective.normalize:
            names = ["unit"] if len(features) == 1 else ["unit_a", "unit_b"]
            features = [self.add_ours("L2Normalize", name, [raw], [name], {})[0] for name, raw in zip(names, features)]
        bottoms = self._layout.connect(self, [*features, target])
        weights = [objective.verification_weight, *(0 for _ in loss.logged_tops)]
        if objective.native and loss.native_type:
            fields: dict[str, Any] = {"loss_weight": weights, "contrastive_loss_param": {"margin": options["margin"]}}
            self.add(layer(loss.native_type, self._name("loss"), bottoms, **fields))
            return
        # Caffe gives a test net's layer the parameters of its namesake in the train net, and aborts if it has none.
        name = "centres_loss" if loss.has_centres else "loss"
        self.add_ours(loss.layer, name, bottoms, ["loss", *loss.logged_tops], options, loss_weight=weights)

    def add_classifier(self, features: list[str], label: str, classes: Classes) -> None:
        """A softmax over the identities. It passes over images that have none, which PairData labels one higher."""
        top = features[0]
        if len(features) > 1:
            (top,) = self.add(layer("Concat", self._name("features"), features, concat_param={"axis": 0}))
        for dropout in self._tower.dropout:  # not in place, or the pair loss would see it too
            (top,) = self.add(layer("Dropout", self._name(dropout.name), [top], dropout_param=dropout.dropout_param))
        (scores,) = self.add(inner_product(self._name("identity_scores"), top, classes.identities))
        softmax = layer("SoftmaxWithLoss", self._name("identity_loss"), [scores, label])
        softmax.loss_weight.append(self._objective.identification_weight)
        if classes.has_strangers:
            softmax.loss_param.ignore_label = classes.identities
        self.add(softmax)
