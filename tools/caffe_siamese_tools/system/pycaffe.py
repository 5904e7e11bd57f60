"""Loading pycaffe, choosing its device and building nets in it."""

from __future__ import annotations

import errno
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from caffe_siamese.errors import InputError

_LOG_LEVEL = "GLOG_minloglevel"  # read once, as Caffe's library loads; at 0 each net prints hundreds of lines
_user_level = os.environ.get(_LOG_LEVEL)
os.environ[_LOG_LEVEL] = _user_level or "2"
try:
    import caffe
    from caffe.proto import caffe_pb2 as pb
except ImportError as error:
    raise InputError(f"{sys.executable} cannot import pycaffe ({error}); run 'caffe-siamese doctor'") from None
finally:
    if _user_level is None:
        del os.environ[_LOG_LEVEL]

__all__ = [
    "caffe",
    "check_gpu",
    "check_room_to_save",
    "load_net_text",
    "pb",
    "python_running",
    "run_apart",
    "use_device",
]

_FATAL = re.compile(r"^F\d{4}[^\]]*\] (.*)|^(\w*Error: .*)", re.MULTILINE)


def load_net_text(text: str, phase: int) -> Any:
    """A `caffe.Net` from prototxt text; pycaffe reads only files."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.prototxt")
        path.write_text(text, encoding="utf-8")
        return caffe.Net(str(path), phase)


def check_room_to_save(net: Any, folder: Path, copies: int = 1) -> None:
    """Caffe aborts if the disk fills while it writes a net's weights."""
    needed = 2**16 + copies * sum(4 * blob.count for layer in net.layers for blob in layer.blobs)
    if shutil.disk_usage(folder).free < needed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def python_running(code: str) -> list[str]:
    """A command that runs `code` with this process's modules. A plain -c or -m would prefer the working directory's."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!a}; {code}"]


def run_apart(code: str, *arguments: str) -> str | None:
    """Run pycaffe `code` in a process of its own, since a failed check in Caffe aborts. Returns why it failed."""
    prelude = "import resource, caffe; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    done = subprocess.run(
        [*python_running(prelude + code), *arguments],
        env={**os.environ, _LOG_LEVEL: "0"},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode == 0:
        return None
    layers = re.findall(r"\] Creating layer (.*)", done.stderr)
    cause = _FATAL.search(done.stderr)
    where = f"layer {layers[-1]!r}: " if layers else ""
    return where + ((cause[1] or cause[2]).strip()[:300] if cause else f"Caffe died with status {done.returncode}")


def check_gpu(gpu: int, *, needed_now: bool = True) -> None:
    """Refuse a GPU that this Caffe cannot use. One that is not `needed_now` may be on another machine."""
    cause = run_apart("caffe.set_device(int(sys.argv[1]))", str(gpu))
    if cause and "CPU-only" in cause:
        raise InputError(f"--gpu {gpu}: this Caffe was built CPU-only; leave --gpu out, or use a GPU build")
    if cause and needed_now:
        raise InputError(f"--gpu {gpu}: Caffe cannot use that GPU: {cause}")


def use_device(gpu: int | None) -> None:
    """Compute on this GPU from now on. None leaves Caffe as it is, which at first means the CPU."""
    if gpu is not None:
        check_gpu(gpu)
        caffe.set_device(gpu)
        caffe.set_mode_gpu()
