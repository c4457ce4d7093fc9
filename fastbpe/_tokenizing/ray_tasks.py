"""Runs a job's tasks on Ray, which schedules them and retries them when a worker dies."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fastbpe._documents.reader import Unit
from fastbpe._encoding import encoding_internals
from fastbpe._shards.store import Store
from fastbpe._tokenizing import parts
from fastbpe._tokenizing.block_encoder import BlockEncoder
from fastbpe._tokenizing.job import Job, Settings
from fastbpe._tokenizing.ordered import encoded
from fastbpe._tokenizing.progress import JobProgress
from fastbpe._util.lazy import require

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


def _task(store: Store, function: Callable[..., Any], *arguments: Any) -> Any:
    if not store.remote and not os.path.isdir(store.root):
        raise ValueError(f"a Ray worker cannot see {store}: mount the folder on every machine, or give a URL")
    return function(*arguments)


def run(
    ray: Any, store: Store, function: Callable[[Any], Any], tasks: Iterable[Any], cpus: int = 1
) -> Iterator[Any]:
    """The function's result for each task, as they come. Every worker must reach `store`."""
    remote, waiting = ray.remote(num_cpus=cpus, max_retries=_RETRIES)(_task), iter(tasks)
    running: set[Any] = set()
    try:
        while True:
            # ray.wait scans every pending task, so only a few for each core are submitted at a time.
            room = 256 + 4 * int(ray.cluster_resources().get("CPU", 0)) - len(running)
            for task in islice(waiting, max(room, 0)):
                running.add(remote.remote(store, function, task))
            if not running:
                return
            for done in ray.wait(list(running), num_returns=len(running), timeout=0.25)[0]:
                running.remove(done)
                yield ray.get(done)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise OSError(f"Ray gave up ({str(error).strip()}); run again to carry on") from error
    finally:
        for left in running if ray.is_initialized() else ():  # or the call would start a new Ray
            ray.cancel(left, force=True)


class _Part(NamedTuple):
    number: int
    units: list[Unit]
    resume: tuple[int, JobProgress] | None
    inputs: dict[int, int]  # see Job.input_numbers


def _write_part(store: Store, settings: Settings, key: str, stored: Any, threads: int, part: _Part) -> int:
    """`stored` refers to the encoding, which only a worker that lacks it fetches."""
    if key not in _encodings:
        _encodings.clear()
        _encodings[key] = require("ray", "ray", "running on Ray").get(stored)
    readers, options = {unit.reader.number: unit.reader for unit in part.units}, part.units[0].options
    encoder = BlockEncoder(_encodings[key], settings, readers, options, part.inputs)
    encode = partial(encoded, encoder, threads, None if store.remote else store.root)
    parts.write_parts(store, {part.number: part.units}, encode, part.resume)
    return sum(unit.size for unit in part.units)


def write_parts(
    ray: Any,
    job: Job,
    store: Store,
    todo: dict[int, list[Unit]],
    begun: dict[int, tuple[int, JobProgress]],
    cpus: int,
) -> Iterator[int]:
    """Yields the size of each part's input when it is done."""
    key, numbers = encoding_internals(job.encoding).fingerprint, job.input_numbers
    tasks = (
        _Part(
            part, units, begun.get(part), {unit.reader.number: numbers[unit.reader.number] for unit in units}
        )
        for part, units in todo.items()
    )
    write = partial(_write_part, store, job.settings, key, ray.put(job.encoding), cpus)
    return run(ray, store, write, tasks, cpus)
