"""The Rows class."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._packing.batch_spec import MAX_POSITIONS
from fastbpe._packing.label_check import warn_if_trainer_shifts
from fastbpe._packing.mix import Mix, Phase, mix_internals
from fastbpe._packing.row_pieces import keep_apart
from fastbpe._packing.rows_order import RowOrder
from fastbpe._packing.stored_ids import check_vocabularies
from fastbpe._shards.arrays import ArrayFile, Opener, map_reads
from fastbpe._shards.joined import JoinedShards
from fastbpe._shards.reader import ShardReader
from fastbpe._util.checks import check_choice, check_integer
from fastbpe._util.pickles import added_attributes, check_format

if TYPE_CHECKING:
    from numpy.typing import NDArray

Path = str | os.PathLike[str]
Row = dict[str, "NDArray[np.int64]"]

_FORMAT = 1
_OPEN_FILES = 64  # for all sources together
_UNNAMED = ""  # the name of the only source, if there is no Mix


class Rows:
    """A map-style dataset over token shards. Any row can be read at once, in any process.

    A row is a dict of int64 arrays of shape `(seq_len,)`, cut from the stored ids as they are, delimiters
    included. Which ids row i has depends only on the shards, these arguments and i.

    Args:
        source: Token shards, as a path, a list of paths or a `Corpus`; or a `Mix` of them.
        seq_len: The length of a row.
        shuffle: Permute all the rows of each source, in a new order each epoch. A Corpus's own `shuffle` and
            `seed` play no part.
        seed: Chooses the permutations.
        length: The number of rows; they run on into later epochs. By default one epoch. A Mix ends just
            before a source would repeat or, if it has `max_epochs`, pass that.
        labels: "shifted" labels are the next ids. "unshifted" is for transformers' models and Trainer.
        mask_documents: Keep the documents of a row apart: add `position_ids`, and `document_ids` if the
            labels are shifted, and give no label that crosses from one document to the next.

    Example:
        >>> import numpy as np
        >>> np.arange(10, dtype="uint16").tofile("train.bin")
        >>> rows = fastbpe.Rows("train.bin", seq_len=4, shuffle=False)
        >>> len(rows), rows[1]
        (2, {'input_ids': array([4, 5, 6, 7]), 'labels': array([5, 6, 7, 8])})
    """

    __module__ = "fastbpe"  # the name that pickles store

    _source: Corpus | Mix
    _seq_len: int
    _shuffle: bool
    _seed: int
    _length: int
    _shift: int  # how many ids further the labels are
    _mask_documents: bool
    _shards: dict[str, JoinedShards]
    _order: RowOrder
    _remote: bool

    def __init__(
        self,
        source: Path | Iterable[Path] | Corpus | Mix,
        *,
        seq_len: int,
        shuffle: bool = True,
        seed: int = 0,
        length: int | None = None,
        labels: Literal["shifted", "unshifted"] = "shifted",
        mask_documents: bool = False,
    ) -> None:
        check_choice("labels", labels, ("shifted", "unshifted"))
        self._seq_len = check_integer("seq_len", seq_len, 1, MAX_POSITIONS)
        self._shuffle, self._seed = bool(shuffle), check_integer("seed", seed, None)
        self._shift, self._mask_documents = int(labels == "shifted"), bool(mask_documents)
        if length is not None:
            length = check_integer("length", length, 0, sys.maxsize)

        self._source = source if isinstance(source, (Corpus, Mix)) else Corpus(source)
        sources, phases, max_epochs = {_UNNAMED: self._source}, [Phase(0, {_UNNAMED: 1})], {}
        if isinstance(source, Mix):
            mix = mix_internals(source)
            sources, phases, max_epochs = mix.sources, mix.phases, mix.max_epochs
        # lru_cache holds no lock that a fork could inherit. A file that it drops is closed by its last user.
        open_file = lru_cache(_OPEN_FILES)(ArrayFile)
        self._shards = {name: _joined_shards(name, shards, open_file) for name, shards in sources.items()}
        self._remote = any(shards.remote for shards in self._shards.values())
        check_vocabularies(reader for shards in self._shards.values() for reader in shards.readers)

        used = [name for name in sources if any(phase.weights[name] for phase in phases)]
        epoch_rows = {name: self._rows_in(name) for name in used}
        self._order = RowOrder(epoch_rows, phases, self._seq_len, self._seed if shuffle else None)
        self._length = self._order.checked_length(length, max_epochs)

    def __repr__(self) -> str:
        return f"<Rows: {self._length:,} of {self._seq_len:,} tokens>"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "source": self._source,
            "options": {
                "seq_len": self._seq_len,
                "shuffle": self._shuffle,
                "seed": self._seed,
                "length": self._length,
                "labels": "shifted" if self._shift else "unshifted",
                "mask_documents": self._mask_documents,
            },
            "attributes": added_attributes(self, Rows),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Rows", state.get("format"), _FORMAT)
        vars(self).update(state["attributes"])
        Rows.__init__(self, state["source"], **state["options"])

    def __len__(self) -> int:
        if self._shift:
            warn_if_trainer_shifts("Rows")
        return self._length

    def __getitem__(self, index: SupportsIndex) -> Row:
        name, start = self._locate(index)
        shards, stop = self._shards[name], start + self._seq_len + self._shift
        ids = shards.ids(start, stop)
        row = {
            "input_ids": ids[: self._seq_len].astype(np.int64),
            "labels": ids[self._shift :].astype(np.int64),
        }
        if self._mask_documents:
            keep_apart(row, shards.document_starts(start, ids), bool(self._shift))
        return row

    def __getitems__(self, indexes: Iterable[SupportsIndex]) -> list[Row]:
        """What a DataLoader calls for a batch. Remote rows are fetched together."""
        if self._shift:  # a wrapper such as Subset has a length of its own, but passes this call on
            warn_if_trainer_shifts("Rows")
        return map_reads(self.__getitem__, indexes, self._remote)

    def origin(self, index: SupportsIndex) -> list[dict[str, Any]]:
        """Where a row's `input_ids` come from: a dict for each document that has a piece in it.

        Its keys are `source` (the name in a Mix), `document` (its number in the source), `offset` (of the
        piece in the document), `shard` and the piece's `position` there, and its `start` and `length` in the
        row. `file`, `record` and `id` tell the document's place in the text that was tokenized. What is not
        known is None.
        """
        name, start = self._locate(index)
        source = name if isinstance(self._source, Mix) else None
        pieces = self._shards[name].pieces(start, start + self._seq_len)
        return [{"source": source, **piece} for piece in pieces]

    def _locate(self, index: SupportsIndex) -> tuple[str, int]:
        """A row's source, and the offset of its first id there."""
        row = operator.index(index)
        if not -self._length <= row < self._length:
            raise IndexError(f"there is no row {row}: there are {self._length:,}, counted from 0")
        name, stored = self._order[row % self._length]
        return name, stored * self._seq_len

    def _rows_in(self, name: str) -> int:
        tokens, needed = self._shards[name].tokens, self._seq_len + self._shift
        if tokens < needed:
            raise ValueError(f"{_named(name)} has {tokens:,} tokens, and one row needs {needed:,}")
        return (tokens - self._shift) // self._seq_len


def _named(name: str) -> str:
    return "the source" if name == _UNNAMED else f"source {name!r}"


def _joined_shards(name: str, source: object, open_file: Opener) -> JoinedShards:
    """Refuses whatever a Corpus would do to the documents that Rows cannot."""
    advice = "write shards with fastbpe.tokenize, or read it with a Packer"
    if not isinstance(source, Corpus):
        raise TypeError(f"Rows reads token shards, but {_named(name)} is a {type(source).__name__}: {advice}")
    corpus = corpus_internals(source)
    readers = [reader for reader in corpus.readers if isinstance(reader, ShardReader)]
    if not readers:
        raise ValueError(f"Rows reads token shards, but {corpus.readers[0].file} is not one: {advice}")
    if corpus.options.where is not None or corpus.options.transform is not None:
        raise ValueError(
            f"{_named(name)} has a where or a transform, but Rows gives the ids as stored: {advice}"
        )
    if len(corpus.sources) > 1:
        raise ValueError(f"{_named(name)} is a Corpus with weights, which count documents: give Rows a Mix")
    if corpus.ranks and corpus.ranks[1] > 1:
        raise ValueError(
            f"{_named(name)} is one rank's share of a Corpus, but Rows is the same on every rank: "
            "leave out rank and world_size, and share out the rows with a sampler"
        )
    return JoinedShards(readers, corpus.options.delimiter, open_file)
