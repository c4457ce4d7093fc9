"""The formats of documents, and the reader that a file gets. Token shards are in `_shards`."""

from __future__ import annotations

from collections.abc import Callable

from fastbpe._documents.arrow import ArrowReader
from fastbpe._documents.csv import CsvReader
from fastbpe._documents.files import File
from fastbpe._documents.jsonl import JsonLinesReader
from fastbpe._documents.parquet import ParquetReader
from fastbpe._documents.reader import Reader
from fastbpe._documents.text import TextReader

_FORMATS: dict[str, tuple[Callable[[File], Reader], tuple[str, ...]]] = {
    "text": (TextReader, (".txt", ".text", ".md", ".rst")),
    "jsonl": (JsonLinesReader, (".jsonl", ".ndjson", ".json")),
    "csv": (CsvReader, (".csv", ".tsv")),
    "parquet": (ParquetReader, (".parquet", ".pq")),
    "arrow": (ArrowReader, (".arrow", ".arrows", ".feather", ".ipc")),
}
SUFFIXES = {name: suffixes for name, (_, suffixes) in _FORMATS.items()}
_BY_SUFFIX = {suffix: name for name, suffixes in SUFFIXES.items() for suffix in suffixes}


def reader_for(file: File, format: str | None) -> Reader:
    """The reader of the format that the user gave, or else of the file's suffix. It opens nothing."""
    if format is None and (format := _BY_SUFFIX.get(file.suffix)) in (None, "text"):
        return TextReader(file, "suffix" if format else "default")
    return _FORMATS[str(format)][0](file)
