"""The keywords of the API, beside those of `run.options`. The command line is made from these declarations."""

from __future__ import annotations

from dataclasses import dataclass

from caffe_siamese.data.options import ReadOptions
from caffe_siamese.options import FLAG, PATH, TEXT, choice, integer, option
from caffe_siamese_tools.run.options import FAR, ImageOptions, TrainOptions


@dataclass(frozen=True)
class DeviceOptions:
    gpu: int | None = option(integer(0), None, "compute on this GPU", metavar="ID")


@dataclass(frozen=True)
class WorkerOptions:
    workers: int | None = option(
        integer(1, 1024), None, "processes to work in (default: up to one per core)", metavar="N"
    )


@dataclass(frozen=True)
class OutputOptions:
    force: bool = option(FLAG, False, "replace the file if it exists")


@dataclass(frozen=True)
class GenerateOptions(TrainOptions, DeviceOptions):
    pass


@dataclass(frozen=True)
class TrainingOptions(GenerateOptions, WorkerOptions):
    pass


@dataclass(frozen=True)
class LoadOptions(ImageOptions, DeviceOptions):
    weights: str | None = option(PATH, None, "a caffemodel: a snapshot of the run, or an outside net's", metavar="FILE")
    feature: str | None = option(TEXT, None, "the blob to embed with (default: before its classifier)", metavar="BLOB")
    normalize: bool = option(FLAG, False, "compare embeddings at unit length")
    data: str | None = option(PATH, None)  # a database whose images have the size that an outside net does not state


FOR_ANY_MODEL = ("gpu", "weights", "bit_depth", "face_detector", "data")  # the other LoadOptions are for an outside net


@dataclass(frozen=True)
class EmbedOptions(OutputOptions, WorkerOptions, ReadOptions):
    pass


@dataclass(frozen=True)
class ScoreOptions(WorkerOptions, ReadOptions):
    pairs: str | None = option(
        PATH, None, "'a b 0|1' lines or a benchmark's pairs, of images under DATA", metavar="FILE"
    )


@dataclass(frozen=True)
class EvaluateOptions(OutputOptions, ScoreOptions):
    ways: int = option(integer(2, 1000), 20, "of a one-shot trial", metavar="N")
    within_folders: bool = option(FLAG, False, "a trial's identities share a parent folder")
    gallery: str | None = option(
        PATH, None, "search this for each image: data, or a file of 'embed'", metavar="GALLERY"
    )
    report: str | None = option(PATH, None, "write a report too", metavar="FILE.html")


@dataclass(frozen=True)
class EnrollOptions(WorkerOptions, ReadOptions):
    pass


@dataclass(frozen=True)
class IdentifyOptions(EnrollOptions):
    far: float | None = option(FAR, None, "the share of strangers that may be named (default: as 'compare' accepts)")


@dataclass(frozen=True)
class CalibrateOptions(ScoreOptions):
    far: float | None = option(FAR, None, "set the threshold at this false-accept rate, not at equal error")


@dataclass(frozen=True)
class ConvertOptions(OutputOptions):
    fast_cpu: bool = option(FLAG, False, "also swap Caffe's slow CPU layers for our Python ones")
    loss: str | None = option(
        choice("ours", "native"), None, "also make every ContrastiveLoss this kind: ours or native"
    )
