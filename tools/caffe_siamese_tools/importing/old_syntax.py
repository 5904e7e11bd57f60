"""Upgrading a net from Caffe's old `layers {}` syntax."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from caffe_siamese.errors import InputError, first_few
from caffe_siamese_tools.importing import fork_schema
from caffe_siamese_tools.nets.parts import Net, to_text
from caffe_siamese_tools.nets.prototxt import parse
from caffe_siamese_tools.system.pycaffe import pb

_UPGRADER = "upgrade_net_proto_text"


def upgrade(old: Net, path: str) -> Net:
    """Have Caffe's own tool upgrade a V0 or V1 net, and put back the forks' fields, which it cannot parse."""
    upgraded = _run_upgrader(to_text(fork_schema.as_stock(old, pb.NetParameter)), path)
    new = parse(upgraded, fork_schema.net_class()(), path)
    # From the end, since the tool puts an Input layer in front.
    for old_layer, new_layer in zip(reversed(old.layers), reversed(new.layer)):
        for blocks, holder, name in fork_schema.fork_fields(old_layer):
            target = new_layer
            for block in blocks:
                target = getattr(target, block)
            setattr(target, name, getattr(holder, name))
    return new


def _run_upgrader(text: str, path: str) -> str:
    tool = shutil.which(_UPGRADER) or shutil.which(_UPGRADER, path=sysconfig.get_path("scripts"))
    if not tool:
        raise InputError(f"{path}: has Caffe's old 'layers' syntax; put Caffe's tool {_UPGRADER} on PATH to read it")
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "old"), Path(folder, "new")
        before.write_text(text, encoding="utf-8")
        environment = {**os.environ, "GLOG_log_dir": folder}
        done = subprocess.run([tool, before, after], capture_output=True, errors="replace", env=environment)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if line.startswith(("E", "F"))]
            causes = [line.partition("] ")[2] for line in errors]
            raise InputError(f"{path}: Caffe cannot upgrade it: {first_few(causes, 1)}")
        return after.read_text(encoding="utf-8")
