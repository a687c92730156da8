"""How much of the machine this process may use, given its affinity and the quotas of its container."""

from __future__ import annotations

import contextlib
import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def _quotas(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group that the process is in, or is below.

    A group without such a limit lacks the files, or has "max" or -1 in them.
    """
    for line in _lines("proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:  # version 2 has one tree for all
            group = PurePosixPath(path.lstrip("/"))
            for folder in (group, *group.parents):  # a container sees its own group at the top
                words = " ".join(line for name in names for line in _lines("sys/fs/cgroup", controllers, folder, name))
                if words and all(map(str.isdecimal, words.split())):
                    yield list(map(int, words.split()))


def _lines(*path: str | PurePosixPath) -> list[str]:
    with contextlib.suppress(OSError):
        return _ROOT.joinpath(*path).read_text(errors="replace").splitlines()
    return []


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _quotas("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def usable_memory() -> int:
    """In bytes, swap included."""
    physical = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    swap = sum(int(line.split()[1]) << 10 for line in _lines("proc/meminfo") if line.startswith("SwapTotal:"))
    return min([physical, *(quota[0] for quota in _quotas("memory", "memory.max", "memory.limit_in_bytes"))]) + swap


def held_memory() -> int:
    """The bytes that this process has written to. Pages of files are left out, since the system can drop those."""
    for line in _lines("proc/self/statm"):
        _, resident, of_files, *_ = map(int, line.split())
        return (resident - of_files) * mmap.PAGESIZE
    return 0
