"""Limits are found in our own control group, and in those above it."""

import os

import pytest

from rnn_harness.host import cgroups, resources

VERSION_2 = {
    "job/memory.max": "1000000\n",
    "job/cpu.max": "250000 100000\n",
    "job/step/memory.max": "max\n",
    "job/step/cpu.max": "max 100000\n",
    "other/memory.max": "1\n",
}
VERSION_1 = {
    "memory/memory.limit_in_bytes": "9223372036854771712\n",
    "memory/job/step/memory.limit_in_bytes": "1000000\n",
    "cpu/cpu.cfs_quota_us": "-1\n",
    "cpu/cpu.cfs_period_us": "100000\n",
    "cpu/job/cpu.cfs_quota_us": "125000\n",
    "cpu/job/cpu.cfs_period_us": "50000\n",
}
CONTAINER = {"memory.max": "1000000\n", "cpu.max": "300000 100000\n"}


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/job/step\n", VERSION_2),
        ("4:memory:/job/step\n2:cpu,cpuacct:/job\n1:name=systemd:/\n0::/\n", VERSION_1),
        ("0::/as/the/host/names/it\n", CONTAINER),
    ],
)
def test_the_tightest_limits_count(cli, tmp_path, monkeypatch, memberships, files):
    for name, text in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (resources.memory_limit(), resources.usable_cores()) == (800_000, 3)
    assert cli("--sequence-size 4").code == 2
