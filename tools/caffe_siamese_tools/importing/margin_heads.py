"""Rewriting the forks' AM-Softmax and ArcFace heads, each of several layers, as one ArcFaceLoss.

A head reads unit vectors. It is an InnerProduct with `normalize: true`, whose weights are the class centres, then a
margin layer and a fixed scale, either of which may be absent, and last a SoftmaxWithLoss.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from caffe_siamese.errors import InputError, first_few
from caffe_siamese.layers.arcface_loss import ArcFaceOptions
from caffe_siamese.options import parse_param_str
from caffe_siamese_tools.importing import margin_layers
from caffe_siamese_tools.importing.fork_layers import is_normalization
from caffe_siamese_tools.importing.heads import trunk
from caffe_siamese_tools.importing.margin_layers import Margins
from caffe_siamese_tools.importing.net_file import NetFile
from caffe_siamese_tools.nets import graph
from caffe_siamese_tools.nets.losses import ARCFACE
from caffe_siamese_tools.nets.parts import Layer, copy_of, python_param, short
from caffe_siamese_tools.system.pycaffe import pb

_SCALINGS = ("Scale", "Power")
_CENTRES_NOTE = (
    "the fork resets its centres to unit length at each step, and ArcFaceLoss only divides by their length; "
    "loaded centres give the same scores, and fresh ones ignore the weight_filler"
)


@dataclass
class Report:
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)


def rewrite_margin_heads(file: NetFile) -> Report:
    """Changes `file.layers`. A head that is refused is taken out too, so that it is not refused layer by layer."""
    report = Report()
    heads = [_Head(file, loss) for loss in file.layers if loss.type == "SoftmaxWithLoss" and loss.bottom]
    heads = [head for head in heads if head.is_of_a_fork()]
    replacements: dict[int, list[Layer]] = {}  # by the id of the old layer
    for head in heads:
        replacements.update({id(layer): [] for layer in head.layers})
        try:
            replacements.update(head.rewrite(report))
        except InputError as error:
            report.refusals.append(str(error))
    file.layers = [new for layer in file.layers for new in replacements.get(id(layer), [layer])]
    return report


class _Head:
    """The layers from a classifier to its loss."""

    def __init__(self, file: NetFile, loss: Layer) -> None:
        self._file, self._loss = file, loss
        self._paths = [self._path(phase) for phase in file.phases_of(loss)]  # one for each phase
        self.layers = [*{id(layer): layer for path in self._paths for layer in path}.values(), loss]

    def is_of_a_fork(self) -> bool:
        return any(layer.type in margin_layers.BY_TYPE or layer.inner_product_param.normalize for layer in self.layers)

    def rewrite(self, report: Report) -> dict[int, list[Layer]]:
        """What takes the place of the loss and of the Accuracy layers, by their ids."""
        centres, *between = self._one_path()
        self._check_centres(centres)
        self._check_loss()
        margins = Margins()
        if between and between[0].type in margin_layers.BY_TYPE:
            margins = self._margins(between.pop(0))
        scale = 1.0
        for layer in between:
            scale *= self._factor(layer)
        accuracies = self._accuracies()

        new = self._new_loss(centres, accuracies)
        options = {"identities": centres.inner_product_param.num_output, "scale": short(scale)}
        versions = self._with_options(new, options, margins)
        for version in versions:
            self._file.add_origin(version, centres)

        where = self._file.where(centres)
        others = first_few([repr(layer.name) for layer in self.layers[1:]])
        report.changes.append(f"{where}: with {others}, it is now the Python layer caffe_siamese.{ARCFACE.layer}")
        if margins.difference:
            report.changes.append(f"{where}: close stand-in: {margins.difference}")
        if not margins.in_test and pb.TEST in self._file.phases_of(versions[-1]):
            report.changes.append(f"{where}: in TEST it has no margin, as in the fork")
        if self._file.phases_of(new) != self._file.phases_of(self._loss):
            report.changes.append(f"{where}: TEST now logs this loss in the place of the Accuracy")
        for layer in accuracies:
            report.changes.append(f"{self._file.where(layer)}: removed this Accuracy, since the scores are no blob now")
        report.notes.append(f"{where}: {_CENTRES_NOTE}")
        if margins.note:
            report.notes.append(f"{where}: {margins.note}")
        if any(layer.type == "Scale" for layer in between):
            report.notes.append(f"{where}: its scale is the filler's {scale:g}, whatever a caffemodel holds")
        return {id(self._loss): versions, **{id(layer): [] for layer in accuracies}}

    def _refusal(self, layer: Layer, cause: str) -> InputError:
        return InputError(f"{self._file.where(layer)}: {cause}")

    def _before(self, layer: Layer, phase: int) -> list[Layer]:
        index = next(index for index, other in enumerate(self._file.layers) if other is layer)
        return [other for other in self._file.layers[:index] if phase in self._file.phases_of(other)]

    def _path(self, phase: int) -> list[Layer]:
        """The margins and scalings that lead to the loss, and first of all the layer that feeds them."""
        path: list[Layer] = []
        for layer, _ in trunk(self._before(self._loss, phase), self._loss.bottom[0]):
            path.insert(0, layer)
            if layer.type not in (*_SCALINGS, *margin_layers.BY_TYPE):
                break
        return path

    def _one_path(self) -> list[Layer]:
        if len({tuple(map(id, path)) for path in self._paths}) > 1:
            raise self._refusal(self._loss, "its scores come from other layers in TEST than in TRAIN, wanted one head")
        for layer in self.layers:
            if False in layer.propagate_down[:1]:
                raise self._refusal(layer, "found propagate_down: false within a margin head, wanted none")
            if any(layer.loss_weight[1:] if layer is self._loss else layer.loss_weight):
                raise self._refusal(layer, "found a loss_weight on the scores of a margin head, wanted none")
        return self._paths[0]

    def _check_centres(self, centres: Layer) -> None:
        settings = centres.inner_product_param
        if centres.type != "InnerProduct" or len(centres.bottom) != 1:
            raise self._refusal(centres, "it feeds a margin, wanted an InnerProduct that holds the centres itself")
        if not settings.normalize:
            raise self._refusal(centres, "its centres are not normalised (normalize: true), as ArcFaceLoss's are")
        if settings.bias_term:
            raise self._refusal(centres, "it has a bias term, and ArcFaceLoss has none")
        if settings.transpose:
            raise self._refusal(centres, "its weights are transposed, and ArcFaceLoss has a row for each centre")
        if settings.axis != 1:
            raise self._refusal(centres, f"found axis {settings.axis}, wanted 1")
        for phase in self._file.phases_of(self._loss):
            sources = [layer for layer, _ in trunk(self._before(centres, phase), centres.bottom[0])]
            if not sources or not is_normalization(sources[0]):
                raise self._refusal(centres, "its features do not come straight from an L2 normalisation")

    def _check_loss(self) -> None:
        loss = self._loss
        if len(loss.bottom) != 2:
            raise self._refusal(loss, f"found {len(loss.bottom)} bottoms, wanted scores and labels")
        if loss.loss_param.HasField("ignore_label"):
            raise self._refusal(loss, "it has an ignore_label, and ArcFaceLoss counts every row")
        if loss.loss_param.normalization == loss.loss_param.NONE:
            raise self._refusal(loss, "it sums over the rows (normalization: NONE), and ArcFaceLoss takes the mean")
        if loss.softmax_param.axis not in (1, -1):
            raise self._refusal(loss, f"found axis {loss.softmax_param.axis}, wanted 1")

    def _margins(self, layer: Layer) -> Margins:
        if layer.bottom[1:] != self._loss.bottom[1:]:
            raise self._refusal(layer, f"wanted the scores and the loss's labels {self._loss.bottom[1]!r} as bottoms")
        kind = margin_layers.BY_TYPE[layer.type]
        try:
            return kind.margins(getattr(layer, kind.block))
        except InputError as error:
            raise self._refusal(layer, str(error)) from None

    def _factor(self, layer: Layer) -> float:
        """What a layer between the margin and the loss multiplies the scores by."""
        if layer.type not in _SCALINGS:
            raise self._refusal(layer, "it follows a scale or another margin, wanted one margin, on the cosines")
        if layer.type == "Power":
            if layer.power_param.power != 1 or layer.power_param.shift:
                raise self._refusal(layer, "found a power or a shift, wanted only a scale")
            return float(layer.power_param.scale)
        settings = layer.scale_param
        if len(layer.bottom) != 1:
            raise self._refusal(layer, "its scale comes from a blob, and ArcFaceLoss has a fixed one")
        if not layer.param or layer.param[0].lr_mult:
            raise self._refusal(layer, "its scale is learnt (lr_mult is not 0), and ArcFaceLoss has a fixed one")
        if settings.bias_term:
            raise self._refusal(layer, "it has a bias term, and ArcFaceLoss has none")
        if settings.filler.type != "constant":
            raise self._refusal(layer, f"found the filler {settings.filler.type!r}, wanted one constant scale")
        shared = [spec.name for other in self._file.layers if other is not layer for spec in other.param if spec.name]
        if layer.param[0].name in shared:
            raise self._refusal(layer, "its scale is shared with another layer, wanted one of its own")
        return float(settings.filler.value) if settings.HasField("filler") else 1.0

    def _accuracies(self) -> list[Layer]:
        """The other readers of the blobs within the head. Only an Accuracy can go without harm."""
        inner = {top for layer in self.layers for top in layer.top}.difference(self._loss.top[:1])
        phases = {phase for layer in self.layers for phase in self._file.phases_of(layer)}
        own = {id(layer) for layer in self.layers}
        read = {blob for layer in self._file.layers for blob in layer.bottom}
        accuracies = []
        for layer in self._file.layers:
            blobs = [blob for blob in layer.bottom if blob in inner]
            if not blobs or id(layer) in own or phases.isdisjoint(self._file.phases_of(layer)):
                continue
            if layer.type != "Accuracy" or read.intersection(layer.top):
                raise self._refusal(layer, f"it reads {blobs[0]!r} of a margin head, which ArcFaceLoss does not make")
            accuracies.append(layer)
        return accuracies

    def _new_loss(self, centres: Layer, accuracies: list[Layer]) -> Layer:
        """It is named after the centres, since Caffe loads weights by name."""
        loss = self._loss
        new = type(loss)(name=centres.name, type="Python", bottom=[centres.bottom[0], loss.bottom[1]])
        new.top.append(loss.top[0] if loss.top else graph.unused_name(loss.name, self._file.blobs_made()))
        new.loss_weight.extend(loss.loss_weight[:1] or [1])
        new.param.extend(centres.param)
        # A TEST net that has lost its Accuracy and has no loss would log every value of the features instead.
        is_tested = any(
            pb.TEST in self._file.phases_of(layer) and layer.bottom[1:] == loss.bottom[1:] for layer in accuracies
        )
        placed_as = centres if is_tested and self._file.phases_of(loss) == [pb.TRAIN] else loss
        new.include.extend(placed_as.include)
        new.exclude.extend(placed_as.exclude)
        return new

    def _with_options(self, new: Layer, options: dict[str, Any], margins: Margins) -> list[Layer]:
        """One layer, or one for each phase if TEST has no margins. A solver shares weights between the two by name."""
        if margins.in_test:
            return [self._version(new, options, margins)]
        versions = []
        for phase in self._file.phases_of(new):
            versions.append(self._version(new, options, margins if phase == pb.TRAIN else Margins()))
            _keep_to_phase(versions[-1], phase)
        return versions

    def _version(self, new: Layer, options: dict[str, Any], margins: Margins) -> Layer:
        options = {**options, "angular_margin": margins.angular, "cosine_margin": margins.cosine}
        if not new.loss_weight[0]:
            options["watch_only"] = True
        version = type(new)(python_param=python_param(ARCFACE.layer, options))
        version.MergeFrom(new)
        try:
            parse_param_str(ArcFaceOptions, version.python_param.param_str)
        except InputError as error:
            raise self._refusal(self.layers[0], f"ArcFaceLoss cannot take this head: {error}") from None
        return version


def _keep_to_phase(layer: Layer, phase: int) -> None:
    """Caffe allows `include` or `exclude` rules, but not both."""
    if layer.exclude:
        layer.exclude.add(phase=pb.TEST if phase == pb.TRAIN else pb.TRAIN)
        return
    rules = [copy_of(rule) for rule in layer.include if not rule.HasField("phase") or rule.phase == phase]
    layer.ClearField("include")
    layer.include.extend(rules)
    for rule in layer.include or [layer.include.add()]:
        rule.phase = phase
