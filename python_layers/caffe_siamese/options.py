"""Options, declared once as dataclass fields and read from a layer's `param_str` or a mapping."""

from __future__ import annotations

import dataclasses
import difflib
import math
import os
import re
import reprlib
from typing import Any, Callable, Mapping, TypeVar

import yaml

from caffe_siamese.errors import InputError

T = TypeVar("T")
MAX_PARAM_STR = 16_384


@dataclasses.dataclass(frozen=True)
class Kind:
    """What an option accepts. `convert` returns the value to use, or raises ValueError or TypeError."""

    wanted: str
    convert: Callable[[Any], Any]
    repeatable: bool = False  # on a command line, each use adds a value

    def read(self, name: str, value: object) -> Any:
        try:
            return self.convert(value)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{name} is {reprlib.repr(value)}, wanted {self.wanted}") from None


def _require(condition: bool, value: T) -> T:
    if not condition:
        raise ValueError(value)
    return value


def number(low: float = -math.inf, high: float = math.inf, *, whole: bool = False) -> Kind:
    """A finite number from `low` to `high`. Text is accepted, because PyYAML hands over `1e-4` as text."""

    def convert(value: Any) -> float:
        found = float(_require(not isinstance(value, bool), value))
        _require(math.isfinite(found) and low <= found <= high, found)
        return int(_require(found.is_integer(), found)) if whole else found

    bounds = f" of at least {low}" if low > -math.inf else ""
    if high < math.inf:
        bounds = f" from {low} to {high:.10g}"
    return Kind(f"a whole number{bounds}" if whole else f"a number{bounds}", convert)


def integer(low: int, high: int = 2**31 - 1) -> Kind:
    return number(low, high, whole=True)


def choice(*names: object) -> Kind:
    def convert(value: Any) -> object:
        return names[names.index(_require(not isinstance(value, bool), value))]  # True would pass for 1

    return Kind(f"one of {', '.join(map(str, names))}", convert)


def several(kind: Kind) -> Kind:
    """One value or a list of them, as a tuple."""

    def convert(value: Any) -> tuple[Any, ...]:
        if hasattr(value, "tolist"):  # NumPy's
            value = value.tolist()
        return tuple(map(kind.convert, value if isinstance(value, (list, tuple)) else [value]))

    return Kind(f"{kind.wanted}, or a list of those", convert, repeatable=True)


FLAG = Kind("true or false", lambda value: _require(isinstance(value, bool), value))
TEXT = Kind("text", lambda value: _require(isinstance(value, str), value))
PATH = Kind("a path", lambda value: TEXT.convert(os.fspath(value)))
OUTPUT = Kind("a path", lambda value: _require(bool(PATH.convert(value)), PATH.convert(value)))  # "" would mean "."


def option(kind: Kind, default: Any = dataclasses.MISSING, help: str = "", *, metavar: str = "") -> Any:
    """Declare a dataclass field as an option. Without a default it is required.

    @dataclass
    class Options:
        margin: float = option(number(0), 1.0, "different pairs are pushed this far apart")
    """
    return dataclasses.field(default=default, metadata={"kind": kind, "help": help, "metavar": metavar})


def part_of(cls: type[T], options: object) -> T:
    """Just the options that the dataclass `cls` declares, taken from `options`, which has those and others."""
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    return cls(**{name: getattr(options, name) for name in names})


def from_mapping(cls: type[T], values: Mapping[Any, object]) -> T:
    """Build the options dataclass `cls`, refusing unknown, missing and ill-typed options."""
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    checked = {}
    for name, value in values.items():
        if name not in fields:
            close = difflib.get_close_matches(str(name), fields, n=1)
            hint = f" (did you mean {close[0]!r}?)" if close else ""
            raise InputError(f"unknown option {name!r}{hint}; its options: {', '.join(fields) or 'none'}")
        unset = value is None and fields[name].default is None
        checked[name] = None if unset else fields[name].metadata["kind"].read(f"option {name!r}", value)
    for name, field in fields.items():
        if name not in checked and field.default is dataclasses.MISSING:
            raise InputError(f"option {name!r} is missing, wanted {field.metadata['kind'].wanted}")
    return cls(**checked)


class _TypedOptions(yaml.SafeLoader):
    """Safe YAML, but for two things that its version 1.1 reads in a way that nobody means here."""

    def construct_whole_number(self, node: yaml.ScalarNode) -> int:
        if ":" in node.value:  # 1:30 would be 90
            raise ValueError(node.value)
        is_decimal = re.fullmatch(r"[-+]?[\d_]+", node.value)  # 064 would be octal
        return int(node.value) if is_decimal else self.construct_yaml_int(node)

    def construct_text(self, node: yaml.ScalarNode) -> str | None:
        return None if node.value == "None" and not node.style else node.value  # as Python prints it, unquoted


_TypedOptions.add_constructor("tag:yaml.org,2002:int", _TypedOptions.construct_whole_number)
_TypedOptions.add_constructor("tag:yaml.org,2002:str", _TypedOptions.construct_text)

_QUOTED = r""" (?<!\w)"(?:[^"\\]|\\.)*" | (?<!\w)'[^']*' """
_TUPLE = r" (?<=:)\s*\((?P<items>[^()]*)\)(?=\s*(?:[,}]|$)) "
_NOT_YAML = re.compile(rf"{_QUOTED} | {_TUPLE} | (?P<tab>\t)", re.VERBOSE | re.MULTILINE)


def _as_yaml(text: str) -> str:
    """Outside quotes, make lists of Python's tuples, and spaces of the tabs that JSON may be indented with."""

    def mend(found: re.Match[str]) -> str:
        if found["items"] is not None:
            return f" [{found['items']}]"
        return " " if found["tab"] else found[0]

    return _NOT_YAML.sub(mend, text)


def parse_param_str(cls: type[T], param_str: str) -> T:
    """Build the options dataclass `cls` from a layer's `param_str`."""
    return from_mapping(cls, read_param_str(param_str))


def read_param_str(param_str: str) -> dict[Any, Any]:
    """A mapping written as JSON, YAML or a Python dict."""
    if len(param_str) > MAX_PARAM_STR:
        raise InputError(f"param_str has {len(param_str)} characters, wanted at most {MAX_PARAM_STR}")
    problem = InputError(f'param_str is {param_str[:200]!r}, wanted a mapping such as {{"name": value}}')
    try:
        values = yaml.load(_as_yaml(param_str), _TypedOptions)
    except Exception:  # besides its own errors, PyYAML lets out whatever a bad date or tag raises
        raise problem from None
    if not isinstance(values, (dict, type(None))):
        raise problem
    return values or {}
