"""The functions of `tiktoken.load`, under its names for their arguments."""

from __future__ import annotations

import hashlib
import json
import os
from base64 import b64encode
from collections.abc import Mapping

from fastbpe._formats import files
from fastbpe._loading import download
from fastbpe._loading.registry import load_tiktoken_bpe
from fastbpe._util.atomic import write_atomically
from fastbpe._util.lazy import require
from fastbpe._vocabulary.alphabet import ALPHABET, unspell

__all__ = [
    "check_hash",
    "data_gym_to_mergeable_bpe_ranks",
    "dump_tiktoken_bpe",
    "load_tiktoken_bpe",
    "read_file",
    "read_file_cached",
]


def check_hash(data: bytes, expected_hash: str) -> bool:
    return hashlib.sha256(data).hexdigest() == expected_hash


def read_file(blobpath: str) -> bytes:
    return download._download(blobpath) if "://" in blobpath else files.read_file(blobpath)


def read_file_cached(blobpath: str, expected_hash: str | None = None) -> bytes:
    if "://" in blobpath:
        return download.fetch(blobpath, expected_hash, bytes)
    data = files.read_file(blobpath)
    download.check_hash(data, expected_hash, blobpath)
    return data


def dump_tiktoken_bpe(bpe_ranks: Mapping[bytes, int], tiktoken_bpe_file: str | os.PathLike[str]) -> None:
    in_order = sorted(bpe_ranks, key=bpe_ranks.__getitem__)
    data = b"".join(b"%s %d\n" % (b64encode(token), bpe_ranks[token]) for token in in_order)
    if "://" in (path := os.fsdecode(tiktoken_bpe_file)):
        require("blobfile", None, f"writing {path}").write_bytes(path, data)
    else:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)  # as blobfile does
        write_atomically(path, data)


def data_gym_to_mergeable_bpe_ranks(
    vocab_bpe_file: str,
    encoder_json_file: str,
    vocab_bpe_hash: str | None = None,
    encoder_json_hash: str | None = None,
    clobber_one_byte_tokens: bool = False,
) -> dict[bytes, int]:
    """The ranks of a vocabulary in GPT-2's two files, whose ids must follow the order of its merges."""
    merges = read_file_cached(vocab_bpe_file, vocab_bpe_hash).decode().split("\n")[1:-1]
    spellings = [*sorted(ALPHABET), *("".join(merge.split()) for merge in merges)]
    ranks = {spelling: rank for rank, spelling in enumerate(spellings)}
    ids = json.loads(read_file_cached(encoder_json_file, encoder_json_hash))
    ids = {token: i for token, i in ids.items() if token not in ("<|endoftext|>", "<|startoftext|>")}
    if clobber_one_byte_tokens:
        ranks |= {token: i for token, i in ids.items() if len(token) == 1}
    if ranks != ids:
        raise AssertionError(f"the ids in {encoder_json_file} do not follow the merges")  # as in tiktoken
    return {unspell(spelling): rank for spelling, rank in ranks.items()}
