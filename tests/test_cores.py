"""The count of cores, under the files that Linux shows for a container's CPU limit."""

import os

import pytest

from caffe_siamese import system

V1 = "cgroup cgroup rw,cpu,cpuacct"
V2 = "cgroup2 cgroup2 rw"


def v1(quota, folder=""):
    return {f"{folder}cpu.cfs_quota_us": quota, f"{folder}cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "top", "kind", "files", "limits"),
    [
        ("0::/", "/", V2, {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/", "/", V2, {"cpu.max": "max 100000"}, []),
        ("0::/pod/app", "/", V2, {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "100000 50000"}, [2]),
        ("0::/pod/app", "/", V2, {"other/cpu.max": "100000 100000"}, []),
        ("3:cpu,cpuacct:/docker/abc", "/docker/abc", V1, v1(300000), [3]),
        ("3:cpu,cpuacct:/job", "/", V1, {**v1(-1), **v1(50000, "job/")}, [0.5]),
        ("3:cpu,cpuacct:/job", "/docker/abc", V1, v1(300000), []),
        ("4:cpuset:/job", "/", V1, v1(50000, "job/"), []),
    ],
)
def test_limits_are_read_from_the_group_and_those_above_it(membership, top, kind, files, limits, tmp_path):
    (tmp_path / "cgroup").write_text(f"9:name=systemd:/\n{membership}\n")
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {top} {tmp_path}/groups rw,relatime shared:9 - {kind}\n")
    for name, content in files.items():
        (tmp_path / "groups" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "groups" / name).write_text(f"{content}\n")
    assert list(system.cpu_limits(tmp_path)) == limits


def test_no_proc_means_no_limit(tmp_path):
    assert list(system.cpu_limits(tmp_path)) == []


@pytest.mark.parametrize(("limits", "cores"), [([], 8), ([64], 8), ([4, 2.5], 2), ([0.5], 1)])
def test_the_lowest_limit_counts_in_whole_cores(limits, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8))
    monkeypatch.setattr(system, "cpu_limits", lambda: limits)
    assert system.count_cores() == cores
