"""Guessing which blob of a user's net is its embedding, from the heads that were trained on it."""

from __future__ import annotations

import re
from typing import Iterator, NamedTuple

from caffe_siamese.errors import InputError
from caffe_siamese_tools.importing.fork_layers import is_normalization
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.parts import Layer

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
# Forks have too many heads to list, so a layer that we cannot read is judged by the words in its type and settings.
_READS_SCORES = re.compile("softmax|focal|crossentropy", re.IGNORECASE)
_COMPARES_IMAGES = re.compile("pair|triplet|contrastive", re.IGNORECASE)
_CLASSIFIES = re.compile("innerproduct|innerdistance|linear|fullyconnected|classifier", re.IGNORECASE)
_CLASS_COUNT = re.compile("num_?outputs?|num_?class(es)?|class_?num|n_classes", re.IGNORECASE)


class Guess(NamedTuple):
    blob: str
    reason: str
    feeds_classifier: bool = False


def guess_feature(file: NetFile, layers: list[Layer]) -> Guess:
    """`layers` are those of `file` that run in one phase."""
    heads = Heads(file, layers)
    if guess := heads.before_classifier() or heads.before_loss():
        return guess
    last_blob = next((layer.top[0] for layer in reversed(layers) if layer.top), "")
    return Guess(last_blob, "the net's last blob")


def _before_classifier(classifier: Layer, bottom: str) -> Guess:
    return Guess(bottom, f"the blob before the classifier {classifier.name!r}", feeds_classifier=True)


def follows_normalization(layers: list[Layer], blob: str) -> bool:
    """Whether `blob` is a unit vector but for the scaling and dropout that a classifier wants."""
    for layer, _ in trunk(layers, blob):
        if layer.type not in ("Scale", "Power", "Dropout") or layer.power_param.power != 1:
            return is_normalization(layer)
    return False


def trunk(layers: list[Layer], blob: str) -> Iterator[tuple[Layer, str]]:
    """From `blob` back towards the image: each layer, with the bottom by which the image reaches it."""
    for index in reversed(range(len(layers))):
        layer = layers[index]
        if blob in layer.top and layer.bottom:
            blob = layer.bottom[0]
            if len(layer.bottom) > 1 and graph.is_constant(layers[:index], blob):
                blob = layer.bottom[1]
            yield layer, blob


class Heads:
    """The layers at the end of a net that serve only to train or score it."""

    def __init__(self, file: NetFile, layers: list[Layer]) -> None:
        self._file, self._layers = file, layers

    def before_classifier(self) -> Guess | None:
        ordinary = [layer for layer in self._layers if not self._reads_scores(layer) and not graph.is_loss(layer)]
        read_on = {blob for layer in ordinary for blob in layer.bottom}
        # A softmax that ordinary layers read is attention, not a classifier's.
        heads = [layer for layer in self._layers if self._reads_scores(layer) and read_on.isdisjoint(layer.top)]
        if not heads:
            return None
        head = max(heads, key=self._importance)  # of twin towers the first, which has the deploy net's names
        for layer, bottom in self._trunk_of(head):
            if self._is_classifier(layer, bottom):
                return _before_classifier(layer, bottom)
            if self.is_opaque(layer) and not self.reads_labels(layer):  # with labels, it puts a margin on the scores
                raise InputError(
                    f"{self._file.where(layer)}: cannot tell whether this {layer.type} layer is the classifier; "
                    "name the blob to embed with in --feature"
                )
        return None

    def before_loss(self) -> Guess | None:
        for loss in self._layers:
            if not loss.bottom or not graph.is_loss(loss) or graph.is_constant(self._layers, loss.bottom[0]):
                continue
            # Some metric losses compare an image with a learnt centre for each class, not with other images.
            for layer, bottom in self._trunk_of(loss):
                if self._compares_with_centres(layer):
                    return _before_classifier(layer, bottom)
                if layer.type in ("InnerProduct", "Convolution"):
                    break
            return Guess(loss.bottom[0], f"what the loss {loss.name!r} compares")
        return None

    def is_opaque(self, layer: Layer) -> bool:
        """Whether we cannot know what it computes."""
        return self._file.has_unknown_type(layer) or (layer.type == "Python" and not is_normalization(layer))

    def reads_labels(self, layer: Layer) -> bool:
        """Whether a further bottom comes from the data through no weights."""
        for blob in layer.bottom[1:]:
            if not any(graph.count_parameters(source) for source in graph.needed_for(self._layers, blob)):
                return True
        return False

    def _before(self, layer: Layer) -> list[Layer]:
        index = next(index for index, other in enumerate(self._layers) if other is layer)
        return self._layers[:index]

    def _trunk_of(self, head: Layer) -> Iterator[tuple[Layer, str]]:
        return trunk(self._before(head), head.bottom[0])

    def _reads_scores(self, layer: Layer) -> bool:
        if not layer.bottom:
            return False
        if not self.is_opaque(layer):
            return layer.type in _SCORE_READERS
        name = layer.type + layer.python_param.layer
        holds_classifier = bool(layer.param) or self._counts_classes(layer)  # then it reads the feature itself
        return bool(_READS_SCORES.search(name)) and not _COMPARES_IMAGES.search(name) and not holds_classifier

    def _importance(self, head: Layer) -> tuple[bool, float, int]:
        """A head of two classes says "same or different". Auxiliary heads weigh less or branch off sooner."""
        products = [layer for layer, bottom in self._trunk_of(head) if self._is_classifier(layer, bottom)]
        is_binary = bool(products) and products[0].inner_product_param.num_output in (1, 2)
        weight = head.loss_weight[0] if head.loss_weight else float(graph.is_loss(head))
        depth = len(graph.needed_for(self._layers, head.bottom[0]))
        return not is_binary, weight, depth

    def _is_classifier(self, layer: Layer, bottom: str) -> bool:
        """For a layer that is known to lie before class scores."""
        if not self.is_opaque(layer):
            return layer.type in ("InnerProduct", "Convolution")
        return (
            self._compares_with_centres(layer)
            or self._counts_classes(layer)
            or bool(_CLASSIFIES.search(layer.type + layer.python_param.layer))
            or follows_normalization(self._before(layer), bottom)  # features are normalised, and scores are not
        )

    def _compares_with_centres(self, layer: Layer) -> bool:
        """The signs of a classifier that hold whatever reads its top."""
        if layer.type != "InnerProduct" and not self.is_opaque(layer):
            return False
        if any(graph.is_constant(self._layers, blob) for blob in layer.bottom):
            return True
        if self.is_opaque(layer) and self._counts_classes(layer):
            return self.reads_labels(layer) or "distance" in layer.type.lower()
        return False

    def _counts_classes(self, layer: Layer) -> bool:
        if layer.inner_product_param.num_output or _CLASS_COUNT.search(layer.python_param.param_str):
            return True
        return any(_CLASS_COUNT.fullmatch(setting.name) for setting in self._file.unknown_settings(layer))
