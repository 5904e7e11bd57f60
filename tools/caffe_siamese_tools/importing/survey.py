"""A pass over a prototxt's tokens for what protobuf's parser does not tell: lines, and all that Caffe does not know."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator, NamedTuple

from google.protobuf import text_format

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing import fork_layers, fork_schema
from caffe_siamese_tools.system.pycaffe import caffe

MAX_DEPTH = 16
MAX_LAYERS = 10_000
MAX_STRANGE = 2_000  # tokens outside the schema; to skip each, the parser copies its whole line
FILLERS = ("bilinear", "constant", "gaussian", "msra", "positive_unitball", "uniform", "xavier")
# Stock layers that a build of Caffe may lack. Reading a net does not run them.
_OPTIONAL_TYPES = ("Python", "ImageData", "WindowData", "HDF5Data", "HDF5Output")
_LAYER_FIELDS = ("layer", "layers")
_PUNCTUATION = (":", ",", ";", "[", "]")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Unknown(NamedTuple):
    kind: str  # "layer type", "filler type" or "field"
    name: str
    line: int


class Setting(NamedTuple):
    """A value of a field that stock Caffe does not know."""

    blocks: tuple[str, ...]  # that it stands in, within its layer
    name: str
    value: str  # as written, without quotes


@dataclass
class Place:
    """Where a layer, or the net itself, stands in the file, and what is unknown in it."""

    line: int
    unknown: list[Unknown] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)


class _Block(NamedTuple):
    """An open pair of braces."""

    name: str
    schema: Any  # the descriptor of its message; None if Caffe does not know it


def refuse_unknown(path: str, places: Iterable[Place], advice: str = "") -> None:
    """Name each unknown type and field once, with its lines."""
    lines: dict[str, dict[int, None]] = {}
    for place in places:
        for kind, name, line in place.unknown:
            lines.setdefault(f"the {kind} {name[:60]!r}", {})[line] = None
    if not lines:
        return
    listed = []
    for what, numbers in lines.items():
        word = "line" if len(numbers) == 1 else "lines"
        listed.append(f"{what} ({word} {first_few(list(numbers), 20)})")
    message = f"{path}: stock Caffe does not know {first_few(listed, 100, '; ')}"
    raise InputError(f"{message}; {advice}" if advice else message)


class Survey:
    def __init__(self, text: str, path: str) -> None:
        self.outside = Place(1)  # of all layers
        self.layers: list[Place] = []
        self._path = path
        self._layer_types = {*caffe.layer_type_list(), *_OPTIONAL_TYPES, *fork_layers.BY_TYPE}
        self._blocks = [_Block("", fork_schema.net_class().DESCRIPTOR)]
        self._field = ""  # the name that was read last
        self._strange = 0

        hashes_in_strings = 0
        for line, token, following in _tokens(text, path):
            hashes_in_strings += token.count("#")
            self._read(line, token, following)
        if len(self._blocks) > 1:
            opened = self._blocks[1].name
            raise InputError(f"{path}:{line}: the file ends inside '{opened} {{'; it is cut short, or lacks a brace")
        self.has_comments = text.count("#") > hashes_in_strings

    @property
    def places(self) -> list[Place]:
        return [self.outside, *self.layers]

    def _read(self, line: int, token: str, following: str) -> None:
        schema = self._blocks[-1].schema
        known_fields = schema.fields_by_name if schema else {}
        declared = known_fields.get(self._field)
        if declared is None and token != "}" and token not in known_fields:
            self._count_strange(line)

        if token in ("{", "<"):
            self._open(line, declared.message_type if declared else None)
        elif token in ("}", ">"):
            if len(self._blocks) > 1:
                self._field = self._blocks.pop().name
        elif token.isidentifier() and following in (":", "{", "<"):
            self._field = token
            if schema and token not in known_fields:
                self._place().unknown.append(Unknown("field", token, line))
        elif token not in _PUNCTUATION:
            self._read_value(line, token.strip("\"'"), declared)

    def _place(self) -> Place:
        if len(self._blocks) > 1 and self._blocks[1].name in _LAYER_FIELDS:
            return self.layers[-1]
        return self.outside

    def _count_strange(self, line: int) -> None:
        self._strange += 1
        if self._strange > MAX_STRANGE:
            refuse_unknown(self._path, self.places)
            raise InputError(f"{self._path}:{line}: found other text, wanted a net definition")

    def _open(self, line: int, schema: Any) -> None:
        if len(self._blocks) == 1 and self._field in _LAYER_FIELDS:
            self.layers.append(Place(line))
        if len(self._blocks) > MAX_DEPTH:
            raise InputError(f"{self._path}:{line}: found braces nested over {MAX_DEPTH} deep, wanted a net definition")
        if len(self.layers) > MAX_LAYERS:
            raise InputError(f"{self._path}:{line}: found over {MAX_LAYERS:,} layers, wanted fewer")
        self._blocks.append(_Block(self._field, schema))
        self._field = ""

    def _read_value(self, line: int, value: str, declared: Any) -> None:
        place = self._place()
        if declared is None:
            blocks = tuple(block.name for block in self._blocks[2:])
            place.settings.append(Setting(blocks, self._field, value))
        elif self._field == "type" and len(self._blocks) == 2:
            # The old syntax has an enum of types.
            types = declared.enum_type.values_by_name if declared.enum_type else self._layer_types
            if value not in types:
                place.unknown.append(Unknown("layer type", value, line))
        elif self._field == "type" and self._blocks[-1].schema.name == "FillerParameter" and value not in FILLERS:
            place.unknown.append(Unknown("filler type", value, line))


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
