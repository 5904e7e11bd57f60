"""Each command calls the API, prints the result, and may return an exit status. Heavy modules load only then."""

from __future__ import annotations

import json
import os
import shlex
from typing import Any

import caffe_siamese_tools as siamese
from caffe_siamese.errors import InputError
from caffe_siamese_tools.api.options import LoadOptions

FASHION_MNIST = "/usr/share/datasets/fashion-mnist"


def _load(run: str, options: dict[str, Any], data: str | None = None) -> siamese.Model:
    """Load the model, taking its options out of `options`."""
    own = {name: options.pop(name) for name in LoadOptions.__dataclass_fields__ if name in options}
    return siamese.load(run, data=data, **own)


def _say(message: str) -> None:
    from caffe_siamese_tools.system.messages import say

    say(message)


def _print_figures(figures: dict[str, Any], as_json: bool) -> None:
    from caffe_siamese_tools.evaluation.table import table_text

    print(json.dumps(figures, indent=2) if as_json else table_text(figures))
    if as_json and "warning" in figures:
        _say(f"warning: {figures['warning']}")


def _train(data: str, out: str, options: dict[str, Any]) -> siamese.Model | None:
    """None in all but the first of a launcher's ranks, which alone prints the result or the mistake."""
    from caffe_siamese_tools.training.parallel.launch import join_group

    is_first = join_group(options.get("workers")).rank == 0
    try:
        model = siamese.train(data, out, **options)
    except InputError:
        if is_first:
            raise
        raise SystemExit(2) from None
    return model if is_first else None


def _report_of(run: str) -> str:
    from caffe_siamese_tools.run.folder import RunFolder

    return str(RunFolder(run).report)


def demo(data: str, out: str, as_json: bool = False, **options: Any) -> None:
    if not os.path.isdir(data):
        remedy = "install Debian's dataset-fashion-mnist, or give --data a folder with its four IDX files"
        raise InputError(f"{data}: no such folder; {remedy}")
    if model := _train(data, out, options):
        figures = model.evaluate(data, workers=options.get("workers"))
        _say(f"see {_report_of(out)}. On all pairs of the {figures['images']:,} test images:")
        _print_figures(figures, as_json)


def generate(data: str, out: str, **options: Any) -> None:
    print(f"caffe train --solver {shlex.quote(str(siamese.generate(data, out, **options)))}")


def train(data: str, out: str, as_json: bool = False, **options: Any) -> None:
    model = _train(data, out, options)
    if model and (figures := model.metrics):
        kept = f"the model of step {figures['best_step']:,}" if figures["best_step"] else "the starting weights"
        _say(f"kept {kept}; see {_report_of(out)}. On the validation data:")
        _print_figures(figures, as_json)


def evaluate(run: str, data: str, as_json: bool = False, **options: Any) -> None:
    model = _load(run, options, data)
    _print_figures(model.evaluate(data, **options), as_json)


def calibrate(run: str, data: str, as_json: bool = False, **options: Any) -> None:
    from caffe_siamese_tools.evaluation.table import rates_text

    model = _load(run, options)
    result = model.calibrate(data, **options)
    line = f"threshold {result['threshold']:.6g}: {rates_text(result['far'], result['frr'])} on this data"
    print(json.dumps(result) if as_json else line)


def embed(run: str, data: str, out: str, **options: Any) -> None:
    model = _load(run, options, data)
    model.save_embeddings(data, out, **options)


def compare(run: str, a: str, b: str, as_json: bool = False, **options: Any) -> None:
    result = _load(run, options).compare(a, b)
    verdict = "same" if result.same else "different"
    line = f"distance {result.distance:.4f}, threshold {result.threshold:.4f}: {verdict}"
    print(json.dumps({**result._asdict(), "verdict": verdict}) if as_json else line)


def identify(run: str, gallery: str, images: list[str], as_json: bool = False, **options: Any) -> None:
    from caffe_siamese_tools.system.messages import printable

    results = _load(run, options).identify(gallery, images, **options)
    if as_json:
        records = [{**each._asdict(), "runners_up": [other._asdict() for other in each.runners_up]} for each in results]
        print(json.dumps(records, indent=2))
        return
    for image, identity, distance, threshold, runners_up in results:
        others = ", ".join(f"{name} {its:.4f}" for name, its in runners_up)
        answer, word = ("unknown", "nearest") if identity is None else (identity, "then")
        line = f"{image}: {answer}, distance {distance:.4f}, threshold {threshold:.4f}"
        print(printable(f"{line}; {word} {others}" if others else line))


def export(run: str, out: str, **options: Any) -> None:
    model = _load(run, options)
    _say(f"{out}: onnxruntime agrees with Caffe to {model.export(out, **options):.1g}")


def convert(net: str, out: str, **options: Any) -> int:
    from caffe_siamese_tools.system.messages import printable

    result = siamese.convert(net, out, **options)
    for kind, lines in [("changed", result.changes), ("note", result.notes), ("FAULT", result.faults)]:
        for line in lines:
            print(printable(f"{kind}: {line}"))
    print(printable(f"{out}: {len(result.changes)} changes, {len(result.faults)} faults left to mend"))
    return 1 if result.faults else 0


def doctor(caffe: str | None = None) -> int:
    from caffe_siamese_tools.cli.doctor import examine

    healthy = True
    for finding in examine(caffe):
        print("ok    " if finding.ok else "FAILED", finding.text, flush=True)
        healthy &= finding.ok
    return 0 if healthy else 1
