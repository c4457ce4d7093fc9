"""Drives a job that goes through parts: which are missing, who makes them, and the shards at the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any

from fastbpe._shards.manifest import Record
from fastbpe._shards.shard_formats import little
from fastbpe._tokenizing import assembly, parts, ray_tasks, shuffling, single_process
from fastbpe._tokenizing.folder import PROGRESS, Folder
from fastbpe._tokenizing.job import Job
from fastbpe._tokenizing.parts import Segment, Span
from fastbpe._util.progress import byte_bar, step_bar


class DistributedRun:
    """`ray` is the connected module, whose tasks take `task_cpus` each; or None to work in this process."""

    def __init__(self, job: Job, folder: Folder, shown: bool, ray: Any = None, task_cpus: int = 1) -> None:
        self._job, self._folder, self._shown, self._ray, self._task_cpus = job, folder, shown, ray, task_cpus
        self._parts = list(job.inputs.parts(folder.store.remote))

    def missing(self) -> list[int]:
        return parts.missing(self._folder.parts, len(self._parts))

    def encode(self, rank: int = 0, world_size: int = 1) -> None:
        """Writes this rank's missing parts."""
        job, store = self._job, self._folder.parts
        store.create()
        todo = {part: self._parts[part] for part in self.missing() if part % world_size == rank}
        total = sum(unit.size for units in self._parts[rank::world_size] for unit in units)
        done = total - sum(unit.size for units in todo.values() for unit in units)
        names = set(map(parts.part_name, todo))
        store.remove_drafts(lambda name: "_".join(name.partition(".")[0].split("_")[:2]) in names)
        begun = parts.resume_points(store, todo)
        with byte_bar(self._shown, "encoding", total, done) as bar:
            if self._ray is not None:
                for size in ray_tasks.write_parts(self._ray, job, store, todo, begun, self._task_cpus):
                    bar.update(size)
                return
            encode = single_process.encoding(job, self._folder)
            fresh = {part: units for part, units in todo.items() if part not in begun}
            runs = [({part: todo[part]}, resume) for part, resume in begun.items()]
            for run, resume in [*runs, (fresh, None)]:
                parts.write_parts(store, run, encode, resume, bar.update)

    def assemble(self) -> tuple[list[Record], Counter[str]]:
        """Writes the missing shards out of the parts. Returns what `Folder.finish` takes."""
        job, folder, settings = self._job, self._folder, self._job.settings
        if PROGRESS in folder.work.names():  # the job began by writing its shards straight away
            single_process.recover(job, folder)
            folder.work.remove(PROGRESS)
        whole = folder.records()
        for record in whole.values():
            folder.publish(record)
        folder.shards.remove_drafts()

        segments, first = [], job.first_document
        left_out: Counter[str] = Counter()
        for name, record in parts.records(folder.parts, len(self._parts)).items():
            segments.append(Span(Segment.of(name, record), 0, record["documents"], first))
            first += record["documents"]
            left_out.update(skipped=record["skipped"], filtered=record.get("filtered", 0))
        if settings.shuffle_seed is not None:
            segments = shuffling.shuffle(folder.parts, segments, self._sort)

        shards = assembly.plan(folder.parts, segments, settings, job.first_shards)
        todo = [shard for shard in shards if shard.name not in whole]
        width = little(settings.dtype).itemsize
        total, done = sum(shard.tokens for shard in shards), sum(shard["tokens"] for shard in whole.values())
        write = partial(assembly.write_shard, folder.parts, folder.shards, settings, folder.vocabulary)
        with (
            byte_bar(self._shown, "writing", width * total, width * done) as bar,
            closing(self._each(write, todo)) as records,
        ):
            for record in records:
                folder.shards.save(f"{record['name']}.json", record)
                folder.publish(record)
                whole[record["name"]] = record
                bar.update(width * record["tokens"])
        return [whole[shard.name] for shard in shards], left_out

    def _sort(self, title: str, count: int, tasks: Iterable[shuffling.Sort]) -> None:
        sort = partial(shuffling.sort, self._folder.parts, self._job.settings)
        with (
            step_bar(None if self._shown else False, title, count, "runs") as advance,
            closing(self._each(sort, tasks)) as results,
        ):
            for _ in results:
                advance(1)

    def _each(self, function: Callable[..., Any], tasks: Iterable[Any]) -> Generator[Any, None, None]:
        """The function's result for each task, in any order."""
        if self._ray is not None:
            yield from ray_tasks.run(self._ray, self._folder.parts, function, tasks)
            return
        cancelled = Event()
        with ThreadPoolExecutor(self._job.threads, "fastbpe-tokenize") as pool:
            try:
                yield from pool.map(partial(function, cancelled=cancelled), tasks)
            finally:
                cancelled.set()
