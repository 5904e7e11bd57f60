"""Sending Caffe's log to a file."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from caffe_siamese_tools.system.pycaffe import caffe


def log_caffe_to(path: Path) -> None:
    """From here on Caffe logs in full, to `path`. Python's own stderr stays where it was.

    Call it once: Caffe aborts on a second `init_log`, so there is no way back.
    """
    sys.stderr.flush()
    sys.stderr = open(os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace")  # noqa: SIM115
    with open(path, "ab") as file:
        os.dup2(file.fileno(), 2)
    caffe.init_log(0, True)
