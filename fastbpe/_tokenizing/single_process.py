"""A job in one process: shards are written as the ids come, and the progress is saved as they grow."""

from __future__ import annotations

import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from fastbpe._documents.block import Block
from fastbpe._shards.manifest import Record, misshapen
from fastbpe._shards.writer import ENDS, ShardWriter
from fastbpe._tokenizing.block_encoder import BlockEncoder
from fastbpe._tokenizing.folder import PROGRESS, Folder
from fastbpe._tokenizing.job import Job, members
from fastbpe._tokenizing.ordered import encoded, encoded_from_this_thread
from fastbpe._tokenizing.parts import Encode
from fastbpe._tokenizing.progress import JobProgress
from fastbpe._util.progress import byte_bar

SAVE_BYTES = 32 << 20  # of ids between two saves, if the disk keeps up
SAVE_SECONDS = 5.0


def encoding(job: Job, folder: Folder) -> Encode:
    """What encodes the job's parts in this process."""
    readers = {reader.number: reader for reader in job.inputs.readers}
    encoder = BlockEncoder(job.encoding, job.settings, readers, job.inputs.options, job.input_numbers)
    if not job.inputs.repeatable:
        return partial(encoded_from_this_thread, encoder, job.threads)
    return partial(encoded, encoder, job.threads, None if folder.work.remote else folder.work.root)


class _Split:
    """The shards of the training or the validation documents."""

    def __init__(self, job: Job, folder: Folder, split: str, saved: list[int]) -> None:
        self._settings, self._folder, self._split = job.settings, folder, split
        self._number, *written = saved
        self.writer = self._open(*written) if any(written) else None
        self.full: list[ShardWriter] = []  # since the last save

    def _open(self, *written: int) -> ShardWriter:
        settings, store = self._settings, self._folder.shards
        name = settings.shard_name(self._split, self._number)
        return ShardWriter(
            settings.shard_format, settings.dtype, store, name, bool(settings.origins), *written
        )

    def add(self, ids: Block, origins: Block | None) -> None:
        start = 0
        while start < len(ids):
            self.writer = self.writer or self._open()
            stop = self._settings.fitting(ids.offsets, start, self.writer.tokens)
            self.writer.write(ids.slice(start, stop), origins and origins.slice(start, stop))
            if stop < len(ids):
                self.end_shard()
            start = stop

    def end_shard(self) -> None:
        if self.writer is not None:
            self.writer.close()
            self.full.append(self.writer)
            self.writer, self._number = None, self._number + 1

    def state(self) -> list[int]:
        return [self._number, *(self.writer.checkpoint() if self.writer else ())]


def _commit(
    folder: Folder, state: dict[str, Any], full: list[ShardWriter], growing: list[ShardWriter]
) -> None:
    """Saves a checkpoint, then publishes the full shards. A resume truncates any later ones."""
    records = [writer.finish(folder.vocabulary) for writer in full]
    for writer in growing:
        writer.flush()
    for record in records:
        folder.shards.save(f"{record['name']}.json", record)
    folder.shards.sync()
    folder.work.save(PROGRESS, state)
    for record in records:
        folder.publish(record)
        folder.shards.remove(record["name"] + ENDS)


def recover(job: Job, folder: Folder) -> dict[str, Any]:
    """Loads the checkpoint. Publishes the shards that were full by then, and forgets later ones."""
    splits = {split: [job.first_shards[split]] for split in job.settings.splits}
    state = {"place": JobProgress(), "documents": job.first_document, "skipped": 0, "splits": splits}
    if PROGRESS in folder.work.names():
        shape = {
            "place": [int],
            "documents": int,
            "skipped": int,
            "splits": {split: [int] for split in splits},
        }
        state = folder.work.load(PROGRESS, partial(misshapen, shape=shape))
        splits = state["splits"]
    for name, record in folder.records().items():
        split, _, number = name.partition("_")
        if int(number or 0) < splits.get(split, [0])[0]:
            folder.publish(record)
        else:
            folder.shards.remove(f"{name}.json")
    return state


def run(job: Job, folder: Folder, shown: bool) -> tuple[list[Record], Counter[str]]:
    """Writes every shard. Returns what `Folder.finish` takes."""
    settings, state = job.settings, recover(job, folder)
    progress, documents = JobProgress(*state["place"]), state["documents"]
    left_out = Counter(skipped=state["skipped"], filtered=state.get("filtered", 0))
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
        now = {"place": progress, "documents": documents, **left_out, "splits": states}
        return saver.submit(_commit, folder, now, full, growing)

    try:
        for name in settings.splits:
            splits[name] = _Split(job, folder, name, state["splits"][name])
        unsaved, due = 0, time.monotonic() + SAVE_SECONDS
        with (
            byte_bar(shown, "encoding", job.inputs.size, progress.bytes) as bar,
            encoding(job, folder)(job.inputs.parts(), progress) as blocks,
        ):
            for progress, block in blocks:
                held_out = block.held_out
                if held_out is None and settings.validation:
                    held_out = settings.held_out_by_position(documents, len(block))
                if held_out is None or not held_out.any():  # this thread's copies limit the whole job
                    splits["train"].add(block.ids, block.origins)
                else:
                    for name, split in splits.items():
                        chosen = members(held_out, name)
                        split.add(block.ids.take(chosen), block.origins and block.origins.take(chosen))
                documents += len(block)
                left_out["skipped"] += block.ids.skipped
                left_out["filtered"] += block.ids.filtered
                unsaved += block.weight
                bar.reach(progress.bytes)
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
    return list(folder.records().values()), left_out
