"""Runs the tasks of parts.py on Ray, which schedules them and retries them when a worker dies."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fastbpe._encoding import encoding_internals
from fastbpe._tokenizing import parts
from fastbpe._tokenizing.job import BlockEncoder, Job, Settings
from fastbpe._util.lazy import require

if TYPE_CHECKING:
    from fastbpe._documents.reader import Unit
    from fastbpe._shards.manifest import Record
    from fastbpe._tokenizing.folder import Folder

_CLUSTER_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # Linux obeys it too
# A Ray of our own listens on loopback only and reports to nobody, unless the user says otherwise.
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", _CLUSTER_VARIABLE: "0"}
_RETRIES = 5
_encodings: dict[str, Any] = {}  # in a worker: the last one used, whose cache is warm


@contextmanager
def connected(address: str, cpus: int) -> Iterator[Any]:
    """The ray module, connected. A connection that the caller has made is used, and left open."""
    added = [name for name in _PRIVATE if name not in os.environ] if address == "local" else []
    os.environ.update({name: _PRIVATE[name] for name in added})
    ours = False
    try:
        ray = require("ray", "ray", "running on Ray")
        if ours := not ray.is_initialized():
            try:
                if address == "local":
                    _start(ray, cpus)
                else:
                    ray.init(address, logging_level="error")
            except Exception as error:  # Ray raises bare ones
                action = "start a local Ray" if address == "local" else f"reach Ray at {address!r}"
                raise ConnectionError(f"cannot {action}: {error}") from error
        yield ray
    finally:
        if ours:
            ray.shutdown()
        for name in added:
            del os.environ[name]


def _start(ray: Any, cpus: int) -> None:
    """Starts a Ray that talks only to this machine. No public option does that, so two internals are set.

    - Even with the dashboard off, Ray starts its server, which queries the clouds' metadata addresses.
    - Ray reads the variable that keeps it on loopback when it is imported, which may have happened already.
    """
    try:
        node, constants = ray._private.node.Node, ray._private.ray_constants
        original = node.start_api_server, constants.ENABLE_RAY_CLUSTER
    except AttributeError as error:
        raise RuntimeError(
            f"fastbpe cannot keep Ray {ray.__version__} to this machine ({error}): "
            "start a cluster yourself, and give its address"
        ) from None
    node.start_api_server = lambda *arguments, **options: None
    constants.ENABLE_RAY_CLUSTER = os.environ[_CLUSTER_VARIABLE].lower() in ("1", "true")
    try:
        ray.init(
            "local",
            num_cpus=cpus,
            include_dashboard=False,
            object_store_memory=128 << 20,  # only the vocabulary goes through it
            logging_level="error",
        )
    finally:
        node.start_api_server, constants.ENABLE_RAY_CLUSTER = original


def _check_shared(folder: str) -> None:
    if not os.path.isdir(folder):
        raise ValueError(f"a Ray worker cannot see {folder}: every machine must mount the output folder")


def _part(
    folder: str, part: int, units: list[Unit], settings: Settings, key: str, boxed: list[Any], threads: int
) -> None:
    _check_shared(folder)
    if key not in _encodings:
        _encodings.clear()
        _encodings[key] = require("ray", "ray", "running on Ray").get(boxed[0])
    parts.write_parts(folder, {part: units}, BlockEncoder(_encodings[key], settings), settings.dtype, threads)


def _shard(source: str, folder: str, shard: parts.Shard, settings: Settings, vocabulary: str) -> Record:
    _check_shared(folder)
    return parts.write_shard(source, folder, shard, settings, vocabulary)


def _results(ray: Any, task: Any, cpus: int, calls: list[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
    """The number and the result of each call, as they come."""
    remote = ray.remote(num_cpus=cpus, max_retries=_RETRIES)(task)
    running: dict[Any, int] = {}
    submitted = 0
    try:
        while running or submitted < len(calls):
            # ray.wait scans every pending task, so only a few for each core are submitted at a time.
            room = 256 + 4 * int(ray.cluster_resources().get("CPU", 0)) - len(running)
            for call in calls[submitted : submitted + max(room, 0)]:
                running[remote.remote(*call)] = submitted
                submitted += 1
            for done in ray.wait(list(running), num_returns=len(running), timeout=0.25)[0]:
                yield running.pop(done), ray.get(done)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise OSError(f"Ray gave up ({str(error).strip()}); run again to carry on") from error
    finally:
        for left in running if ray.is_initialized() else ():  # or the call would start a new Ray
            ray.cancel(left, force=True)


def write_parts(
    ray: Any, job: Job, folder: Folder, todo: dict[int, list[Unit]], cpus: int, reach: Callable[[int], object]
) -> None:
    # In a list, the reference reaches a task as it is, and is fetched only by a worker that lacks it.
    common = job.settings, encoding_internals(job.encoding).fingerprint, [ray.put(job.encoding)], cpus
    calls = [(folder.parts, part, units, *common) for part, units in todo.items()]
    sizes, done = [sum(unit.size for unit in units) for units in todo.values()], 0
    for number, _ in _results(ray, _part, cpus, calls):
        done += sizes[number]
        reach(done)


def write_shards(
    ray: Any, job: Job, folder: Folder, shards: list[parts.Shard]
) -> Generator[Record, None, None]:
    calls = [(folder.parts, folder.shards, shard, job.settings, folder.vocabulary) for shard in shards]
    for _, record in _results(ray, _shard, 1, calls):
        yield record
