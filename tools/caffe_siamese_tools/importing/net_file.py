"""Reading a user's net definition, in any syntax Caffe has had and with the forks' extra fields."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Iterable, Iterator

from google.protobuf import text_format

from caffe_siamese.data.text import read_text
from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing import fork_schema
from caffe_siamese_tools.nets.parts import Layer, Net, to_text
from caffe_siamese_tools.nets.prototxt import MAX_BYTES, parse
from caffe_siamese_tools.system.pycaffe import caffe, pb

MAX_DEPTH = 16
MAX_LAYERS = 10_000
MAX_STRANGE = 2_000  # tokens outside the schema; to skip each, the parser copies its whole line
FORK_TYPES = ("Identity2Verify", "Insanity", "Normalization", "Normalize")
FILLERS = ("bilinear", "constant", "gaussian", "msra", "positive_unitball", "uniform", "xavier")
_UNDECODED = re.compile("[\udc80-\udcff]")
_UPGRADER = "upgrade_net_proto_text"


@dataclass
class _Place:
    """Where a layer, or the net itself, stands in the file, and what is unknown in it."""

    line: int
    unknown: list[str] = field(default_factory=list)


class NetFile:
    def __init__(
        self, path: str, net: Net, outside: _Place, places: list[_Place], was_old: bool, has_comments: bool
    ) -> None:
        self.path, self.was_old, self.has_comments, self._outside = path, was_old, has_comments, outside
        self.net = net  # in today's syntax, of the extended schema
        self.layers = list(net.layer)  # protobuf makes a new object for a layer unless one is still held
        self._places = {id(layer): (layer, place) for layer, place in zip(self.layers, places)}

    def where(self, layer: Layer) -> str:
        return f"{self.path}:{self._places[id(layer)][1].line}: layer {layer.name!r}"

    def refuse_unknown(self, layers: Iterable[Layer] | None = None) -> None:
        """Refuse every unknown type and field at once; if only some `layers` matter, just those in them."""
        _refuse(self.path, [self._outside, *(self._places[id(layer)][1] for layer in layers or self.layers)])


def _refuse(path: str, places: Iterable[_Place]) -> None:
    if unknown := list(dict.fromkeys(problem for place in places for problem in place.unknown)):
        raise InputError(f"{path}: stock Caffe does not know {first_few(unknown, 100, '; ')}")


def read_net(path: str) -> NetFile:
    text = read_text(path, MAX_BYTES, errors="surrogateescape")  # Caffe lets comments be in any encoding
    outside, places, has_comments = _survey(text, path)
    net = fork_schema.net_class()()
    try:
        parse(text, net, path, allow_unknown_field=True)
    except InputError:
        _refuse(path, [outside, *places])  # the likelier cause
        raise
    if not net.layer and not net.layers:
        is_solver = any(name in "".join(outside.unknown) for name in ("'base_lr'", "'max_iter'", "'net'"))
        raise InputError(f"{path}: found {'a solver' if is_solver else 'no layers'}, wanted a net definition")
    if net.layer and net.layers:
        raise InputError(f"{path}: found both 'layer' and the old 'layers', which Caffe refuses; wanted one")
    if len(net.input_dim) not in (0, 4 * len(net.input)) or len(net.input_shape) not in (0, len(net.input)):
        raise InputError(f"{path}: wanted four input_dim, or one input_shape, for each input")
    was_old = bool(net.layers)
    if was_old:
        net = _upgrade(net, path)
        places = [_Place(1) for _ in range(len(net.layer) - len(places))] + places  # `input` became a layer
    return NetFile(path, net, outside, places, was_old, has_comments)


def _tokens(text: str, path: str) -> Iterator[tuple[int, str, str]]:
    """Each token with its line and the next token."""
    number = 0

    def lines() -> Iterator[str]:
        nonlocal number
        for line in text.split("\n"):
            number += 1
            yield line

    tokens = text_format.Tokenizer(lines())
    while not tokens.AtEnd():
        line, token = number, tokens.token
        if _UNDECODED.search(token):
            raise InputError(f"{path}:{line}: found another encoding or a binary file, wanted UTF-8 outside comments")
        tokens.NextToken()
        yield line, token, tokens.token


def _survey(text: str, path: str) -> tuple[_Place, list[_Place], bool]:
    """Go through the tokens for what the parser does not tell: lines, nesting, all unknown names, any comment."""
    types = {*caffe.layer_type_list(), "Python", *FORK_TYPES}
    outside, quoted_hashes, strange = _Place(1), 0, 0
    places: list[_Place] = []
    message, name = fork_schema.net_class().DESCRIPTOR, ""
    outer: list[tuple[Any, str]] = []
    for line, token, following in _tokens(text, path):
        quoted_hashes += token.count("#")
        place = places[-1] if outer and outer[0][1] in ("layer", "layers") else outside
        declared = message.fields_by_name.get(name) if message else None
        strange += declared is None and token != "}" and not (message and token in message.fields_by_name)
        if strange > MAX_STRANGE:
            _refuse(path, [outside, *places])
            raise InputError(f"{path}:{line}: found other text, wanted a net definition")
        if token in ("{", "<"):
            if not outer and name in ("layer", "layers"):
                places.append(_Place(line))
            outer.append((message, name))
            message, name = declared and declared.message_type, ""
            if len(outer) > MAX_DEPTH:
                raise InputError(f"{path}:{line}: found braces nested over {MAX_DEPTH} deep, wanted a net definition")
            if len(places) > MAX_LAYERS:
                raise InputError(f"{path}:{line}: found over {MAX_LAYERS:,} layers, wanted fewer")
        elif token in ("}", ">") and outer:
            message, name = outer.pop()
        elif token.isidentifier() and following in (":", "{", "<"):
            name = token
            if message and name not in message.fields_by_name:
                place.unknown.append(f"the field {name[:60]!r} (line {line})")
        elif name == "type" and declared and token not in ":,;":
            kind = token.strip("\"'")
            if len(outer) == 1 and kind not in (declared.enum_type.values_by_name if declared.enum_type else types):
                place.unknown.append(f"the layer type {kind[:60]!r} (line {line})")
            elif message.name == "FillerParameter" and kind not in FILLERS:
                place.unknown.append(f"the filler type {kind[:60]!r} (line {line})")
    if outer:
        raise InputError(f"{path}:{line}: the file ends inside '{outer[0][1]} {{'; it is cut short, or lacks a brace")
    return outside, places, text.count("#") > quoted_hashes


def _upgrade(old: Net, path: str) -> Net:
    """Have Caffe's own tool upgrade a V0 or V1 net, and put back the forks' fields, which it cannot parse."""
    tool = shutil.which(_UPGRADER) or shutil.which(_UPGRADER, path=sysconfig.get_path("scripts"))
    if not tool:
        raise InputError(f"{path}: has Caffe's old 'layers' syntax; put Caffe's tool {_UPGRADER} on PATH to read it")
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "old"), Path(folder, "new")
        before.write_text(to_text(fork_schema.as_stock(old, pb.NetParameter)), encoding="utf-8")
        environment = {**os.environ, "GLOG_log_dir": folder}
        done = subprocess.run([tool, before, after], capture_output=True, errors="replace", env=environment)
        if done.returncode:
            causes = [line.partition("] ")[2] for line in done.stderr.splitlines() if line[:1] in "EF"]
            raise InputError(f"{path}: Caffe cannot upgrade it: {first_few(causes, 1)}")
        new = parse(after.read_text(encoding="utf-8"), fork_schema.net_class()(), path)
    for source, target in zip(reversed(old.layers), reversed(new.layer)):
        for route, holder, name in fork_schema.fork_fields(source):
            setattr(reduce(getattr, route, target), name, getattr(holder, name))
    return new
