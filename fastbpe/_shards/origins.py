"""Where each document of a shard came from, stored beside it.

    NAME.origins        a line for each document: {"input": 0, "file": "a.jsonl", "record": 17, "id": "x"}
    NAME.origins.index  the end of each line, as a little-endian uint64

`input` is the file's number among the manifest's inputs, which tells apart files of one name. The manifest's
`settings.origins` is the version of this format.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastbpe._documents.files import File
from fastbpe._documents.storage import join
from fastbpe._shards.manifest import Manifest, Record

VERSION = 1
ORIGINS = ".origins"

Origin = tuple[str, int, Any]  # the input file's name, the record, and the document's id or None


def origin_lines(number: int, name: str, records: Iterable[int], ids: Iterable[Any] | None) -> list[bytes]:
    """The lines for documents of the input file with this number and name."""
    start = f'{{"input": {number}, "file": {json.dumps(name)}, "record": '
    if ids is None:
        return [f"{start}{record}}}\n".encode() for record in records]
    pairs = zip(records, map(json.dumps, ids), strict=True)
    return [f'{start}{record}, "id": {id}}}\n'.encode() for record, id in pairs]


class StoredOrigins(NamedTuple):
    shard: File
    entries: list[dict[str, Any]]  # the manifest's, for the lines and for their index

    def read(self, start: int, stop: int) -> list[Origin]:
        """Those of a range of the shard's documents."""
        if start >= stop:
            return []
        lines, index = (
            File(join(self.shard.folder, entry["name"]), entry["bytes"], storage=self.shard.storage)
            for entry in self.entries
        )
        ends = np.frombuffer(index.read(8 * max(start - 1, 0), 8 * stop), "<u8")
        text = lines.read(int(ends[0]) if start else 0, int(ends[-1]))
        try:
            found = [
                (line["file"], line["record"], line.get("id")) for line in map(json.loads, text.splitlines())
            ]
        except (ValueError, KeyError, TypeError):
            found = []
        if len(found) != stop - start:
            raise ValueError(f"{lines} or its index is damaged at documents {start:,} to {stop:,}")
        return found


def stored_origins(shard: File, manifest: Manifest, record: Record) -> StoredOrigins | None:
    """The origins of the shard with this file of ids; None if its job kept none. Nothing is opened yet."""
    if "origins" not in record:
        return None
    if (version := manifest["settings"].get("origins")) != VERSION:
        raise ValueError(
            f"{shard} has origins of version {version!r}, and this fastbpe reads version {VERSION}"
        )
    return StoredOrigins(shard, record["origins"])
