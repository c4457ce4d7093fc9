"""Refuses shards whose ids stand for other text than those that they would be packed with."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fastbpe._documents.reader import Reader
from fastbpe._encoding import encoding_internals
from fastbpe._shards.reader import ListedReader
from fastbpe._util.errors import SAME_SOURCE

if TYPE_CHECKING:
    from fastbpe._encoding import Encoding


def check_vocabularies(readers: Iterable[Reader], encoding: Encoding | None = None) -> None:
    """Each manifest must fit the encoding or, if there is none, the other manifests."""
    # One reader for each vocabulary, since a check may hash all its tokens.
    records = {
        (reader.vocabulary, reader.vocabulary_record.get("meaning")): reader
        for reader in readers
        if isinstance(reader, ListedReader)
    }
    if encoding is not None:
        for reader in records.values():
            if not encoding_internals(encoding).reads(reader.vocabulary_record):
                raise ValueError(
                    f"{reader.file} was written with another vocabulary than the Packer's encoding: "
                    f"{SAME_SOURCE}"
                )
        return
    for (fingerprint, meaning), reader in records.items():
        first = next(iter(records))
        if fingerprint != first[0] and (meaning is None or meaning != first[1]):
            raise ValueError(
                f"{reader.file} was written with another vocabulary than that of {records[first].file}"
            )
