"""The API's functions. Their keywords are the command line's options, with _ for -."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from caffe_siamese.data.faces import use_detector
from caffe_siamese.errors import InputError
from caffe_siamese.options import OUTPUT, PATH, from_mapping, part_of
from caffe_siamese_tools.api.model import File, Model
from caffe_siamese_tools.api.options import FOR_ANY_MODEL, ConvertOptions, GenerateOptions, LoadOptions, TrainingOptions
from caffe_siamese_tools.model.stored import load_run
from caffe_siamese_tools.nets.backbones import is_onnx
from caffe_siamese_tools.run.folder import RunFolder
from caffe_siamese_tools.run.options import TrainOptions
from caffe_siamese_tools.system import files

if TYPE_CHECKING:
    from caffe_siamese_tools.importing.conversion import Conversion


def generate(data: File, out: File, **options: Any) -> Path:
    """Write the nets and the solver of a run into the folder `out`, and return the solver's path.

    solver = generate("faces", out="plain", layout="towers", native=True)
    """
    from caffe_siamese_tools.training import session

    checked, folder = from_mapping(GenerateOptions, {**options, "data": data}), RunFolder(OUTPUT.read("out", out))
    session.generate(part_of(TrainOptions, checked).absolute(), folder, checked.gpu)
    return folder.solver


def train(data: File, out: File, **options: Any) -> Model:
    """Generate a run in the folder `out`, or take up the one that is there, and train it to its end.

        model = train("faces", out="run", iterations=500)
        model.metrics["eer"]  # on the validation data

    On Ctrl-C it takes a snapshot and raises `KeyboardInterrupt`; the same call resumes.
    """
    from caffe_siamese_tools.training import session

    checked, folder = from_mapping(TrainingOptions, {**options, "data": data}), RunFolder(OUTPUT.read("out", out))
    gpu = session.train(part_of(TrainOptions, checked).absolute(), folder, checked.gpu, checked.workers)
    return load(folder.path, gpu)


def load(run: File, gpu: int | None = None, **options: Any) -> Model:
    """The trained model in the folder `run`; or an outside net, given as its prototxt and its `weights`.

    model = load("run")
    theirs = load("deploy.prototxt", weights="face.caffemodel", mean=127.5, scale=1 / 128, normalize=True)
    """
    path, checked = PATH.read("run", run), from_mapping(LoadOptions, {**options, "gpu": gpu})
    if not os.path.exists(path):
        raise InputError(f"{path}: no such run folder or prototxt")
    if checked.face_detector:
        use_detector(checked.face_detector)
    if not os.path.isdir(path):
        return _load_outside(path, checked)
    for name, default in asdict(LoadOptions()).items():
        if name not in FOR_ANY_MODEL and getattr(checked, name) != default:
            raise InputError(f"{path}: a run has its own preprocessing and feature; {name} is for a prototxt")
    folder = RunFolder(path)
    return Model(load_run(folder, checked.gpu, checked.weights, checked.bit_depth), Path(path), folder, checked)


def _load_outside(prototxt: str, options: LoadOptions) -> Model:
    from caffe_siamese_tools.model.outside import load_outside
    from caffe_siamese_tools.run.hints import InputHints

    if is_onnx(prototxt):
        raise InputError(f"{prototxt}: first make a run of it: train DATA --out RUN --iterations 0 --backbone FILE")
    if not options.weights:
        raise InputError(f"{prototxt}: an outside net needs its --weights")
    hints = InputHints.from_user(options)
    embedder = load_outside(
        prototxt, options.weights, hints, options.feature, options.normalize, options.gpu, options.data
    )
    return Model(embedder, Path(prototxt), RunFolder.holding(options.weights), options)


def convert(net: File, out: File, **options: Any) -> Conversion:
    """Rewrite a fork's prototxt `net` for stock Caffe, as the file `out`.

    faults = convert("train.prototxt", out="train_stock.prototxt").faults
    """
    from caffe_siamese_tools.importing import conversion

    source, target, checked = (
        PATH.read("net", net),
        Path(OUTPUT.read("out", out)),
        from_mapping(ConvertOptions, options),
    )
    if target.exists() and os.path.exists(source) and os.path.samefile(source, target):
        raise InputError(f"{target}: is the input, which is never changed; choose another --out")
    files.check_writable(target, checked.force)
    result = conversion.convert(source, checked.loss, checked.fast_cpu)
    files.write(target, result.text)
    return result
