"""Parsing prototxt, with a one-line error where Caffe would abort."""

from __future__ import annotations

from typing import Any

from google.protobuf import text_format

from caffe_siamese.errors import InputError
from caffe_siamese_tools.nets.parts import Net, to_text
from caffe_siamese_tools.system.pycaffe import caffe, pb, run_apart

MAX_BYTES = 2**21


def parse(text: str, message: Any, path: object, **options: Any) -> Any:
    """`text_format`'s parse, with our kind of error. Like Caffe's, it refuses a field given twice."""
    try:
        return text_format.Parse(text, message, **options)
    except text_format.ParseError as error:
        cause = str(error).partition(" : ")[2][-160:] or str(error)[:160]
        raise InputError(f"{path}:{error.GetLine() or 1}: cannot be parsed: {cause}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be parsed: {str(error)[:160]}") from None


def parse_run_net(text: str, name: object) -> Net:
    """One of a run's own nets, which the user may have edited. Caffe would abort on an unknown layer type."""
    net, types = parse(text, pb.NetParameter(), name), set(caffe.layer_type_list())
    for layer in net.layer:
        if layer.type not in types:
            raise InputError(f"{name}: layer {layer.name!r} has type {layer.type!r}, which this Caffe does not know")
    return net


def check_runs(definition: Net, name: object) -> None:
    """Build a net in a process of its own, so that Caffe's abort at a mistake becomes an error."""
    code = "from caffe_siamese_tools.system.pycaffe import *; load_net_text(sys.stdin.read(), caffe.TEST).forward()"
    if cause := run_apart(code, text=to_text(definition)):
        raise InputError(f"{name}: Caffe cannot run it: {cause}")
