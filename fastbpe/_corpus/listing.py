"""Which reader a file gets."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial

from fastbpe._documents.arrow import ArrowReader, ParquetReader
from fastbpe._documents.csv import CsvReader
from fastbpe._documents.files import File
from fastbpe._documents.finding import Finder
from fastbpe._documents.jsonl import JsonLinesReader
from fastbpe._documents.reader import Reader
from fastbpe._documents.storage import DEFAULT_STORAGE, Storage
from fastbpe._documents.text import TextReader
from fastbpe._documents.urls import name_of, shown
from fastbpe._shards import manifest
from fastbpe._shards.finding import Shards, is_companion, is_shard, meant_by
from fastbpe._shards.shard_formats import SHARD_FORMATS

# Each text format's reader, and the suffixes that choose it.
_TEXT: dict[str, tuple[Callable[[File], Reader], tuple[str, ...]]] = {
    "text": (TextReader, (".txt", ".text", ".md", ".rst")),
    "jsonl": (JsonLinesReader, (".jsonl", ".ndjson", ".json")),
    "csv": (CsvReader, (".csv", ".tsv")),
    "parquet": (ParquetReader, (".parquet", ".pq")),
    "arrow": (ArrowReader, (".arrow", ".arrows", ".feather", ".ipc")),
}
FORMATS = (*_TEXT, *SHARD_FORMATS)
_BY_SUFFIX = {suffix: name for name, (_, suffixes) in _TEXT.items() for suffix in suffixes}
# What lies beside the data in a dataset's folder, in lower case.
_NOT_DATA = {
    *("readme", "readme.md", "readme.rst", "readme.txt", "license", "license.md", "license.txt", "_success"),
    *("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"),
}


def readers_for(
    patterns: Iterable[str], format: str | None, storage: Storage = DEFAULT_STORAGE
) -> list[Reader]:
    """A reader for each file that the paths and globs name. A file that is named twice is read once."""
    shards = Shards(format)
    files: dict[str, File] = {}
    for pattern in patterns:
        found = _files_at(pattern, format, shards, storage)
        if not found:
            raise FileNotFoundError(f"found no files to read at {shown(pattern)!r}")
        for file in found:
            files.setdefault(file.path, file)
    return readers_of(files.values(), format, shards)


def readers_of(files: Iterable[File], format: str | None, shards: Shards | None = None) -> list[Reader]:
    shards = shards or Shards(format)
    return [
        shards.open(file)
        if format in SHARD_FORMATS or (format is None and is_shard(file))
        else _TEXT[format or _BY_SUFFIX.get(file.suffix, "text")][0](file)
        for file in files
    ]


def inputs_apart(patterns: list[str], format: str | None, output: str) -> list[str]:
    """The same inputs, without what an earlier run wrote to an output folder that lies among them."""
    if not os.path.isdir(output):
        return patterns
    paths = []
    for pattern in patterns:
        found = [] if "://" in pattern else _files_at(pattern, format, Shards(format, output))
        if not found and "://" not in pattern:
            raise FileNotFoundError(f"found no files to read at {pattern!r}, but for the output")
        paths += [file.path for file in found] or [pattern]
    return paths


def _bare(path: str) -> str:
    """A remote file is listed without its protocol, and without the rest of a chain of URLs."""
    return (path.partition("://")[2].partition("::")[0] if "://" in path else path).lstrip("/")


def _belongs(format: str | None, in_folders: set[str], file: File) -> bool:
    in_folders.add(_bare(file.path))
    if format not in _TEXT and file.name == manifest.NAME:
        return True
    if format in SHARD_FORMATS:
        return file.name.endswith(SHARD_FORMATS[format].suffix)
    known = _BY_SUFFIX.get(file.suffix)
    wanted = known is not None or is_shard(file) if format is None else known in (format, None, "text")
    return wanted and file.name.lower() not in _NOT_DATA


def _files_at(
    pattern: str, format: str | None, shards: Shards, storage: Storage = DEFAULT_STORAGE
) -> list[File]:
    walked: set[str] = set()
    if format not in _TEXT:
        shards.refuse_unfinished(pattern)
    listed = shards.apart(_find(meant_by(pattern), partial(_belongs, format, walked), storage))
    if format in _TEXT:
        return listed
    in_folders = [file for file in listed if _bare(file.path) in walked]
    named = set(listed) - set(in_folders)
    chosen = shards.for_training(in_folders)
    texts = [file for file in chosen if not is_shard(file)]
    # Among text, .bin files that show no sign of being shards are something else.
    if texts and not any(map(shards.recognises, filter(is_shard, chosen))):
        chosen = texts
    if any(map(is_shard, named)):
        named = {file for file in named if not is_companion(file)}
    return sorted([*named, *chosen], key=lambda file: file.path)


def _find(pattern: str, belongs: Callable[[File], bool], storage: Storage) -> list[File]:
    finder, found = Finder(storage), []
    for match in finder.matches(pattern):
        if not match.is_folder:
            found.append(match)
            continue
        for _, entries in finder.walk(match.path):
            entries[:] = [entry for entry in entries if not name_of(entry.path).startswith(".")]
            found += [entry for entry in entries if not entry.is_folder and belongs(File(entry.path, 0))]
    return sorted(finder.files(found), key=lambda file: file.path)
