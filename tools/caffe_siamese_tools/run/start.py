"""The net that a new run starts from: its tower, its weights if it has any, and the pixels that those want."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from caffe_siamese.data.preprocessing import Preprocessing
from caffe_siamese.data.selection import Selection
from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing import published
from caffe_siamese_tools.importing.imported import ImportedNet
from caffe_siamese_tools.importing.trainable import learn_statistics, make_trainable
from caffe_siamese_tools.nets import weights
from caffe_siamese_tools.nets.backbones import BACKBONES, is_onnx
from caffe_siamese_tools.nets.chain import built_in
from caffe_siamese_tools.nets.losses import Loss
from caffe_siamese_tools.nets.mean_image import subtract_mean_image
from caffe_siamese_tools.nets.tower import CENTRING, Tower
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.conventions import Trial, as_options, in_other_order, usual_conventions
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.hints import InputHints
from caffe_siamese_tools.run.options import TrainOptions

# Below this separation, which is an equal error rate of about 16%, a net was made for something else.
_SUITS_THE_DATA = 2.0


@dataclass(frozen=True)
class Start:
    tower: Tower
    preprocessing: Preprocessing
    embedding_size: int
    weights: bytes | None = None  # a caffemodel
    wants_small_steps: bool = False


class GivenNet:
    """What the user's `--backbone` and `--weights` name. Both may be absent."""

    def __init__(self, options: TrainOptions, loss: Loss, notes: list[str]) -> None:
        self._options, self._notes = options, notes
        self._learns_centres = loss.has_centres and options.iterations != 0
        self._source = str(options.weights or options.backbone)
        self._weights = weights.read_weights(options.weights) if options.weights else {}
        self.earlier_run = RunFolder.holding(options.weights) if options.weights else None
        self._imported = None
        if options.backbone and is_onnx(options.backbone):
            self._read_onnx(options.backbone)
        elif options.backbone and options.backbone not in BACKBONES:
            self._imported = ImportedNet(options.backbone, options.feature, notes)
        elif options.feature:
            raise InputError("--feature names a blob of a prototxt, so it wants --backbone FILE")
        self.hints = self._gather_hints()

    def _read_onnx(self, path: str) -> None:
        from caffe_siamese_tools.importing.onnx_net import convert_onnx

        options = self._options
        with tempfile.TemporaryDirectory() as folder:
            size = (options.crop, options.crop) if options.crop else options.size
            converted = convert_onnx(path, Path(folder), size, options.feature)
            self._notes += converted.notes
            self._weights = self._weights or weights.read_weights(converted.weights)
            self._imported = ImportedNet(str(converted.prototxt), converted.feature, [])

    def _gather_hints(self) -> InputHints:
        options, hints = self._options, InputHints.from_user(self._options)
        if self.earlier_run:
            self.earlier_run.load_face_detector()
            hints = hints.with_card(ModelCard.read(self.earlier_run.card))
            self._notes.append(f"images are prepared as {self.earlier_run.card} says")
        if self._imported:
            stated = self._imported.stated_input()
            hints = hints.with_net(stated, str(options.backbone), bool(self._weights), options.data)
        if self._weights and hints.keep_aspect is None:  # the net has learnt from stretched images
            hints = replace(hints, keep_aspect=False)
        return hints

    def earlier_backbone(self) -> str | None:
        """The built-in backbone of the run that the weights come from."""
        if self.earlier_run is None or not self.earlier_run.record.exists():
            return None
        name = self.earlier_run.read_record().chosen["backbone"]
        return name if name in BACKBONES else None

    def start(self, backbone: str, standardizing: Preprocessing, validation: Selection) -> Start:
        """`standardizing` is the preprocessing that would suit a net with no weights."""
        if self._imported:
            return self._from_imported(self._imported.tower(standardizing.shape), standardizing, validation)
        tower = built_in(backbone, standardizing.shape, self._options.embedding_size)
        if CENTRING in self._weights:  # as the run that they come from had it
            tower.centre_feature()
        if self._weights:
            self._check_is_earlier_tower(tower)
            pixels = self._as_hinted(standardizing)
            return self._with_weights(tower, pixels, self._trial(tower, pixels, validation), {})
        file = BACKBONES[backbone].published
        if file is None:
            return self._finished(tower, self._as_hinted(standardizing), {})
        mean = published.usual_mean(standardizing.channels, standardizing.rgb)
        pixels = self._as_hinted(replace(standardizing, mean=mean, scale=published.SCALE))
        self._source, self._weights = file.repository, published.published_weights(file, tower, pixels)
        return self._finished(tower, pixels, {})

    def _check_is_earlier_tower(self, tower: Tower) -> None:
        """Weights alone mean "go on with that net". A built-in one that lacks some of its layers is another."""
        options, run = self._options, self.earlier_run
        asks_for_another = options.backbone or options.size or options.crop
        if run is None or asks_for_another or not (self.earlier_backbone() and run.deploy_net.exists()):
            return
        ours = {layer.name for layer in tower.layers}
        for layer in run.read_net(run.deploy_net).parsed.layer:
            if layer.name in self._weights and layer.name not in ours:
                raise InputError(
                    f"{options.weights}: found weights for layer {layer.name!r}, which {tower.name} lacks; give "
                    f"--backbone {run.deploy_net} to keep it, or --backbone {tower.name} to do without"
                )

    def _from_imported(self, tower: Tower, standardizing: Preprocessing, validation: Selection) -> Start:
        hints = self.hints
        # Caffe's nets seldom scale.
        pixels = self._as_hinted(replace(standardizing, scale=1.0) if self._weights else standardizing)
        mean_layer = subtract_mean_image(tower, hints.mean_file, pixels) if hints.mean_file else {}
        trial = self._trial(tower, pixels, validation, mean_layer) if self._weights else None
        if trial:
            pixels = self._best_convention(trial, standardizing, pixels)
        make_trainable(tower, pixels.shape, self._options.embedding_size, pretrained=self._weights)
        if trial:
            return self._with_weights(tower, pixels, trial, mean_layer)
        return self._finished(tower, pixels, mean_layer)

    def _best_convention(self, trial: Trial, standardizing: Preprocessing, hinted: Preprocessing) -> Preprocessing:
        """Try what nobody has said. A Caffe net whose mean or scale is known takes BGR; an ONNX net may take either."""
        hints, from_onnx = self.hints, is_onnx(str(self._options.backbone))
        tries_values = hints.mean is None and hints.scale is None and hints.spread is None
        tries_order = hints.rgb is None and hinted.channels == 3 and (tries_values or from_onnx)
        best = hinted
        if tries_order and from_onnx:  # most take RGB
            standardizing, best = in_other_order(standardizing), replace(hinted, rgb=True)
        if tries_values:
            best = trial.best_of(usual_conventions(standardizing))
        if tries_order:
            best = trial.best_of([best, in_other_order(best) if tries_values else replace(best, rgb=not best.rgb)])
        if tries_values or tries_order:
            self._notes.append(f"of the usual ways to prepare pixels, {as_options(best)} validates best")
        return best

    def _as_hinted(self, usual: Preprocessing) -> Preprocessing:
        hints = self.hints
        usual_scale = 1.0 if hints.spread else usual.scale
        scale = usual_scale if hints.scale is None else hints.scale
        return replace(usual, mean=hints.mean or usual.mean, scale=scale, spread=hints.spread or usual.spread)

    def _trial(
        self, tower: Tower, pixels: Preprocessing, validation: Selection, mean_layer: weights.Weights | None = None
    ) -> Trial:
        start = {**self._weights, **(mean_layer or {})}
        return Trial(tower, pixels.shape, start, self._source, validation, self._options.normalize)

    def _with_weights(self, tower: Tower, pixels: Preprocessing, trial: Trial, mean_layer: weights.Weights) -> Start:
        """A net that already suits the data is only nudged. So is one with no BatchNorm, which large steps wreck.

        Any other has much to learn, and that includes the statistics of its BatchNorms.
        """
        norms = [layer for layer in tower.layers if layer.type == "BatchNorm"]
        chooses_rate = self._options.learning_rate is None and self._options.iterations != 0
        wants_small_steps = not (chooses_rate and norms and trial.separation(pixels) <= _SUITS_THE_DATA)
        for norm in () if wants_small_steps else norms:
            learn_statistics(norm, pinned_if_asked=False)
        has_spread = self._learns_centres and trial.separation(pixels) > _SUITS_THE_DATA
        return replace(self._finished(tower, pixels, mean_layer, has_spread), wants_small_steps=wants_small_steps)

    def _finished(
        self, tower: Tower, pixels: Preprocessing, mean_layer: weights.Weights, has_spread: bool = False
    ) -> Start:
        """Unless its embeddings already spread, they all point much the same way, and class centres cannot learn."""
        if self._learns_centres and not has_spread:
            tower.centre_feature()
        net = tower.build(pixels.shape)
        content = self._initial_weights(net, mean_layer) if self._weights else None
        return Start(tower, pixels, net.blobs[tower.feature].count, content)

    def _initial_weights(self, net: Any, mean_layer: weights.Weights) -> bytes:
        """Just the tower's layers, since Caffe aborts on any other that shares a name with one of ours."""
        source = self._source
        fitted = weights.fit(self._weights, net, source)
        if not fitted:
            raise InputError(
                f"{source}: matches no layer: it has {first_few(list(self._weights))}, "
                f"the net has {first_few(list(net.params))}"
            )
        fresh = [name for name in net.params if name not in fitted and name not in mean_layer]
        if fresh and self._options.iterations == 0:
            raise InputError(f"--iterations 0: {source} has no weights for {first_few(fresh)}, which would stay random")
        self._notes.append(f"loaded from {source}: {first_few(list(fitted), 10) if fresh else 'every layer'}")
        self._notes.append(f"starting fresh: {first_few(fresh, 50) or 'no layer'}")
        fitted.update(mean_layer)
        weights.assign(fitted, net)
        return weights.serialize(net, only=fitted)
