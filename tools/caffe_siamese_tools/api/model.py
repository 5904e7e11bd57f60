"""A trained model, with all that can be done with it. Each method loads only what it needs, to keep `compare` quick."""

from __future__ import annotations

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterable, NamedTuple, Union

import numpy as np

from caffe_siamese.data.dataset import LabelledSet, has_both_kinds
from caffe_siamese.data.fingerprints import no_fingerprints
from caffe_siamese.data.formats import open_dataset
from caffe_siamese.data.options import ReadOptions
from caffe_siamese.errors import InputError
from caffe_siamese.options import OUTPUT, PATH, from_mapping, part_of
from caffe_siamese.system import count_cores
from caffe_siamese_tools.api.options import (
    CalibrateOptions,
    EmbedOptions,
    EnrollOptions,
    EvaluateOptions,
    IdentifyOptions,
    LoadOptions,
    OutputOptions,
    WorkerOptions,
)
from caffe_siamese_tools.model.embedder import Embedder
from caffe_siamese_tools.model.embeddings_file import embeddings_of
from caffe_siamese_tools.model.given_images import GivenImage, given_images
from caffe_siamese_tools.model.stored import load_run
from caffe_siamese_tools.run.card import ModelCard, Threshold
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.system import files
from caffe_siamese_tools.system.messages import say

if TYPE_CHECKING:
    from caffe_siamese_tools.evaluation.curve import Curve
    from caffe_siamese_tools.evaluation.gallery import Candidate, Gallery
    from caffe_siamese_tools.evaluation.protocol import Scored

RUNNERS_UP = 3
File = Union[str, "os.PathLike[str]"]


class Comparison(NamedTuple):
    distance: float
    threshold: float
    same: bool


class Identification(NamedTuple):
    image: str
    identity: str | None  # None for a stranger
    distance: float  # to the nearest identity
    threshold: float
    runners_up: list[Candidate]  # the nearest identities that were not named


def _threshold_of(card: ModelCard) -> Threshold:
    if card.threshold is None:
        raise InputError("the model has no threshold; choose one with 'caffe-siamese calibrate'")
    return card.threshold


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
        threshold = _threshold_of(embedder.card).distance
        first, second = embedder.embed_all(given_images([a, b])).astype(float)
        distance = float(np.linalg.norm(first - second))
        return Comparison(distance, threshold, distance <= threshold)

    def save_embeddings(self, data: File, out: File, **options: Any) -> None:
        """Write the arrays `embeddings`, `labels` and `paths` of all of `data`.

        model.save_embeddings("faces", out="rows.npz")
        """
        checked, target = from_mapping(EmbedOptions, options), Path(OUTPUT.read("out", out))
        self._check_output(target, checked.force)
        images = open_dataset(PATH.read("data", data), checked, "embed")
        embeddings = embeddings_of(images, self._embedder, checked.workers or count_cores())
        embeddings.write(target, self._embedder)
        say(f"{target}: {embeddings.rows.shape[1]} values per image, for {images.describe()} in {images.source}")

    def enroll(self, gallery: File, **options: Any) -> Gallery:
        """Load labelled data, or a file of `save_embeddings`, once for many calls of `identify`."""
        from caffe_siamese_tools.evaluation.enrolment import open_gallery
        from caffe_siamese_tools.evaluation.gallery import Gallery

        checked, embedder = from_mapping(EnrollOptions, options), self._embedder
        source = PATH.read("gallery", gallery)
        enrolled = open_gallery(source, self._reading(checked), embedder, checked.workers or count_cores())
        return Gallery(enrolled.rows, enrolled.labels, embedder.card.normalize, embedder.digest)

    def identify(self, gallery: Gallery | File, images: Iterable[GivenImage], **options: Any) -> list[Identification]:
        """Who each image shows, or None for a stranger: `model.identify("staff", ["door.jpg"])[0].identity`."""
        from caffe_siamese_tools.evaluation.gallery import Gallery

        checked, embedder, probes = from_mapping(IdentifyOptions, options), self._embedder, given_images(images)
        stored = _threshold_of(embedder.card)
        rows = embedder.embed_all(probes, checked.workers or 1)
        if not isinstance(gallery, Gallery):
            gallery = self.enroll(gallery, **asdict(part_of(EnrollOptions, checked)))
        if gallery.model != embedder.digest:
            raise InputError("the gallery was enrolled by another model; enroll it with this one")
        threshold, results = gallery.threshold(stored, checked.far), []
        for image, row in enumerate(rows):
            nearest = gallery.nearest(row, 1 + RUNNERS_UP)
            identity, distance = nearest[0]
            if distance <= threshold:
                results.append(Identification(probes.name(image), identity, distance, threshold, nearest[1:]))
            else:
                results.append(Identification(probes.name(image), None, distance, threshold, nearest[:RUNNERS_UP]))
        return results

    def evaluate(self, data: File, **options: Any) -> dict[str, Any]:
        """Verification and retrieval figures, as fractions: `model.evaluate("others", report="others.html")["eer"]`."""
        from caffe_siamese_tools.evaluation import protocol, scores
        from caffe_siamese_tools.run.seen import SeenImages, read_seen

        checked, embedder = from_mapping(EvaluateOptions, options), self._embedder
        reading, workers = self._reading(checked), checked.workers or count_cores()
        if checked.report:
            self._check_output(Path(checked.report), checked.force)
        opened = protocol.open_scored(PATH.read("data", data), checked.pairs, reading, bool(checked.gallery))
        seen = read_seen(self._folder) if self._folder else SeenImages()
        embedded = protocol.embed_scored(opened, embedder, self._folder, seen, workers)
        scored = protocol.for_evaluation(embedded, seen)

        figures: dict[str, Any] = {"images": len(scored.dataset)}
        curve, threshold = None, embedder.card.threshold.distance if embedder.card.threshold else None
        if has_both_kinds(scored.dataset):  # probes may have one image for each identity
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
        if checked.gallery and isinstance(scored.dataset, LabelledSet):
            from caffe_siamese_tools.evaluation.enrolment import open_gallery
            from caffe_siamese_tools.evaluation.search import search_figures

            enrolled = open_gallery(checked.gallery, reading, embedder, workers)
            found = search_figures(scored.dataset, scored.rows, enrolled, embedder.card, reading)
            figures.update(found, intervals={**figures.get("intervals", {}), **found["intervals"]})
        figures["seen_images"] = int(scored.seen.sum())
        figures["left_out_images"] = int(embedded.seen.sum()) - figures["seen_images"]
        if embedder.card.preprocessing.align:
            figures["nothing_found_in"] = embedded.without_subject
        if checked.report:
            self._write_report(Path(checked.report), scored, curve, figures)
        return figures

    def _write_report(self, path: Path, scored: Scored, curve: Curve | None, figures: dict[str, Any]) -> None:
        from caffe_siamese_tools.evaluation.report.page import render

        training = {name: value for name, value in (self.metrics or {}).items() if name in ("history", "best_step")}
        dataset, settings = scored.dataset, self.card.embedding_settings()
        if self._folder and self._folder.record.exists():
            settings = self._folder.read_record().chosen_settings()
        settings = {"model": self._path, "data": f"{dataset.describe()} in {dataset.source}", **settings}
        title = f"{self._path.name} on {dataset.source}"
        files.write(path, render(title, dataset, scored.rows, curve, {**figures, **training}, self.card, settings))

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
            threshold = scores.choose_threshold(scored.dataset, scored.rows, curve, checked.far)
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
        return replace(options, forgery_suffix=self._folder.read_record().given.forgery_suffix)

    def _check_output(self, path: Path, force: bool) -> None:
        """Not even `force` lets an output take the place of the model itself."""
        own = [self._path, *(self._folder.essential_files() if self._folder else ())]
        if self._options.weights:
            own.append(Path(self._options.weights))
        if path.is_file() and path.resolve() in [file.resolve() for file in own]:
            raise InputError(f"{path}: is a part of the model, which is never replaced; choose another name")
        files.check_writable(path, force)
