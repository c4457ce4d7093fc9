"""Which reader a file gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fastbpe._corpus.arrow import ArrowReader, ParquetReader
from fastbpe._corpus.files import File, find
from fastbpe._corpus.jsonl import JsonLinesReader
from fastbpe._corpus.reader import Reader
from fastbpe._corpus.tables import TableReader
from fastbpe._corpus.text import TextReader

# Each format's reader, and the suffixes that choose it.
FORMATS: dict[str, tuple[Callable[[File], Reader], tuple[str, ...]]] = {
    "text": (TextReader, (".txt", ".text", ".md", ".rst")),
    "jsonl": (JsonLinesReader, (".jsonl", ".ndjson", ".json")),
    "csv": (TableReader, (".csv", ".tsv")),
    "parquet": (ParquetReader, (".parquet", ".pq")),
    "arrow": (ArrowReader, (".arrow", ".arrows", ".feather", ".ipc")),
}
_BY_SUFFIX = {suffix: name for name, (_, suffixes) in FORMATS.items() for suffix in suffixes}
# What lies beside the data in a dataset's folder, in lower case.
_NOT_DATA = {
    *("readme", "readme.md", "readme.rst", "readme.txt", "license", "license.md", "license.txt", "_success"),
    *("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"),
}


def readers_for(patterns: Iterable[str], format: str | None) -> list[Reader]:
    """A reader for each file that the paths and globs name. A file that is named twice is read once."""

    def belongs(file: File) -> bool:
        known = _BY_SUFFIX.get(file.suffix)
        wanted = known is not None if format is None else known in (format, None, "text")
        return wanted and file.name.lower() not in _NOT_DATA

    files: dict[str, File] = {}
    for pattern in patterns:
        for file in find(pattern, belongs):
            files.setdefault(file.path, file)
    return [FORMATS[format or _BY_SUFFIX.get(file.suffix, "text")][0](file) for file in files.values()]
