"""How many threads a call uses when the caller does not say."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress

from fastbpe._util.ranks import loader_worker


def default_threads() -> int:
    """The CPUs that this process may use; 1 in a data loader's worker, whose siblings use the others."""
    if loader_worker() is not None:
        return 1
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cpus, *_quotas("/proc/self/cgroup", "/sys/fs/cgroup")]))


def _quotas(membership: str, root: str) -> Iterator[int]:
    """The CPU quotas of this process's cgroup (v1 or v2) and of its ancestors, rounded up."""
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # v1 may list "cpuacct,cpu" for what is mounted as "cpu,cpuacct". v2 lists no controllers.
        mount = _cpu_mount(root) if controllers else root
        parts = group.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = mount + "/".join(parts[: depth + 1])
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            fields = " ".join(_read(f"{folder}/{name}") for name in names).split()
            if len(fields) == 2 and all(field.isdigit() and int(field) for field in fields):
                yield math.ceil(int(fields[0]) / int(fields[1]))


def _cpu_mount(root: str) -> str:
    with suppress(OSError):
        for name in os.listdir(root):
            if "cpu" in name.split(","):
                return f"{root}/{name}"
    return root


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
