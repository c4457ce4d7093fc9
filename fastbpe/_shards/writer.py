"""Writes one shard in bounded memory, and can resume it from a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._documents.block import Block
from fastbpe._documents.files import File
from fastbpe._shards.appender import Appender
from fastbpe._shards.checksums import Checksum, Entry, describe_file
from fastbpe._shards.manifest import Record
from fastbpe._shards.origins import ORIGINS
from fastbpe._shards.shard_formats import Ends, ShardFormat, little
from fastbpe._shards.store import Store, naming, write_all
from fastbpe._util.atomic import sync

if TYPE_CHECKING:
    from numpy.typing import NDArray

ENDS = ".ends"


class ShardContent(NamedTuple):
    """What the files beside a shard's ids are made from."""

    name: str
    dtype: str
    documents: int
    tokens: int
    ends: Ends


def finish_shard(
    store: Store, shard_format: ShardFormat, vocabulary: str, shard: ShardContent, ids: Entry
) -> Record:
    """Writes the files that go beside the ids, and describes the shard."""
    companions = shard_format.companions(shard.dtype, vocabulary, shard.documents, shard.tokens, shard.ends)
    files = [ids, *(store.write(shard.name + suffix, chunks) for suffix, chunks in companions.items())]
    return {"name": shard.name, "documents": shard.documents, "tokens": shard.tokens, "files": files}


class ShardWriter:
    """Appends ids to their file, and the documents' ends to a scratch file, which becomes the index.

    Args:
        store: A folder on a mounted file system.
        origins: Whether each block comes with its documents' lines for the origins.
        documents, tokens, origin_bytes: How much of the files that are there to keep.
    """

    def __init__(
        self,
        shard_format: ShardFormat,
        dtype: str,
        store: Store,
        name: str,
        origins: bool,
        documents: int = 0,
        tokens: int = 0,
        origin_bytes: int = 0,
    ) -> None:
        self.documents, self.tokens, self.origin_bytes = documents, tokens, origin_bytes
        self._format, self._dtype, self._store, self._name = shard_format, dtype, store, name
        # A header is written last, so a file that has one is hashed afterwards.
        self._checksum = None if shard_format.header_bytes or documents else Checksum()
        ids_bytes = shard_format.header_bytes + tokens * little(dtype).itemsize
        sizes = {shard_format.suffix: ids_bytes, ENDS: 8 * documents}
        if origins:
            sizes |= {ORIGINS: origin_bytes, f"{ORIGINS}.index": 8 * documents}
        self.paths = [store.path(name + suffix) for suffix in sizes]
        self._files: list[IO[bytes]] = []
        with ExitStack() as stack:
            for path, size in zip(self.paths, sizes.values(), strict=True):
                file = stack.enter_context(open(path, "r+b" if documents else "wb", buffering=0))
                if documents and file.seek(0, os.SEEK_END) < size:
                    raise ValueError(f"{path} has lost data since the job stopped: use an empty folder")
                with naming(path):
                    file.truncate(file.seek(size))
                self._files.append(file)
            self._ids = stack.enter_context(closing(Appender(self._files[0], self._checksum)))
            self._open = stack.pop_all()

    def write(self, block: Block, origins: Block | None) -> None:
        self._format.check_lengths(np.diff(block.offsets))
        ids = np.ascontiguousarray(block.data, little(self._dtype))
        self._ids.append(ids)
        write_all(self._files[1], (block.offsets[1:] + self.tokens).astype("<i8"))
        if origins is not None:
            write_all(self._files[2], origins.data)
            write_all(self._files[3], (origins.offsets[1:] + self.origin_bytes).astype("<i8"))
            self.origin_bytes += len(origins.data)
        self.documents += len(block)
        self.tokens += len(ids)

    def checkpoint(self) -> list[int]:
        """What a resume needs to keep all that was written, once `flush` has returned."""
        self._ids.send()
        return [self.documents, self.tokens, self.origin_bytes]

    def flush(self) -> None:
        """Waits until all before the last checkpoint is on the disk. Another thread may go on writing."""
        self._ids.wait()
        for path in self.paths:
            sync(path)

    def close(self) -> None:
        self._open.close()

    def finish(self, vocabulary: str) -> Record:
        """Completes the shard's files on the disk, and describes them. The ids are the first."""
        self.close()
        self._ids.wait()
        with open(self.paths[0], "r+b", buffering=0) as file:
            write_all(file, self._format.header(self._dtype, self.tokens))
        self.flush()
        ids, _, *origins = (File(path, os.path.getsize(path)) for path in self.paths)
        entry = self._checksum.entry(ids.name) if self._checksum else describe_file(ids)
        shard = ShardContent(self._name, self._dtype, self.documents, self.tokens, self._ends)
        record = finish_shard(self._store, self._format, vocabulary, shard, entry)
        return {**record, "origins": list(map(describe_file, origins))} if origins else record

    def _ends(self) -> Iterator[NDArray[np.int64]]:
        with open(self.paths[1], "rb") as file:
            while piece := file.read(1 << 21):
                yield np.frombuffer(piece, "<i8")
