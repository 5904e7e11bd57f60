"""The commands and their options. Those come from the dataclasses that check the API's keywords."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any, Callable, Container, NoReturn, Sequence

from caffe_siamese.errors import InputError
from caffe_siamese.options import FLAG, Kind
from caffe_siamese_tools.api import options as api
from caffe_siamese_tools.cli import commands
from caffe_siamese_tools.run.options import TrainOptions, flag_of

Command = Callable[..., "int | None"]
DATA_HELP = "a folder of images per identity, a list, an LMDB, a LevelDB or IDX files"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def _typed(kind: Kind) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return kind.read("it", text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _add_options(parser: Any, cls: type, only: Container[str] | None = None) -> None:
    """An option for each field of `cls` that has a help text, or for `only` some."""
    for field in dataclasses.fields(cls):
        kind, help = field.metadata["kind"], field.metadata["help"]
        if not help or (only is not None and field.name not in only):
            continue
        if kind is FLAG:
            action = "store_false" if field.default else "store_true"
            parser.add_argument(flag_of(field), dest=field.name, action=action, help=help)
            if field.default is None:  # the data decides, so the user may want either
                opposite = flag_of(field).replace("--", "--no-")
                parser.add_argument(opposite, dest=field.name, action="store_false", help="do not")
            continue
        if field.default not in (None, ()):
            help += f" (default: {field.default})"
        metavar = field.metadata["metavar"] or field.name.rpartition("_")[2].upper()
        action = "extend" if kind.repeatable else "store"
        parser.add_argument(flag_of(field), action=action, type=_typed(kind), metavar=metavar, help=help)


def _add_json(parser: Any) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", help="print JSON")


def _add_run(parser: Any) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    _add_options(parser, api.LoadOptions, only=("gpu", "bit_depth", "face_detector"))


def _add_any_model(parser: Any) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or an outside net's prototxt")
    _add_options(parser, api.LoadOptions, only=api.FOR_ANY_MODEL)
    for_outside = set(api.LoadOptions.__dataclass_fields__).difference(api.FOR_ANY_MODEL)
    _add_options(parser.add_argument_group("for an outside net"), api.LoadOptions, only=for_outside)


def _add_output(parser: Any, metavar: str) -> None:
    parser.add_argument("--out", required=True, metavar=metavar, help="the file to write")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="caffe-siamese", description='Train and ship "same or different?" models on stock Caffe.')
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="name")

    def add(command: Command, help: str) -> Any:
        description = help[0].upper() + help[1:] + "."
        # An option that is not given is not passed on, so the API's default holds.
        subparser = subparsers.add_parser(
            command.__name__, help=help, description=description, allow_abbrev=False, argument_default=argparse.SUPPRESS
        )
        subparser.set_defaults(command=command, subparser=subparser)
        return subparser

    demo = add(commands.demo, "train and evaluate on Fashion-MNIST")
    demo.add_argument("--out", default="runs/demo", metavar="RUN", help="default: %(default)s")
    demo.add_argument(
        "--data", default=commands.FASHION_MNIST, metavar="FOLDER", help="its IDX files (default: %(default)s)"
    )
    _add_options(demo, api.TrainingOptions, only=("iterations", "seed", "gpu", "workers"))

    generate = add(commands.generate, "write the nets and the solver of a run")
    train = add(commands.train, "generate, train and evaluate; run it again to resume")
    for each in (generate, train):
        each.add_argument("data", metavar="DATA", help=DATA_HELP)
        each.add_argument("--out", required=True, metavar="RUN", help="the run's folder")
        _add_options(each, api.DeviceOptions)
        _add_options(each.add_argument_group("settings", "Those without a default follow from the data."), TrainOptions)
    _add_options(train, api.WorkerOptions)

    evaluate = add(commands.evaluate, "verification and retrieval figures")
    calibrate = add(commands.calibrate, "choose a run's threshold anew, on data it was not trained on")
    embed = add(commands.embed, "write the embeddings of labelled or unlabelled images")
    _add_any_model(evaluate)
    _add_run(calibrate)
    _add_any_model(embed)
    _add_output(embed, "FILE.npz")
    for each, options in (evaluate, api.EvaluateOptions), (calibrate, api.CalibrateOptions), (embed, api.EmbedOptions):
        each.add_argument("data", metavar="DATA", help=DATA_HELP)
        _add_options(each, options)

    compare = add(commands.compare, "say whether two images show the same identity")
    _add_run(compare)
    compare.add_argument("a", metavar="A", help="an image")
    compare.add_argument("b", metavar="B", help="another")

    identify = add(commands.identify, "say who each image shows, of those in a gallery")
    _add_run(identify)
    identify.add_argument("gallery", metavar="GALLERY", help="labelled data, or the file that 'embed' wrote")
    identify.add_argument("images", metavar="IMAGE", nargs="+")
    _add_options(identify, api.IdentifyOptions)
    for each in (demo, train, evaluate, calibrate, compare, identify):
        _add_json(each)

    export = add(commands.export, "write an ONNX model that needs neither this plugin nor Caffe")
    _add_any_model(export)
    _add_output(export, "FILE.onnx")
    _add_options(export, api.OutputOptions)

    convert = add(commands.convert, "rewrite a DeepID2 fork's net for stock Caffe")
    convert.add_argument("net", metavar="IN.prototxt", help="the net; it is never changed")
    _add_output(convert, "OUT.prototxt")
    _add_options(convert, api.ConvertOptions)

    doctor = add(commands.doctor, "say whether this Caffe, pycaffe and plugin work together")
    doctor.add_argument("--caffe", metavar="BINARY", help="default: the one on PATH")
    return parser


def parse(arguments: Sequence[str]) -> tuple[Command, dict[str, Any]]:
    """The function of the command, and its keywords."""
    parsed, unknown = _build_parser().parse_known_args(arguments)
    options = vars(parsed)
    del options["name"]
    command, subparser = options.pop("command"), options.pop("subparser")
    if unknown:  # argparse would point to the general help, which lists no options
        subparser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return command, options
