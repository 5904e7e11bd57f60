"""What both the layers and the tools need of the machine."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Iterator


def count_cores() -> int:
    """How many this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min([cores, *cpu_limits()])))


def cpu_limits(process: Path = Path("/proc/self")) -> Iterator[float]:
    """The limits, in cores, of a process's control group and those above it. `docker run --cpus` sets one."""
    for group in _cpu_groups(process):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # version 2, then version 1
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
                if quota > 0:  # no limit is -1, or "max"
                    yield quota / period


def _cpu_groups(process: Path) -> Iterator[Path]:
    """The folders of those groups, as far up as they are mounted."""
    try:
        memberships, mounts = (
            os.fsdecode((process / name).read_bytes()).splitlines() for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        for fields in (line.split(" ") for line in mounts):
            top, mount_point, kind = fields[3], fields[4], fields[-3]
            if kind == ("cgroup" if controllers else "cgroup2"):
                with suppress(ValueError):  # this mount shows other groups
                    below = Path(group).relative_to(top)
                    yield from (mount_point / part for part in (below, *below.parents))


def progress_bar(title: str, total: int) -> Any:
    """For a pass over images. It shows on a terminal, after a second, and goes when it is done."""
    from tqdm import tqdm

    return tqdm(desc=title, total=total, unit="", delay=1, leave=False, disable=None)


def path_of(file: IO[bytes]) -> str:
    """A path by which Caffe can open a nameless temporary file. Not even `kill -9` leaves one of those behind."""
    return f"/proc/self/fd/{file.fileno()}"
