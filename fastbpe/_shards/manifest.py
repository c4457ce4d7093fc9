"""The manifest: what a folder of shards holds, and how it was made. docs/shards.md lists its fields."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from fastbpe._documents.files import File
from fastbpe._documents.finding import names_in
from fastbpe._documents.storage import Storage, shown
from fastbpe._shards.checksums import Entry, describe_file
from fastbpe._shards.shard_formats import SHARD_FORMATS
from fastbpe._shards.store import Store, open_store

NAME = "manifest.json"
WORK = ".fastbpe"  # the folder of a job that has not finished
VERSION = 1
STRAY = "not in the manifest"
SHARD_NAME = re.compile(r"(train|val)(_\d{6,})?\.(bin|idx|ds|origins)(\.index|\.metadata)?")

Manifest = dict[str, Any]
Record = dict[str, Any]  # one of its "shards"

_MARK = "fastbpe_manifest"
_COUNTS = {"documents": int, "tokens": int}
_ENTRY = {"name": str, "bytes": int, "xxh128": str}
_RECORD = {"name": str, **_COUNTS, "files": [_ENTRY]}
HEAD_SHAPE = {
    "vocabulary": {"name": str, "fingerprint": str},
    "settings": {"format": str, "dtype": str, "eos": int},
    "inputs": {"files": [{"name": str, "bytes": int}], "sample": int},
}
_SHAPE = {**HEAD_SHAPE, "skipped": int, **_COUNTS, "shards": [{**_RECORD, "split": str}]}


def assemble(head: dict[str, Any], shards: list[Record], left_out: dict[str, int]) -> Manifest:
    totals = {count: sum(shard[count] for shard in shards) for count in _COUNTS}
    return {_MARK: VERSION, **head, **totals, **left_out, "shards": shards}


def entries(record: Record) -> list[Entry]:
    """Every file of a shard. The ids are the first."""
    return [*record["files"], *record.get("origins", ())]


def files_of(manifest: Manifest) -> dict[str, Entry]:
    """Every file that it lists, by name."""
    return {entry["name"]: entry for shard in manifest["shards"] for entry in entries(shard)}


def read(file: File) -> Manifest | None:
    """None if the file is some other program's."""
    with file.open() as stream:
        if _MARK.encode() not in stream.read(1024):
            return None
        stream.seek(0)
        try:
            manifest = json.load(stream)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{file} is damaged: {error}") from None
    version = manifest.get(_MARK) if isinstance(manifest, dict) else None
    if version != VERSION:
        raise ValueError(f"{file} has version {version!r}, and this fastbpe reads version {VERSION}")
    if fault := misshapen(manifest, _SHAPE) or _inconsistent(manifest):
        raise ValueError(f"{file} is damaged: {fault}")
    return dict(manifest)


def read_in(folder: str, storage: Storage | None = None) -> Manifest | None:
    """Our manifest in the folder at a path or URL, if there is one."""
    file = open_store(folder, storage).file(NAME)
    return read(file) if file else None


def record_fault(record: Any, name: str | None = None) -> str | None:
    """What is wrong with the description of a shard. A sound one names only that shard's own files."""
    if fault := misshapen(record, _RECORD) or misshapen(record.get("origins", []), [_ENTRY], "origins"):
        return fault
    names = [entry["name"] for entry in entries(record)]
    own = all(SHARD_NAME.fullmatch(file) and file.partition(".")[0] == record["name"] for file in names)
    if (
        not own
        or name not in (None, record["name"])
        or len(record["files"]) < 2
        or len(record.get("origins", "..")) != 2
    ):
        return f"the files of {record['name']!r} are not those of a shard"
    return None


def misshapen(value: Any, shape: Any, where: str = "") -> str | None:
    """Where a JSON value differs from a shape, which has types for values and one item for a list."""
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if value.__class__ != kind:
        return f"{where.lstrip('.')} is missing or of the wrong type"
    faults: Iterator[str | None] = iter(())
    if isinstance(shape, dict):
        faults = (misshapen(value.get(key), inner, f"{where}.{key}") for key, inner in shape.items())
    elif isinstance(shape, list):
        faults = (misshapen(item, shape[0], f"{where}[{index}]") for index, item in enumerate(value))
    return next(filter(None, faults), None)


def _inconsistent(manifest: Manifest) -> str | None:
    settings, shards = manifest["settings"], manifest["shards"]
    if not isinstance(manifest["vocabulary"].get("meaning", ""), str):  # older manifests have none
        return "vocabulary.meaning is of the wrong type"
    if settings["format"] not in SHARD_FORMATS or settings["dtype"] not in ("uint16", "int32", "uint32"):
        return f"no format is {settings['format']!r} with ids of {settings['dtype']!r}"
    header, width = SHARD_FORMATS[settings["format"]].header_bytes, 2 if settings["dtype"] == "uint16" else 4
    for shard in shards:
        if fault := record_fault(shard):
            return fault
        files = shard["files"]
        if files[0]["bytes"] != header + width * shard["tokens"]:
            return f"the size of {files[0]['name']} does not fit its count of tokens"
    for count in _COUNTS:
        if manifest[count] != sum(shard[count] for shard in shards):
            return f"the shards' {count} do not add up to the total"
    return None


def unfinished(folder: str) -> ValueError:
    return ValueError(f"the job in {shown(folder)} has not finished: run the same `fastbpe tokenize` again")


def expect_in(folder: str, storage: Storage | None = None) -> Manifest:
    manifest = read_in(folder, storage)
    if manifest is None:
        store = open_store(folder, storage)
        if WORK in names_in(store.root, store.storage):  # raises if there is no such folder
            raise unfinished(folder)
        raise ValueError(f"{shown(folder)} has no readable {NAME} of fastbpe's")
    return manifest


def faults(
    folder: Store | str, manifest: Manifest, checksums: bool, done: Callable[[int], object] = int
) -> Iterator[tuple[str, str]]:
    """The name of each file that is not as listed, and what is wrong. `done` is told the bytes checked."""
    store = folder if isinstance(folder, Store) else open_store(folder)

    def check(entry: Entry) -> str | None:
        try:
            if (file := store.file(entry["name"])) is None:
                return "missing"
            if file.size != entry["bytes"]:
                return f"damaged: {file.size:,} bytes instead of {entry['bytes']:,}"
            if checksums and describe_file(file)["xxh128"] != entry["xxh128"]:
                return "damaged: the checksum differs"
        except OSError as error:
            if not checksums:  # a job must not take a failed request for a lost shard
                raise
            return f"unreadable: {error.strerror}"
        return None

    listed, checked = files_of(manifest), 0
    for entry, fault in zip(listed.values(), store.map(check, listed.values()), strict=True):
        if fault:
            yield entry["name"], fault
        done(checked := checked + entry["bytes"])
    for name in store.names():
        if SHARD_NAME.fullmatch(name) and name not in listed:  # a trainer's glob would pick it up
            yield name, STRAY
