"""Writes one shard in bounded memory, and can resume it from a checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import Block
from fastbpe._shards.manifest import Record, describe_file, new_digest
from fastbpe._shards.shard_formats import ShardFormat, little
from fastbpe._util.atomic import sync

if TYPE_CHECKING:
    from numpy.typing import NDArray


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Adds the file's name to an OSError, since a failed write has none."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path
        raise


def write_all(file: IO[bytes], data: Any) -> None:
    """Writes to an unbuffered file, which may take less than it is given."""
    rest = np.frombuffer(data, np.uint8).data
    with naming(file.name):
        while rest:
            rest = rest[file.write(rest) :]


class ShardWriter:
    """Appends ids to their file, and the documents' ends to a scratch file, which becomes the index.

    Args:
        stem: The shard's path, without a suffix.
        documents, tokens: How much of the files that are there to keep.
    """

    def __init__(
        self, shard_format: ShardFormat, dtype: str, stem: str, documents: int = 0, tokens: int = 0
    ) -> None:
        self.documents, self.tokens = documents, tokens
        self.paths = stem + shard_format.suffix, stem + ".ends"
        self._format, self._dtype, self._stem = shard_format, dtype, stem
        # A header is written last, so a file that has one is hashed afterwards.
        self._digest = None if shard_format.header_bytes or documents else new_digest()
        self._files: list[IO[bytes]] = []
        sizes = shard_format.header_bytes + tokens * little(dtype).itemsize, 8 * documents
        try:
            for path, size in zip(self.paths, sizes, strict=True):
                self._files.append(file := open(path, "r+b" if documents else "wb", buffering=0))  # noqa: SIM115
                if documents and file.seek(0, os.SEEK_END) < size:
                    raise ValueError(f"{path} has lost data since the job stopped: use an empty folder")
                with naming(path):
                    file.truncate(file.seek(size))
        except BaseException:
            self.close()
            raise

    def write(self, block: Block) -> None:
        if len(block.data) > self._format.longest_document < np.diff(block.offsets).max():
            raise ValueError(f"a document has more ids than this format's {self._format.longest_document}")
        ids = np.ascontiguousarray(block.data, little(self._dtype))
        write_all(self._files[0], ids)
        write_all(self._files[1], (block.offsets[1:] + self.tokens).astype("<i8"))
        if self._digest is not None:
            self._digest.update(ids)
        self.documents += len(block)
        self.tokens += len(ids)

    def flush(self) -> None:
        """Waits until what has been written is on the disk. Another thread may go on writing."""
        for path in self.paths:
            sync(path)
        if self._digest is not None and hasattr(os, "posix_fadvise"):
            # The ids are not read again: their pages can serve the next ones, and not push out the input.
            with open(self.paths[0], "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        for file in self._files:
            file.close()

    def finish(self, vocabulary: str) -> Record:
        """Completes the shard's files on the disk, and describes them. The ids are the first."""
        self.close()
        with open(self.paths[0], "r+b", buffering=0) as file:
            write_all(file, self._format.header(self._dtype, self.tokens))
        files = [describe_file(self.paths[0], self._digest)]
        companions = self._format.companions(self._dtype, vocabulary, self.documents, self.tokens, self._ends)
        for suffix, pieces in companions.items():
            with open(self._stem + suffix, "wb", buffering=0) as file:
                for piece in pieces:
                    write_all(file, piece)
            files.append(describe_file(file.name))
            sync(file.name)
        sync(self.paths[0])
        name = os.path.basename(self._stem)
        return {"name": name, "documents": self.documents, "tokens": self.tokens, "files": files}

    def _ends(self) -> Iterator[NDArray[np.int64]]:
        with open(self.paths[1], "rb") as file:
            while piece := file.read(1 << 21):
                yield np.frombuffer(piece, "<i8")
