"""Recognises shards, and detects their format from a manifest, an index or the content."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence

from fastbpe._documents.files import File, stat
from fastbpe._shards import manifest
from fastbpe._shards.reader import DelimitedReader, EndsReader, MegatronReader, ShardReader, open_arrays
from fastbpe._shards.shard_formats import LLMC_HEADER, LLMC_KINDS, SHARD_FORMATS

_COMPANIONS = (".idx", ".bin.index", ".ds.index", ".ds.metadata", ".ds.loss")
# The id that llm.c puts before each document: GPT-2's in uint16 shards, and Llama 3's in uint32 shards.
_LLMC_DELIMITERS = {"uint16": 50256, "uint32": 128000}


def is_shard(file: File) -> bool:
    return file.name.endswith((".bin", ".ds"))


def is_companion(file: File) -> bool:
    """Whether this is an index or metadata that belongs to a shard."""
    return file.name.endswith(_COMPANIONS) or file.name in (manifest.NAME, "meta.pkl")


def meant_by(pattern: str) -> str:
    """The `.bin` path for a Megatron prefix or `.idx` path. Any other pattern is returned as it is."""
    prefix = pattern.removesuffix(".idx")
    has_both = os.path.isfile(f"{prefix}.bin") and os.path.isfile(f"{prefix}.idx")
    if prefix != pattern and (has_both or glob.has_magic(prefix) or "://" in prefix):
        return f"{prefix}.bin"
    return f"{prefix}.bin" if has_both and not os.path.lexists(prefix) else pattern


def _folder_of(file: File) -> str:
    return file.path.rpartition("/")[0]


def _megatron_index(file: File) -> File | None:
    return stat(file.path.removesuffix(".bin") + ".idx")


class Shards:
    """Opens shards. Each folder's manifest is read once.

    Args:
        output: A folder that shards are being written to. They are not input.
    """

    def __init__(self, format: str | None, output: str | None = None) -> None:
        self._format, self._output = format, output and os.path.realpath(output)
        self._manifests: dict[str, manifest.Manifest | None] = {}
        self._records: dict[str, manifest.Record] = {}

    def _is_output(self, folder: str) -> bool:
        return self._output is not None and os.path.realpath(folder) == self._output

    def apart(self, files: list[File]) -> list[File]:
        """The files, without the shards and the manifest in the output folder."""
        ours = (
            file for file in files if file.name == manifest.NAME or manifest.SHARD_NAME.fullmatch(file.name)
        )
        written = {file for file in ours if self._is_output(_folder_of(file))}
        return [file for file in files if file not in written]

    def refuse_unfinished(self, folder: str) -> None:
        """Raises if a `tokenize` job has started in this folder and has not written its manifest."""
        working, listed = (os.path.exists(f"{folder}/{name}") for name in (manifest.WORK, manifest.NAME))
        if working and not listed and not self._is_output(folder):
            raise manifest.unfinished(folder)

    def listing(self, file: File) -> manifest.Manifest | None:
        """The manifest in this file's folder, if fastbpe wrote one."""
        folder = _folder_of(file)
        if folder not in self._manifests:
            source = None if self._is_output(folder) else stat(f"{folder}/{manifest.NAME}")
            found = self._manifests[folder] = manifest.read(source) if source else None
            for shard in found["shards"] if found else ():
                self._records[f"{folder}/{shard['files'][0]['name']}"] = shard
        return self._manifests[folder]

    def for_training(self, files: Sequence[File]) -> list[File]:
        """The files to read. In a folder with a manifest, these are only its training shards."""
        chosen = []
        with_shards = {_folder_of(file) for file in files if is_shard(file) or file.name == manifest.NAME}
        for folder in with_shards:
            self.refuse_unfinished(folder)
        for file in files:
            folder = _folder_of(file)
            listing = self.listing(file) if folder in with_shards else None
            if listing is None:
                chosen += [file] if file.name != manifest.NAME else []
            elif file.name == manifest.NAME:
                shards = [shard for shard in listing["shards"] if shard["split"] == "train"]
                chosen += [_manifest_file(folder, shard["files"][0]) for shard in shards]
        return chosen

    def recognises(self, file: File) -> bool:
        """Whether anything besides the `.bin` suffix shows that the file is a shard."""
        if file.suffix == ".ds" or self.listing(file) or _megatron_index(file):
            return True
        return bool(_llmc_header(file) or _ends_as_gpt2(file))

    def open(self, file: File) -> ShardReader:
        listing, record = self.listing(file), self._records.get(file.path)
        if listing is None or record is None:
            return self._open_without_manifest(file)
        format, dtype = listing["settings"]["format"], listing["settings"]["dtype"]
        if self._format not in (None, format):
            raise ValueError(f"{file} is a {format} shard, not a {self._format} one")
        file, index = (_manifest_file(_folder_of(file), entry) for entry in record["files"][:2])
        reader: ShardReader
        if format == "megatron":
            reader = MegatronReader(file, index)
        else:
            reader = EndsReader(file, index, dtype, SHARD_FORMATS[format].header_bytes)
        reader.vocabulary, reader.split = listing["vocabulary"]["fingerprint"], record["split"]
        return reader

    def _open_without_manifest(self, file: File) -> ShardReader:
        """Opens a shard that no manifest describes."""
        format = self._format or ("datatrove" if file.suffix == ".ds" else None)
        if format in (None, "megatron") and (index := _megatron_index(file)):
            return MegatronReader(file, index)
        if format == "megatron":
            raise FileNotFoundError(f"{file} has no .idx file beside it")
        index = stat(f"{file.path}.index")
        dtype, header_bytes, delimiter = "uint16", 0, None
        if format == "datatrove":
            dtype = _datatrove_dtype(file, index)
        elif format != "nanogpt" and (header := _llmc_header(file)):
            (dtype, tokens), header_bytes = header, LLMC_HEADER.size
            if file.size != header_bytes + tokens * (2 if dtype == "uint16" else 4):
                raise ValueError(f"{file} is damaged: its {file.size:,} bytes are not {tokens:,} ids")
            with open_arrays(file) as data:
                expected = _LLMC_DELIMITERS[dtype]
                delimiter = (
                    expected if expected in data.array(dtype, header_bytes, 0, min(tokens, 1 << 21)) else None
                )
        elif format == "llmc":
            raise ValueError(f"{file} does not start with llm.c's header")
        if index:
            return EndsReader(file, index, dtype, header_bytes)
        if not header_bytes and _ends_as_gpt2(file):
            delimiter = _LLMC_DELIMITERS["uint16"]
        return DelimitedReader(file, dtype, header_bytes, bool(header_bytes), delimiter)


def _manifest_file(folder: str, entry: manifest.Record) -> File:
    """The file that a manifest's entry names, checked against the size given there."""
    file = stat(f"{folder}/{entry['name']}")
    if file is None:
        raise FileNotFoundError(f"{entry['name']} is in the manifest of {folder}, but it is missing")
    if file.size != entry["bytes"]:
        raise ValueError(f"{file} is damaged: {file.size:,} bytes instead of {entry['bytes']:,}")
    return file


def _llmc_header(file: File) -> tuple[str, int] | None:
    """The dtype and the number of ids in llm.c's header, or None if the file has no such header."""
    with file.open() as stream:
        head = stream.read(LLMC_HEADER.size).ljust(LLMC_HEADER.size, b"\0")
    magic, version, tokens = LLMC_HEADER.unpack(head)
    for dtype, kind in LLMC_KINDS.items():
        if magic == kind[0]:
            if version != kind[1]:
                raise ValueError(f"{file} has version {version} of llm.c's header; we read version {kind[1]}")
            return dtype, tokens
    return None


def _ends_as_gpt2(file: File) -> bool:
    """Whether the last uint16 is GPT-2's end of text, as in nanoGPT's own data."""
    with file.open() as stream:
        stream.seek(max(file.size - 2, 0))
        return stream.read(2) == _LLMC_DELIMITERS["uint16"].to_bytes(2, "little")


def _datatrove_dtype(file: File, index: File | None) -> str:
    """The dtype from the `.metadata` file, or else from the file's size and the index's last entry."""
    width = b""
    if metadata := stat(f"{file.path}.metadata"):
        with metadata.open() as stream:
            width = stream.readline(1 << 16).strip().rpartition(b"|")[2]
    if width in (b"2", b"4"):
        return "uint16" if width == b"2" else "uint32"
    if index is None:
        raise FileNotFoundError(f"{file} has no .index or .metadata file to tell the width of its ids")
    with index.open() as stream:
        stream.seek(max(index.size - 8, 0))
        return "uint32" if file.size == 4 * int.from_bytes(stream.read(8), "little") else "uint16"
