"""A job in one process: shards are written as the ids come, and the progress is saved as they grow."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fastbpe._documents.block import Block
from fastbpe._shards.writer import ShardWriter
from fastbpe._tokenizing.folder import Folder, load, store
from fastbpe._tokenizing.job import Job
from fastbpe._tokenizing.ordered import JobProgress, encoded
from fastbpe._util.atomic import sync

SAVE_BYTES = 32 << 20  # of ids between two saves, if the disk keeps up
SAVE_SECONDS = 5.0


class _Split:
    """The shards of the training or the validation documents."""

    def __init__(self, job: Job, folder: Folder, split: str, saved: list[int]) -> None:
        self._settings, self._folder, self._split = job.settings, folder, split
        self._number, documents, tokens = saved
        self.writer = self._open(documents, tokens) if documents else None
        self.full: list[ShardWriter] = []  # since the last save

    def _open(self, documents: int = 0, tokens: int = 0) -> ShardWriter:
        name = self._settings.shard_name(self._split, self._number)
        return self._settings.writer(os.path.join(self._folder.shards, name), documents, tokens)

    def add(self, first: int, block: Block) -> None:
        block, start = self._settings.select(self._split, first, block), 0
        while start < len(block):
            self.writer = self.writer or self._open()
            stop = self._settings.fitting(block.offsets, start, self.writer.tokens)
            self.writer.write(block.slice(start, stop))
            if stop < len(block):
                self.end_shard()
            start = stop

    def end_shard(self) -> None:
        if self.writer is not None:
            self.writer.close()
            self.full.append(self.writer)
            self.writer, self._number = None, self._number + 1

    def state(self) -> list[int]:
        return [self._number, *((self.writer.documents, self.writer.tokens) if self.writer else (0, 0))]


def _commit(
    folder: Folder, state: dict[str, Any], full: list[ShardWriter], growing: list[ShardWriter]
) -> None:
    """Saves a checkpoint, then publishes the full shards. A resume truncates any later ones."""
    records = [writer.finish(folder.vocabulary) for writer in full]
    for writer in growing:
        writer.flush()
    for record in records:
        store(os.path.join(folder.shards, f"{record['name']}.json"), record)
    sync(folder.shards)
    store(folder.progress, state)
    for record in records:
        folder.publish(record)


def recover(folder: Folder) -> dict[str, Any]:
    """Loads the checkpoint. Publishes the shards that were full by then, and forgets later ones."""
    state = load(folder.progress) or {"place": JobProgress(), "documents": 0, "skipped": 0, "splits": {}}
    for name, record in folder.records().items():
        split, _, number = name.partition("_")
        if int(number or 0) < state["splits"].get(split, [0])[0]:
            folder.publish(record)
        else:
            os.unlink(os.path.join(folder.shards, f"{name}.json"))
    return state


def run(job: Job, folder: Folder, bar: Callable[[str, int, int], Any]) -> int:
    """Writes every shard, and returns the number of records skipped."""
    state = recover(folder)
    progress, documents, skipped = JobProgress(*state["place"]), state["documents"], state["skipped"]
    splits: dict[str, _Split] = {}
    saving: Future[None] | None = None
    saver = ThreadPoolExecutor(1, "fastbpe-save")  # waiting for the disk must not stop the encoding

    def save() -> Future[None]:
        if saving is not None:
            saving.result()
        full = [writer for split in splits.values() for writer in split.full]
        growing = [split.writer for split in splits.values() if split.writer]
        for split in splits.values():
            split.full = []
        states = {name: split.state() for name, split in splits.items()}
        now = {"place": progress, "documents": documents, "skipped": skipped, "splits": states}
        return saver.submit(_commit, folder, now, full, growing)

    try:
        for name in job.settings.splits:
            splits[name] = _Split(job, folder, name, state["splits"].get(name, [0, 0, 0]))
        unsaved, due = 0, time.monotonic() + SAVE_SECONDS
        with (
            bar("encoding", job.size, progress.bytes) as shown,
            encoded(job.units(), progress, job.encoder, job.threads, folder.work) as blocks,
        ):
            for progress, block in blocks:
                for split in splits.values():
                    split.add(documents, block)
                documents, skipped = documents + len(block), skipped + block.skipped
                unsaved += block.data.nbytes
                shown.reach(progress.bytes)
                waiting = sum(len(split.full) for split in splits.values())
                wanted = waiting or unsaved > SAVE_BYTES or time.monotonic() > due
                if waiting > 4 or (wanted and (saving is None or saving.done())):
                    saving, unsaved, due = save(), 0, time.monotonic() + SAVE_SECONDS
            for split in splits.values():
                split.end_shard()
            save().result()
    finally:
        saver.shutdown()  # a save must end before the folder's lock is released
        for split in splits.values():
            if split.writer is not None:
                split.writer.close()
    return int(skipped)
