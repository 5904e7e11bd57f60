"""Loading pycaffe, building nets in it, and living with its habits: it logs to stderr, and aborts on a mistake."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any, Iterator

from caffe_siamese.errors import InputError
from caffe_siamese.system import path_of
from caffe_siamese_tools.system.processes import python_running

_LOG_LEVEL = "GLOG_minloglevel"  # read once, as Caffe's library loads; at 0 each net prints hundreds of lines
_user_level = os.environ.get(_LOG_LEVEL)
os.environ[_LOG_LEVEL] = _user_level or "2"
try:
    import caffe
    from caffe.proto import caffe_pb2 as pb
except Exception as error:  # not just ImportError: under the wrong protobuf or NumPy, it raises others
    _cause = str(error).partition("\n")[0]
    raise InputError(f"{sys.executable} cannot import pycaffe ({_cause}); run 'caffe-siamese doctor'") from None
finally:
    if _user_level is None:
        del os.environ[_LOG_LEVEL]

__all__ = [
    "caffe",
    "cause_of_abort",
    "check_room_to_save",
    "is_abort",
    "load_net_text",
    "logging_to",
    "pb",
    "run_apart",
    "show_children_only",
]

_FATAL = re.compile(r"^F\d{4}[^\]]*\] (.*)|^([\w.]*Error: .*)", re.MULTILINE)
_GLOG_LEVEL_VARIABLE = "_ZN3fLI17FLAGS_minloglevelE"
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_childrens_gpu: dict[str, str] = {}


def load_net_text(text: str, phase: int) -> Any:
    """A `caffe.Net` from prototxt text; pycaffe reads only files."""
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.flush()
        return caffe.Net(path_of(file), phase)


def check_room_to_save(net: Any, folder: Path, copies: int = 1) -> None:
    """Caffe aborts if it cannot write a file. This checks for `copies` of the net's weights, at most two to a file."""
    size = 2**16 + sum(4 * blob.count for layer in net.layers for blob in layer.blobs)
    if shutil.disk_usage(folder).free < copies * size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < min(copies, 2) * size:
        raise OSError(errno.EFBIG, f"{os.strerror(errno.EFBIG)} for this process's limit (ulimit -f)", str(folder))


def is_abort(log: str) -> bool:
    return re.search(r"^F\d{4}", log, re.MULTILINE) is not None


def cause_of_abort(log: str, status: int) -> str:
    """From the `log` of a process that Caffe ended: the layer that it was building, and the check that failed."""
    layers = re.findall(r"\] Creating layer (.*)", log.rpartition("Network initialization done")[2])
    where = f"layer {layers[-1]!r}: " if layers else ""
    cause = _FATAL.search(log)
    return where + ((cause[1] or cause[2]).strip()[:300] if cause else f"Caffe died with status {status}")


def show_children_only(gpu: int) -> None:
    """From now on, the processes of `run_apart` see just this one of our GPUs."""
    visible = os.environ.get(_VISIBLE_GPUS)
    _childrens_gpu[_VISIBLE_GPUS] = visible.split(",")[gpu] if visible else str(gpu)


def run_apart(code: str, *arguments: str, text: str = "", sees_all_gpus: bool = False) -> str | None:
    """Run pycaffe `code` in a process of its own, since a failed check in Caffe aborts. Returns why it failed.

    The process gets `arguments` in `sys.argv`, and `text` on its standard input.
    """
    done = subprocess.run(
        [*python_running(f"import caffe; {code}"), *arguments],
        env={**os.environ, _LOG_LEVEL: "0", **({} if sees_all_gpus else _childrens_gpu)},
        input=text,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    return cause_of_abort(done.stderr, done.returncode) if done.returncode else None


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Inside this block Caffe logs in full, to `path`. Python's own stderr leads where it did."""
    sys.stderr.flush()
    with ExitStack() as stack:
        original = stack.enter_context(open(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace"))
        if sys.stderr is sys.__stderr__:
            stack.enter_context(redirect_stderr(original))
        with open(path, "ab") as file:
            os.dup2(file.fileno(), 2)
        stack.callback(os.dup2, original.fileno(), 2)
        # pycaffe's own way to set the level, `init_log`, aborts when it is called again to set it back.
        with suppress(ValueError):  # a glog that hides its variables logs just errors
            level = ctypes.c_int.in_dll(ctypes.CDLL(caffe._caffe.__file__), _GLOG_LEVEL_VARIABLE)
            stack.callback(setattr, level, "value", level.value)
            level.value = 0
        yield
