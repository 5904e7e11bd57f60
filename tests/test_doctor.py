"""`doctor` on the real Caffe, and on that Caffe with one thing broken."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import caffe_siamese
import support
from caffe_siamese_tools.cli import doctor

PLUGIN = str(Path(caffe_siamese.__file__).parents[1])


def findings(*options, status=1):
    """The lines on pycaffe and on the binary."""
    pycaffe, binary = support.cli("doctor", *options, status=status).stdout.splitlines()
    return pycaffe, binary


def break_import(module, folder, monkeypatch):
    (folder / f"{module}.py").write_text("raise ImportError('libgone.so: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_a_working_set_up_passes_whatever_the_log_level(monkeypatch):
    monkeypatch.setenv("GLOG_minloglevel", "3")
    pycaffe, binary = findings(status=0)
    assert pycaffe.split()[:2] == ["ok", "pycaffe"] and binary.startswith("ok") and shutil.which("caffe") in binary


def test_no_python_layer_support(monkeypatch):
    # Caffe then says what a build without Python layers says: "Unknown layer type: Python...".
    for name in "_NET", "_SPY_NET":
        monkeypatch.setattr(doctor, name, getattr(doctor, name).replace('"Python"', '"PythonLeftOut"'))
    for line in findings():
        assert line.startswith("FAILED") and "no Python layer support" in line and "WITH_PYTHON_LAYER" in line


def test_any_other_failure_is_quoted(monkeypatch):
    monkeypatch.setattr(doctor, "_NET", doctor._NET.replace('top: "moved"', 'top: "lost"'))
    for line in findings():
        assert "a net with our layers fails: Unknown bottom blob 'moved'" in line


def test_a_plugin_that_cannot_be_imported(tmp_path, monkeypatch):
    break_import("numba", tmp_path, monkeypatch)
    pycaffe, binary = findings()
    assert "the plugin is not importable (ImportError: libgone.so" in pycaffe
    assert "the plugin is not importable there (ImportError('libgone.so" in binary


def test_doctor_itself_runs_without_pycaffe_or_a_binary(tmp_path, monkeypatch):
    break_import("caffe", tmp_path, monkeypatch)
    pycaffe, binary = support.command("doctor", "--caffe", tmp_path / "gone", status=1).stdout.splitlines()
    assert "cannot be imported (ImportError: libgone.so" in pycaffe and "PYTHONPATH" in pycaffe
    assert binary.startswith("FAILED") and "gone not found" in binary


@pytest.mark.checkout
def test_a_binary_outside_the_virtual_environment_and_the_advice_for_it(tmp_path):
    def examine(path):
        binary = tmp_path / "caffe"
        binary.write_text(f'#!/bin/sh\nPATH=/usr/bin PYTHONPATH="{path}" exec "{sys.prefix}/libexec/caffe" "$@"\n')
        binary.chmod(0o755)
        return findings("--caffe", binary, status=None)[1]

    problem, advice = examine("${PYTHONPATH##*:}").split("; add ")  # keeps only the folder that doctor adds
    assert "another interpreter's packages, in /usr," in problem and "not importable" in problem
    assert examine(advice[: -len(" to PYTHONPATH")]).startswith("ok")


@pytest.mark.parametrize(
    ("version", "wanted"),
    [("2.7", "embeds another interpreter, Python 2.7"), (sysconfig.get_python_version(), f"; add {PLUGIN}")],
)
def test_the_advice_depends_on_the_binarys_python(version, wanted):
    assert wanted in doctor.import_failure(version, sys.prefix, "ImportError()")


@pytest.mark.checkout
def test_a_protobuf_that_is_too_old_for_pycaffe(tmp_path, monkeypatch):
    """For one that is too new, see docker/break-pycaffe: that takes an old Caffe."""
    support.run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, "protobuf==3.19.6")
    (tmp_path / "google/__init__.py").touch()  # else the installed one would be found first
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for line in findings():
        assert line.endswith("it needs a newer protobuf; pip install --upgrade protobuf")
