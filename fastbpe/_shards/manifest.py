"""The manifest: what a folder of shards holds, and how it was made. docs/shards.md lists its fields."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import xxhash

from fastbpe._documents.files import File
from fastbpe._shards.shard_formats import SHARD_FORMATS

NAME = "manifest.json"
WORK = ".fastbpe"  # the folder of a job that has not finished
VERSION = 1
SHARD_NAME = re.compile(r"(train|val)(_\d{6,})?\.(bin|idx|ds)(\.index|\.metadata)?")

Manifest = dict[str, Any]
Record = dict[str, Any]  # one of its "shards"

_MARK = "fastbpe_manifest"
_COUNTS = {"documents": int, "tokens": int}
_SHAPE = {
    "vocabulary": {"name": str, "fingerprint": str},
    "settings": {"format": str, "dtype": str, "eos": int},
    "inputs": {"files": [{"name": str, "bytes": int}], "sample": int},
    "skipped": int,
    **_COUNTS,
    "shards": [{"name": str, "split": str, **_COUNTS, "files": [{"name": str, "bytes": int, "xxh128": str}]}],
}


def new_digest() -> Any:
    return xxhash.xxh3_128()


def describe_file(path: str, digest: Any = None) -> dict[str, Any]:
    """A file's entry in the manifest. It is read, unless its digest is at hand."""
    if digest is None:
        digest, room = new_digest(), memoryview(bytearray(min(os.path.getsize(path) + 1, 1 << 20)))
        with open(path, "rb", buffering=0) as file:
            while size := file.readinto(room):
                digest.update(room[:size])
    return {"name": os.path.basename(path), "bytes": os.path.getsize(path), "xxh128": digest.hexdigest()}


def assemble(head: dict[str, Any], shards: list[Record], skipped: int) -> Manifest:
    totals = {count: sum(shard[count] for shard in shards) for count in _COUNTS}
    return {_MARK: VERSION, **head, **totals, "skipped": skipped, "shards": shards}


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
    if fault := _misshapen(manifest, _SHAPE, "") or _inconsistent(manifest):
        raise ValueError(f"{file} is damaged: {fault}")
    return dict(manifest)


def read_in(folder: str) -> Manifest | None:
    path = os.path.join(folder, NAME)
    return read(File(path, os.path.getsize(path))) if os.path.isfile(path) else None


def _misshapen(value: Any, shape: Any, where: str) -> str | None:
    kind: Any = shape if isinstance(shape, type) else type(shape)
    if value.__class__ != kind:
        return f"{where.lstrip('.')} is missing or of the wrong type"
    faults: Iterator[str | None] = iter(())
    if isinstance(shape, dict):
        faults = (_misshapen(value.get(key), inner, f"{where}.{key}") for key, inner in shape.items())
    elif isinstance(shape, list):
        faults = (_misshapen(item, shape[0], f"{where}[{index}]") for index, item in enumerate(value))
    return next(filter(None, faults), None)


def _inconsistent(manifest: Manifest) -> str | None:
    settings, shards = manifest["settings"], manifest["shards"]
    if settings["format"] not in SHARD_FORMATS or settings["dtype"] not in ("uint16", "int32", "uint32"):
        return f"no format is {settings['format']!r} with ids of {settings['dtype']!r}"
    header, width = SHARD_FORMATS[settings["format"]].header_bytes, 2 if settings["dtype"] == "uint16" else 4
    for shard in shards:
        files = shard["files"]
        if len(files) < 2 or not all(SHARD_NAME.fullmatch(file["name"]) for file in files):
            return f"the files of {shard['name']!r} are not those of a shard"
        if files[0]["bytes"] != header + width * shard["tokens"]:
            return f"the size of {files[0]['name']} does not fit its count of tokens"
    for count in _COUNTS:
        if manifest[count] != sum(shard[count] for shard in shards):
            return f"the shards' {count} do not add up to the total"
    return None


def unfinished(folder: str) -> ValueError:
    return ValueError(f"the job in {folder} has not finished: run the same `fastbpe tokenize` again")


def expect_in(folder: str) -> Manifest:
    manifest = read_in(folder)
    if manifest is None:
        if WORK in os.listdir(folder):
            raise unfinished(folder)
        raise ValueError(f"{folder} has no readable {NAME} of fastbpe's")
    return manifest


def faults(
    folder: str, manifest: Manifest, checksums: bool, done: Callable[[int], object] = int
) -> Iterator[tuple[str, str]]:
    """The name of each file that is not as listed, and what is wrong. `done` is told the bytes checked."""
    listed = {file["name"]: file for shard in manifest["shards"] for file in shard["files"]}
    checked = 0
    for name, file in listed.items():
        path = os.path.join(folder, name)
        try:
            if (size := os.path.getsize(path)) != file["bytes"]:
                yield name, f"damaged: {size:,} bytes instead of {file['bytes']:,}"
            elif checksums and describe_file(path)["xxh128"] != file["xxh128"]:
                yield name, "damaged: the checksum differs"
        except FileNotFoundError:
            yield name, "missing"
        except OSError as error:
            yield name, f"unreadable: {error.strerror}"
        done(checked := checked + file["bytes"])
    for name in sorted(os.listdir(folder)):
        if SHARD_NAME.fullmatch(name) and name not in listed:  # a trainer's glob would pick it up
            yield name, "not in the manifest"
