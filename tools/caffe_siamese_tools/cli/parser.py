"""The `caffe-siamese` command line: its options. Each command's work loads only when it runs."""

from __future__ import annotations

import argparse
import dataclasses
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, Sequence

from caffe_siamese.errors import InputError
from caffe_siamese.options import FLAG, Kind, integer
from caffe_siamese_tools.run.settings import ImageSettings, Settings, flag_of

DATA_HELP = "a folder of images per identity, a list, an LMDB or IDX files"
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def _typed(kind: Kind) -> Any:
    def convert(text: str) -> Any:
        try:
            return kind.read("it", text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _add_settings(parser: Any, cls: type, *only: str) -> None:
    """An option for each field of `cls`, or for `only` some."""
    for field in dataclasses.fields(cls):
        kind, help = field.metadata["kind"], field.metadata["help"]
        if not help or (only and field.name not in only):
            continue
        if kind is FLAG:
            action = "store_false" if field.default else "store_true"
            parser.add_argument(flag_of(field), dest=field.name, action=action, help=help)
        else:
            help += "" if field.default is None else f" (default: {field.default})"
            metavar = field.name.rpartition("_")[2].upper()
            parser.add_argument(flag_of(field), type=_typed(kind), default=field.default, metavar=metavar, help=help)


def _add_gpu(parser: Any) -> None:
    parser.add_argument("--gpu", type=_typed(integer(0)), metavar="ID", help="compute on this GPU")


def _add_output(parser: Any, metavar: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help="the file to write")
    parser.add_argument("--force", action="store_true", help="replace it if it exists")


def _add_model(parser: Any, *, data: bool = False) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or an outside net's prototxt")
    if data:
        parser.add_argument("data", metavar="DATA", help=DATA_HELP)
        _add_settings(parser, Settings, "root")
        parser.add_argument("--workers", type=_typed(integer(1, 1024)), metavar="N", help="default: one per core")
    _add_gpu(parser)
    parser.add_argument("--weights", metavar="FILE", help="a caffemodel: a snapshot of the run, or an outside net's")
    outside = parser.add_argument_group("for an outside net")
    _add_settings(outside, ImageSettings)
    _add_settings(outside, Settings, "feature")
    outside.add_argument("--normalize", action="store_true", help="compare embeddings at unit length")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="caffe-siamese", description='Train and ship "same or different?" models on stock Caffe.')
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str) -> Any:
        return commands.add_parser(name, help=help, description=help[0].upper() + help[1:] + ".", allow_abbrev=False)

    demo = command("demo", "train and evaluate on Fashion-MNIST")
    demo.add_argument("--out", type=Path, default=Path("runs/demo"), metavar="RUN", help="default: %(default)s")
    demo.add_argument("--data", default=FASHION_MNIST, metavar="FOLDER", help="its IDX files (default: %(default)s)")
    _add_settings(demo, Settings, "iterations", "seed")
    _add_gpu(demo)

    generate = command("generate", "write the nets and the solver of a run")
    train = command("train", "generate, train and evaluate; run it again to resume")
    for each in (generate, train):
        each.add_argument("data", metavar="DATA", help=DATA_HELP)
        each.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run's folder")
        _add_gpu(each)
        _add_settings(each.add_argument_group("settings", "Those without a default follow from the data."), Settings)
    train.add_argument("--workers", type=_typed(integer(1, 1024)), metavar="N", help="processes to train in")

    evaluate = command("evaluate", "verification and retrieval figures")
    calibrate = command("calibrate", "choose a run's threshold anew, on data it was not trained on")
    calibrate.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    calibrate.add_argument("data", metavar="DATA", help=DATA_HELP)
    _add_settings(calibrate, Settings, "root", "far")
    _add_gpu(calibrate)
    _add_model(evaluate, data=True)
    for each in (evaluate, calibrate):
        each.add_argument("--pairs", metavar="FILE", help="'a b 0|1' lines or LFW's pairs.txt, of images under DATA")
    evaluate.add_argument(
        "--ways", type=_typed(integer(2, 1000)), default=20, metavar="N", help="of a one-shot trial (default: 20)"
    )
    evaluate.add_argument("--within-folders", action="store_true", help="a trial's identities share a parent folder")
    evaluate.add_argument("--report", type=Path, metavar="FILE.html", help="write a report too")
    evaluate.add_argument("--force", action="store_true", help="replace the report if it exists")

    embed = command("embed", "write the embeddings of labelled or unlabelled images")
    _add_model(embed, data=True)
    _add_output(embed, "FILE.npz")

    compare = command("compare", "say whether two images show the same identity")
    compare.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    compare.add_argument("a", metavar="A", help="an image")
    compare.add_argument("b", metavar="B", help="another")
    _add_gpu(compare)
    for each in (evaluate, compare):
        each.add_argument("--json", action="store_true", help="print JSON")

    export = command("export", "write an ONNX model that needs neither this plugin nor Caffe")
    _add_model(export)
    _add_output(export, "FILE.onnx")

    convert = command("convert", "rewrite a DeepID2 fork's net for stock Caffe")
    convert.add_argument("net", metavar="IN.prototxt", help="the net; it is never changed")
    convert.add_argument("--loss", choices=("ours", "native"), help="also make every ContrastiveLoss this kind")
    _add_output(convert, "OUT.prototxt")

    doctor = command("doctor", "say whether this Caffe, pycaffe and plugin work together")
    doctor.add_argument("--caffe", metavar="BINARY", help="default: the one on PATH")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        options = build_parser().parse_args(arguments, argparse.Namespace(arguments=arguments))
        return import_module(f"caffe_siamese_tools.cli.commands.{options.command}").run(options) or 0
    except (InputError, OSError) as error:
        from caffe_siamese_tools.system.messages import error_line

        print(error_line(error), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
