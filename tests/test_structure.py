"""The rooms of the tools package, as docs/contributing.md draws them."""

import ast
import re

import pytest

import caffe_siamese
from caffe_siamese_tools.nets.backbones import BACKBONES
from caffe_siamese_tools.nets.layouts import LAYOUTS
from support import ROOT

TOOLS = ROOT / "tools/caffe_siamese_tools"
ROOMS = ["cli", "api", "training", "evaluation", "model", "run", "importing", "nets", "system"]  # top floor first


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kind)]


def test_every_module_is_in_a_room():
    assert {path.relative_to(TOOLS).parts[0] for path in TOOLS.rglob("*.py")} == {*ROOMS, "__init__.py", "__main__.py"}


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_uses_only_those_below_it(room):
    modules = {node.module for path in (TOOLS / room).rglob("*.py") for node in nodes(path, ast.ImportFrom)}
    used = {module.split(".")[1] for module in modules if module.startswith("caffe_siamese_tools.")}
    assert used <= set(ROOMS[ROOMS.index(room) :])


def test_only_its_table_names_a_backbone_or_a_layout_and_only_the_run_folder_a_file():
    owners = {**dict.fromkeys(BACKBONES, "backbones.py"), **dict.fromkeys(LAYOUTS, "layouts.py")}
    for path in TOOLS.rglob("*.py"):
        for text in (node.value for node in nodes(path, ast.Constant) if isinstance(node.value, str)):
            is_file_of_a_run = re.fullmatch(
                r"(run|model|metrics|train|test|deploy|solver)\.(json|caffemodel|prototxt)", text
            )
            assert path.name == ("folder.py" if is_file_of_a_run else owners.get(text, path.name)), text


@pytest.mark.parametrize("name", caffe_siamese.__all__)
def test_every_layer_reports_its_errors(name):
    methods = [getattr(getattr(caffe_siamese, name), method) for method in ("setup", "reshape", "forward", "backward")]
    assert all(hasattr(method, "__wrapped__") for method in methods)
