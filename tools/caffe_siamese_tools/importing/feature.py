"""Finding the blob of a user's net that serves as its embedding."""

from __future__ import annotations

from dataclasses import dataclass, field

from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer, is_ours

_SCORE_READERS = (
    "Accuracy",
    "ArgMax",
    "HingeLoss",
    "InfogainLoss",
    "MultinomialLogisticLoss",
    "SigmoidCrossEntropyLoss",
    "Softmax",
    "SoftmaxWithLoss",
)


@dataclass
class Feature:
    blob: str
    layers: list[Layer]  # those it depends on
    left_out: list[Layer] = field(default_factory=list)  # those that came after, and only served training


def is_loss(layer: Layer) -> bool:
    return any(layer.loss_weight) or "loss" in (layer.type + layer.python_param.layer).lower()


def is_normalization(layer: Layer) -> bool:
    return layer.type in ("Normalize", "Normalization") or is_ours(layer, "L2Normalize")


def guess(layers: list[Layer]) -> tuple[str, str]:
    """The blob to embed with, and why."""
    inner = {blob for one in layers if one.type not in _SCORE_READERS and not is_loss(one) for blob in one.bottom}
    # A softmax that other layers read is attention, not a classifier's.
    heads = [one for one in layers if one.type in _SCORE_READERS and one.bottom and inner.isdisjoint(one.top)]
    if heads:
        # Auxiliary heads weigh less or branch off sooner. Of twin towers, the first has the deploy net's names.
        main = max(heads, key=lambda one: (_weight(one), len(graph.needed_for(layers, one.bottom[0]))))
        for one in reversed(graph.needed_for(layers, main.bottom[0])):
            if one.bottom and (one.type == "Convolution" or one.type.endswith("InnerProduct")):
                return one.bottom[0], f"the blob before the classifier {one.name!r}"
    for one in layers:
        if one.bottom and is_loss(one):
            return one.bottom[0], f"what the loss {one.name!r} compares"
    return next((one.top[0] for one in reversed(layers) if one.top), ""), "the net's last blob"


def _weight(head: Layer) -> float:
    return head.loss_weight[0] if head.loss_weight else float(is_loss(head))


def trim(layers: list[Layer], blob: str, guessed: bool) -> Feature:
    """Normalising is left to whoever compares, dropout to the classifier, and making pairs to the layout."""
    feature = Feature(blob, graph.needed_for(layers, blob))
    for one in feature.layers[::-1]:
        if feature.blob not in one.top or not one.bottom:
            continue
        is_last = one is feature.layers[-1]
        if one.type == "Dropout" and one.bottom[0] == feature.blob:
            feature.layers = [other for other in feature.layers if other is not one]
        elif is_last and (one.type == "Dropout" or is_normalization(one) or (guessed and _makes_pairs(one))):
            feature.blob = one.bottom[0]
            feature.layers = graph.needed_for(feature.layers[:-1], feature.blob)
        else:
            continue
        feature.left_out.insert(0, one)
    return feature


def _makes_pairs(layer: Layer) -> bool:
    """Private Python layers are taken to, since a deploy net cannot hold one anyway."""
    return layer.type in ("Identity2Verify", "Python") or graph.cut_axis(layer) == 0
