"""Tells which files are shards, and which shards a folder stands for. It opens only manifests."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from contextlib import suppress

from fastbpe._documents.backends import Entry
from fastbpe._documents.files import File, entry_at, stat
from fastbpe._documents.storage import DEFAULT_STORAGE, Storage
from fastbpe._documents.urls import is_remote, join, shown, split
from fastbpe._shards import manifest
from fastbpe._shards.arrays import map_reads
from fastbpe._shards.detection import looks_like_a_shard, optional_sibling
from fastbpe._shards.reader import DetectingReader, ListedReader, ShardReader, as_listed

_COMPANIONS = (
    *(".idx", ".bin.index", ".ds.index", ".ds.metadata", ".ds.loss"),
    *(".origins", ".origins.index"),
)


def is_shard(file: File) -> bool:
    return file.name.endswith((".bin", ".ds"))


def is_companion(file: File) -> bool:
    """Whether this is an index or metadata that belongs to a shard."""
    return file.name.endswith(_COMPANIONS) or file.name in (manifest.NAME, "meta.pkl")


def meant_by(pattern: str) -> str:
    """The `.bin` path for the path of a Megatron `.idx`. Any other pattern is returned as it is."""
    protocol, path, rest = split(pattern)
    data = f"{protocol}{path.removesuffix('.idx')}.bin{rest}"
    may_exist = protocol or glob.has_magic(path) or os.path.isfile(data)
    return data if path.endswith(".idx") and may_exist else pattern


def at_prefix(pattern: str, storage: Storage) -> list[Entry]:
    """The `.bin` file, if a path that matches nothing is a Megatron prefix."""
    protocol, path, rest = split(pattern)
    if not protocol:
        path = os.path.abspath(os.path.expanduser(path))
    elif "*" in path:
        return []
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return [entry_at(f"{protocol}{path}{suffix}{rest}", storage) for suffix in (".bin", ".idx")][:1]
    return []


class Shards:
    """Makes the readers of shards. Each folder's manifest is read once.

    Args:
        output: A folder that shards are being written to. They are not input.
    """

    def __init__(self, format: str | None, output: str | None = None) -> None:
        self._format, self._output = format, output and _canonical(output)
        self._manifests: dict[str, manifest.Manifest | None] = {}
        self._records: dict[tuple[str, str], manifest.Record] = {}  # by folder and name
        self._first_readers: dict[tuple[str, str], DetectingReader] = {}  # by folder and suffix

    def _is_output(self, folder: str) -> bool:
        return self._output is not None and _canonical(folder) == self._output

    def apart(self, files: list[File]) -> list[File]:
        """The files, without the shards and the manifest in the output folder."""
        ours = (
            file for file in files if file.name == manifest.NAME or manifest.SHARD_NAME.fullmatch(file.name)
        )
        written = {file for file in ours if self._is_output(file.folder)}
        return [file for file in files if file not in written]

    def refuse_unfinished(self, folder: str, storage: Storage = DEFAULT_STORAGE) -> None:
        """Raises if a `tokenize` job has started in this folder and has not written its manifest."""
        if self._manifests.get(folder) or self._is_output(folder):
            return
        # Web servers often forbid any name that starts with a dot.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            entry_at(join(folder, manifest.WORK), storage)
            if stat(join(folder, manifest.NAME), storage) is None:
                raise manifest.unfinished(shown(folder))

    def listing(self, file: File) -> manifest.Manifest | None:
        """The manifest in this file's folder, if fastbpe wrote one."""
        folder = file.folder
        if folder not in self._manifests:
            source = None
            if not self._is_output(folder):
                source = file if file.name == manifest.NAME else optional_sibling(file, manifest.NAME)
            found = self._manifests[folder] = manifest.read(source) if source else None
            for record in found["shards"] if found else ():
                self._records[folder, record["files"][0]["name"]] = record
        return self._manifests[folder]

    def for_training(self, files: Sequence[File]) -> list[File]:
        """The files to read. In a folder with a manifest, these are only its training shards."""
        manifests = {file.folder: file for file in files if file.name == manifest.NAME}
        samples = {file.folder: file for file in files if is_shard(file)} | manifests
        listings = {folder: self.listing(file) for folder, file in samples.items()}
        for folder, file in samples.items():
            self.refuse_unfinished(folder, file.storage)
        at_hand = {file.path: file for file in files}
        chosen = []
        for file in files:
            listing = listings.get(file.folder)
            if listing is None and file.name != manifest.NAME:
                chosen.append(file)
            elif listing is not None and file is samples[file.folder]:
                chosen += _training_shards(listing, file, at_hand)
        return chosen

    def recognises(self, file: File) -> bool:
        """Whether anything besides the `.bin` suffix shows that the file is a shard. It may open the file."""
        return bool(file.suffix == ".ds" or self.listing(file) or looks_like_a_shard(file))

    def open(self, file: File) -> ShardReader:
        listing, record = self.listing(file), self._records.get((file.folder, file.name))
        if listing is None or record is None:
            reader = DetectingReader(file, self._format, self._first_readers.get((file.folder, file.suffix)))
            self._first_readers.setdefault((file.folder, file.suffix), reader)
            return reader
        if self._format not in (None, format := listing["settings"]["format"]):
            raise ValueError(f"{file} is a {format} shard, not a {self._format} one")
        return ListedReader(file, listing, record)


def _canonical(folder: str) -> str:
    return folder.rstrip("/") if is_remote(folder) else os.path.realpath(folder)


def _training_shards(listing: manifest.Manifest, beside: File, at_hand: dict[str, File]) -> list[File]:
    def find(entry: manifest.Record) -> File:
        file = at_hand.get(join(beside.folder, entry["name"])) or beside.sibling(entry["name"])
        return as_listed(file, beside.folder, entry)

    entries = [record["files"][0] for record in listing["shards"] if record["split"] == "train"]
    return map_reads(find, entries, beside.remote)
