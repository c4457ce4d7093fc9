"""How many threads a call uses by default, and how Python code shares work among them."""

from __future__ import annotations

import _thread
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from fastbpe._util.ranks import loader_worker

T = TypeVar("T")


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


def in_threads(function: Callable[[int, int], T], edges: Sequence[int]) -> list[T]:
    """The results of `function(start, stop)` for each two neighbouring edges, each on a thread of its own.

    It needs no `threading`, whose import would add two milliseconds to loading.
    """
    results: dict[int, T] = {}
    errors: list[BaseException] = []

    def run(index: int, running: _thread.LockType) -> None:
        try:
            results[index] = function(edges[index], edges[index + 1])
        except BaseException as error:
            errors.append(error)
        finally:
            running.release()

    locks = [_thread.allocate_lock() for _ in edges[1:]]
    for index, lock in reversed(list(enumerate(locks))):
        lock.acquire()
        if index:
            with suppress(RuntimeError):  # if the system has no more threads, the caller does the work
                _thread.start_new_thread(run, (index, lock))
                continue
        run(index, lock)
    for lock in locks:
        lock.acquire()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(locks))]
