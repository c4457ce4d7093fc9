"""Drives a job that goes through parts: which are missing, who makes them, and the shards at the end."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from fastbpe._shards.manifest import Record
from fastbpe._shards.shard_formats import little
from fastbpe._tokenizing import parts, ray_tasks, single_process
from fastbpe._tokenizing.folder import Folder, store
from fastbpe._tokenizing.job import Job


class DistributedRun:
    """`ray` is the connected module, whose tasks take `task_cpus` each; or None to work in this process."""

    def __init__(
        self, job: Job, folder: Folder, bar: Callable[..., Any], ray: Any = None, task_cpus: int = 1
    ) -> None:
        self._job, self._folder, self._bar, self._ray, self._task_cpus = job, folder, bar, ray, task_cpus
        self._parts = list(job.parts())

    def missing(self) -> list[int]:
        return parts.missing(self._folder.parts, len(self._parts))

    def encode(self, rank: int = 0, world_size: int = 1) -> None:
        """Writes this rank's missing parts."""
        job, folder = self._job, self._folder
        os.makedirs(folder.parts, exist_ok=True)
        todo = {part: self._parts[part] for part in self.missing() if part % world_size == rank}
        total = sum(unit.size for units in self._parts[rank::world_size] for unit in units)
        done = total - sum(unit.size for units in todo.values() for unit in units)
        parts.sweep(folder.parts, todo)
        with self._bar("encoding", total, done) as shown:

            def reach(more: int) -> None:
                shown.reach(done + more)

            if self._ray is None:
                parts.write_parts(folder.parts, todo, job.encoder, job.settings.dtype, job.threads, reach)
            else:
                ray_tasks.write_parts(self._ray, job, folder, todo, self._task_cpus, reach)

    def assemble(self) -> int:
        """Writes the missing shards out of the parts, and returns the number of records skipped."""
        job, folder = self._job, self._folder
        if os.path.exists(folder.progress):  # the job began in one process
            single_process.recover(folder)
            os.unlink(folder.progress)
        whole = folder.records()
        for record in whole.values():
            folder.publish(record)
        for name in os.listdir(folder.shards):
            if name.endswith(".tmp"):
                shutil.rmtree(os.path.join(folder.shards, name), ignore_errors=True)
        shards = parts.plan(folder.parts, len(self._parts), job.settings)
        todo = [shard for shard in shards if shard.name not in whole]
        width = little(job.settings.dtype).itemsize
        total, done = sum(shard.tokens for shard in shards), sum(shard["tokens"] for shard in whole.values())
        records = (
            self._here(todo) if self._ray is None else ray_tasks.write_shards(self._ray, job, folder, todo)
        )
        with self._bar("writing", width * total, width * done) as shown, closing(records):
            for record in records:
                store(os.path.join(folder.shards, f"{record['name']}.json"), record)
                folder.publish(record)
                done += record["tokens"]
                shown.reach(width * done)
        return parts.skipped(folder.parts, len(self._parts))

    def _here(self, shards: list[parts.Shard]) -> Generator[Record, None, None]:
        job, folder = self._job, self._folder
        stop: list[bool] = []

        def write(shard: parts.Shard) -> Record:
            return parts.write_shard(
                folder.parts, folder.shards, shard, job.settings, folder.vocabulary, stop
            )

        with ThreadPoolExecutor(job.threads, "fastbpe-tokenize") as pool:
            try:
                yield from pool.map(write, shards)
            finally:
                stop.append(True)
