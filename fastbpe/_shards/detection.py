"""Detects the format of a shard that no manifest describes, from its index or its content."""

from __future__ import annotations

import errno

import numpy as np

from fastbpe._documents.files import File
from fastbpe._shards.indexed import EndsShard, MegatronShard
from fastbpe._shards.shard import GPT2_DELIMITER, DelimitedShard, Shard
from fastbpe._shards.shard_formats import LLMC_HEADER, LLMC_KINDS

_SAMPLE = 1024  # bytes from each end of a file
# Files that turn up under a shard's name, and would pass for ids.
_NOT_SHARDS = {
    b"version https://git-lfs": "a Git LFS pointer: fetch the real file with `git lfs pull`",
    b"\x93NUMPY": "a NumPy .npy file: write the bare ids with `array.tofile(path)`",
    b"PK\x03\x04": "a zip archive or a PyTorch checkpoint",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: decompress it",
    b"\x1f\x8b\x08\x08": "compressed with gzip: decompress it",
    b"\x1f\x8b\x08\x00": "compressed with gzip: decompress it",
}


def detect(file: File, format: str | None, delimiter: int | None) -> Shard:
    """Opens a shard. The format and the delimiter are the user's, if any were given."""
    if format == "datatrove" or (format is None and file.suffix == ".ds"):
        index = _index(file, f"{file.name}.index")
        dtype = _datatrove_dtype(file, index)
        return EndsShard(file, index, dtype) if index else _delimited(file, dtype, 0, delimiter)

    head = file.read(0, _SAMPLE)
    llmc_dtype = _llmc_dtype(file, head) if format in (None, "llmc") else None
    if format == "llmc" and not llmc_dtype:
        raise ValueError(f"{file} does not start with llm.c's header")
    if format in (None, "megatron") and not llmc_dtype:
        if index := _index(file, _megatron_index_name(file)):
            return MegatronShard(file, index)
        if format == "megatron":
            raise FileNotFoundError(f"{file} has no .idx file beside it")

    index = optional_sibling(file, f"{file.name}.index")  # only ours have one
    header_bytes = LLMC_HEADER.size if llmc_dtype else 0
    if index:
        return EndsShard(file, index, llmc_dtype or _dtype_by_index(file, index), header_bytes)
    return _delimited(file, llmc_dtype or _dtype_by_content(file, head, delimiter), header_bytes, delimiter)


def looks_like_a_shard(file: File) -> bool:
    """Whether a `.bin` file has Megatron's index or llm.c's header, or ends as nanoGPT's own data does."""
    return bool(
        optional_sibling(file, _megatron_index_name(file))
        or _llmc_dtype(file, file.read(0, _SAMPLE))
        or file.read(max(file.size - 2, 0), file.size) == GPT2_DELIMITER.to_bytes(2, "little")
    )


def optional_sibling(file: File, name: str) -> File | None:
    """A file that the shard can be read without. The signature in a URL may open only the shard itself."""
    try:
        return file.sibling(name)
    except PermissionError:
        if _is_signed(file):
            return None
        raise


def _is_signed(file: File) -> bool:
    return file.remote and "?" in file.path


def _index(file: File, name: str) -> File | None:
    """An index that decides how the shard is read. Only "not found" means that there is none."""
    try:
        return file.sibling(name)
    except PermissionError as error:
        if not _is_signed(file):
            raise
        raise PermissionError(
            errno.EACCES,
            f"the signed URL of {file} does not open {name}, its index if it has one: sign the whole folder, "
            "or give the store's own URL with storage_options, or format='nanogpt' to read the bare ids",
        ) from error


def _megatron_index_name(file: File) -> str:
    return file.name.removesuffix(".bin") + ".idx"


def _delimited(file: File, dtype: str, header_bytes: int, delimiter: int | None) -> Shard:
    if delimiter is not None and delimiter > np.iinfo(dtype).max:
        raise ValueError(f"{file} holds {dtype} ids, so the separator {delimiter} cannot be among them")
    return DelimitedShard(file, dtype, header_bytes)


def _llmc_dtype(file: File, head: bytes) -> str | None:
    """The dtype that llm.c's header gives, or None if the file has no such header."""
    magic, version, tokens = LLMC_HEADER.unpack_from(head.ljust(LLMC_HEADER.size, b"\0"))
    for dtype, (known_magic, known_version) in LLMC_KINDS.items():
        if magic != known_magic:
            continue
        if version != known_version:
            raise ValueError(
                f"{file} has version {version} of llm.c's header; we read version {known_version}"
            )
        if file.size != LLMC_HEADER.size + tokens * np.dtype(dtype).itemsize:
            raise ValueError(f"{file} is damaged: its {file.size:,} bytes are not {tokens:,} ids")
        return dtype
    return None


def _datatrove_dtype(file: File, index: File | None) -> str:
    metadata = optional_sibling(file, f"{file.name}.metadata")
    first_line = metadata.read(0, 1 << 16).partition(b"\n")[0] if metadata else b""
    if (width := first_line.strip().rpartition(b"|")[2]) in (b"2", b"4"):
        return "uint16" if width == b"2" else "uint32"
    if index is None:
        raise FileNotFoundError(f"{file} has no .index or .metadata file to tell the width of its ids")
    return _dtype_by_index(file, index)


def _dtype_by_index(file: File, index: File) -> str:
    """The index's last entry is the number of ids."""
    tokens = int.from_bytes(index.read(max(index.size - 8, 0), index.size), "little")
    return "uint32" if file.size == 4 * tokens else "uint16"


def _dtype_by_content(file: File, head: bytes, delimiter: int | None) -> str:
    """The width of bare ids. nanoGPT's are uint16, but its forks with larger vocabularies write wider ones.

    No vocabulary reaches 2**20 ids. So in a wider file every second uint16 is tiny, which no text gives.
    """
    for magic, what in _NOT_SHARDS.items():
        if head.startswith(magic):
            raise ValueError(f"{file} is not a shard of ids. It is {what}")
    if file.size % 4:
        return "uint16"
    sample = head + file.read(max(file.size - _SAMPLE, len(head)), file.size)
    low, high = (np.frombuffer(sample, np.uint16)[half::2] for half in (0, 1))
    largest = int(high.max(initial=0))
    if delimiter is not None and delimiter >= 1 << 16:
        wide = largest <= max(15, delimiter >> 15)
    else:
        wide = int(np.count_nonzero(low)) >= 8 and largest < 16 and 16 * largest < int(low.max())
    if not wide:
        return "uint16"
    words = np.frombuffer(sample, np.uint32)
    return "int64" if file.size % 8 == 0 and words[::2].any() and not words[1::2].any() else "uint32"
