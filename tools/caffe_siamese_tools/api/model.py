"""A trained model, with all that can be done with it. Each method loads only what it needs, to keep `compare` quick."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Union

import numpy as np

from caffe_siamese.data.alignments import names_without_subject, subject_notes
from caffe_siamese.data.dataset import LabelledSet
from caffe_siamese.data.fingerprints import no_fingerprints
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from caffe_siamese.options import OUTPUT, PATH, from_mapping
from caffe_siamese.system import count_cores
from caffe_siamese_tools.api.options import (
    CalibrateOptions,
    EmbedOptions,
    EvaluateOptions,
    LoadOptions,
    OutputOptions,
    WorkerOptions,
)
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.model.given_images import GivenImage, given_images
from caffe_siamese_tools.model.stored import load_run
from caffe_siamese_tools.run.card import ModelCard
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say

File = Union[str, "os.PathLike[str]"]


class Comparison(NamedTuple):
    distance: float
    threshold: float
    same: bool


class Model:
    """Made by `load` or `train`. It computes on the device it was loaded for, and threads may share it."""

    def __init__(self, embedder: Embedder, path: Path, folder: RunFolder | None, options: LoadOptions) -> None:
        """`path` is what was loaded, and `folder` the run that the weights come from, if any."""
        self._embedder, self._path, self._folder, self._options = embedder, path.resolve(), folder, options

    @property
    def card(self) -> ModelCard:
        """Its preprocessing and its threshold."""
        return self._embedder.card

    @property
    def metrics(self) -> dict[str, Any] | None:
        """The validation figures and the history of its training; None unless it is the model of a finished run."""
        is_finished = self._folder is not None and not self._options.weights and self._folder.metrics.is_file()
        return self._folder.read_metrics() if self._folder and is_finished else None

    def embed(self, images: Iterable[GivenImage], workers: int = 1) -> np.ndarray:
        """A row for each image, as rows are compared: of unit length if the model normalises.

            rows = model.embed(["a.jpg", cv2.imread("b.jpg"), Path("c.png").read_bytes()])

        Several `workers` are forked processes; they start only if there is work enough.
        """
        checked = from_mapping(WorkerOptions, {"workers": workers})
        return self._embedder.embed_all(given_images(images), checked.workers or count_cores())

    def compare(self, a: GivenImage, b: GivenImage) -> Comparison:
        """Whether two images show the same identity: `distance, threshold, same = model.compare("a.jpg", "b.jpg")`."""
        embedder = self._embedder  # `calibrate` in another thread may replace it
        if embedder.card.threshold is None:
            raise InputError("the model has no threshold; choose one with 'caffe-siamese calibrate'")
        first, second = embedder.embed_all(given_images([a, b])).astype(float)
        distance, threshold = float(np.linalg.norm(first - second)), embedder.card.threshold.distance
        return Comparison(distance, threshold, distance <= threshold)

    def save_embeddings(self, data: File, out: File, **options: Any) -> None:
        """Write the arrays `embeddings`, `labels` and `paths` of all of `data`.

        model.save_embeddings("faces", out="rows.npz")
        """
        checked, target = from_mapping(EmbedOptions, options), Path(OUTPUT.read("out", out))
        self._check_output(target, checked.force)
        images = open_dataset(PATH.read("data", data), checked, "embed")
        rows, _, subjects = self._embedder.embed(images, checked.workers or count_cores())
        say(*subject_notes(images, subjects, self.card.preprocessing.align))
        numbers = np.flatnonzero(subjects).tolist()
        if not numbers:
            raise self.card.preprocessing.no_subject(images.source)
        labels = [images.identity(image) if isinstance(images, LabelledSet) else "" for image in numbers]
        arrays: dict[str, Any] = {"embeddings": rows, "labels": labels, "paths": list(map(images.name, numbers))}
        if left_out := names_without_subject(images, subjects):
            arrays.update(embeddings=rows[numbers], left_out=left_out)
        with files.replacing(target) as file:
            np.savez(file, **arrays)
        say(*images.notes, f"{target}: {rows.shape[1]} values per image, for {images.describe()} in {images.source}")

    def evaluate(self, data: File, **options: Any) -> dict[str, Any]:
        """Verification and retrieval figures, as fractions: `model.evaluate("others", report="others.html")["eer"]`."""
        from caffe_siamese_tools.evaluation import protocol, scores
        from caffe_siamese_tools.run.seen import SeenImages, read_seen

        checked, embedder = from_mapping(EvaluateOptions, options), self._embedder
        if checked.report:
            self._check_output(Path(checked.report), checked.force)
        opened = protocol.open_scored(PATH.read("data", data), checked.pairs, self._reading(checked))
        seen = read_seen(self._folder) if self._folder else SeenImages()
        embedded = protocol.embed_scored(opened, embedder, self._folder, seen, checked.workers or count_cores())
        scored = protocol.for_evaluation(embedded, seen)

        threshold = embedder.card.threshold.distance if embedder.card.threshold else None
        curve = scores.curve_of(scored.dataset, scored.rows, threshold)
        figures = scores.score(
            scored.dataset,
            scored.rows,
            curve,
            threshold=None if scored.seen.any() else threshold,
            folds=scored.folds,
            ways=checked.ways,
            within_folders=checked.within_folders,
        )
        figures["seen_images"] = int(scored.seen.sum())
        figures["left_out_images"] = int(embedded.seen.sum()) - figures["seen_images"]
        if embedder.card.preprocessing.align:
            figures["nothing_found_in"] = embedded.without_subject
        if checked.report:
            from caffe_siamese_tools.evaluation.report.page import render

            training = {name: value for name, value in (self.metrics or {}).items() if name in ("history", "best_step")}
            title = f"{self._path.name} on {scored.dataset.source}"
            page = render(title, scored.dataset, scored.rows, curve, {**figures, **training}, embedder.card)
            files.write(Path(checked.report), page)
        return figures

    def calibrate(self, data: File, **options: Any) -> dict[str, float]:
        """Choose the threshold anew, for this model and in its run. Returns it, with its error rates on `data`.

        model.calibrate("others", far=1e-3)  # {"threshold": 0.61, "far": 0.001, "frr": 0.18}
        """
        from caffe_siamese_tools.evaluation import protocol, scores
        from caffe_siamese_tools.run.seen import read_seen

        checked, folder = from_mapping(CalibrateOptions, options), self._folder
        if folder is None or self._options.weights:
            raise InputError("only a run's own model has a place to keep a threshold; load the run without weights")
        opened = protocol.open_scored(PATH.read("data", data), checked.pairs, self._reading(checked))
        with folder.locked():
            # Training may have gone on since this model was loaded, and the threshold must be for the stored weights.
            embedder = load_run(folder, self._options.gpu, bit_depth=self._options.bit_depth)
            seen = replace(read_seen(folder), calibrated=no_fingerprints())
            scored = protocol.for_calibration(
                protocol.embed_scored(opened, embedder, folder, seen, checked.workers or count_cores())
            )
            curve = scores.curve_of(scored.dataset, scored.rows)
            threshold = scores.choose_threshold(curve, checked.far)
            files.write(folder.seen_images, replace(seen, calibrated=scored.fingerprints).content())
            folder.store_far(checked.far)
            files.write(folder.card, replace(ModelCard.read(folder.card), threshold=threshold).text())
        embedder.card = replace(embedder.card, threshold=threshold)
        self._embedder = embedder
        far, frr = curve.rates_at(threshold.distance)
        return {"threshold": threshold.distance, "far": far, "frr": frr}

    def export(self, out: File, **options: Any) -> float:
        """Write an ONNX file, and return how far its embeddings are from Caffe's: `model.export("model.onnx")`."""
        target = Path(OUTPUT.read("out", out))
        self._check_output(target, from_mapping(OutputOptions, options).force)
        try:
            from caffe_siamese_tools.model.onnx_export import export
        except ModuleNotFoundError as error:
            raise InputError(f"export needs {error.name}: install this project with its 'export' extra") from None
        content, difference = export(self._embedder)
        files.write(target, content)
        return difference

    def _reading(self, options: ReadOptions) -> ReadOptions:
        """Forgeries are named as in the run's own data, unless the user says otherwise."""
        if options.forgery_suffix is not None or self._folder is None or not self._folder.record.exists():
            return options
        return replace(options, forgery_suffix=self._folder.read_record().given.forgery_suffix or None)

    def _check_output(self, path: Path, force: bool) -> None:
        """Not even `force` lets an output take the place of the model itself."""
        own = [self._path, *(self._folder.essential_files() if self._folder else ())]
        if self._options.weights:
            own.append(Path(self._options.weights))
        if path.is_file() and path.resolve() in [file.resolve() for file in own]:
            raise InputError(f"{path}: is a part of the model, which is never replaced; choose another name")
        files.check_writable(path, force)
