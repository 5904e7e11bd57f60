"""What both the layers and the tools need of the machine."""

from __future__ import annotations

import os
from typing import IO, Any


def count_cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress_bar(title: str, total: int) -> Any:
    """For a pass over images. It shows on a terminal, after a second, and goes when it is done."""
    from tqdm import tqdm

    return tqdm(desc=title, total=total, unit="", delay=1, leave=False, disable=None)


def path_of(file: IO[bytes]) -> str:
    """A path by which Caffe can open a nameless temporary file. Not even `kill -9` leaves one of those behind."""
    return f"/proc/self/fd/{file.fileno()}"
