"""Reads any iterable as chunks of documents, and picks the reader for a Packer's source."""

from __future__ import annotations

import copy
import io
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from fastbpe._corpus.corpus import Corpus
from fastbpe._corpus.ordering import Cursor, epochs
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._corpus.wrappers import Split, outer_split, splitting
from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._packing.ahead import read_alone
from fastbpe._packing.arrow_source import ArrowSource, is_data_frame
from fastbpe._packing.collect import BadDocument, collect
from fastbpe._packing.corpus_source import CorpusSource
from fastbpe._packing.document_source import Chunk, Chunks, DocumentSource, is_a, numbered
from fastbpe._packing.loss_masks import labels_as_masks, watch_for_masks
from fastbpe._util.ranks import loader_worker

__all__ = [
    "Chunk",
    "Chunks",
    "CorpusSource",
    "DocumentSource",
    "IterableSource",
    "is_presharded",
    "source_of",
]


def source_of(source: Any, field: str, mask_field: str | None) -> DocumentSource:
    if isinstance(source, Corpus):
        return CorpusSource(source, field, mask_field)
    if isinstance(source, (str, bytes, os.PathLike)):
        raise TypeError("source is one text or path: pass a list of texts, or fastbpe.Corpus(path)")
    if isinstance(source, Mapping):
        raise TypeError(f"source is a mapping, not a series of documents: choose one of {list(source)[:10]}")
    if is_a(source, "pyarrow", "Array", "ChunkedArray", "Table", "RecordBatch") or is_data_frame(source):
        return ArrowSource(source, field, mask_field)
    if is_a(source, "datasets", "Dataset") and source.format["type"] != "custom":
        return ArrowSource(source, field, mask_field)
    if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
        raise TypeError(f"source must be a Corpus or an iterable of documents, not {type(source).__name__}")
    if isinstance(source, (list, tuple)) and source and all(map(_names_a_file, source[:8])):
        warnings.warn(
            f"the source lists files, such as {source[0]!r}, and their names are packed as text: "
            "to read them, pass fastbpe.Corpus(paths)",
            stacklevel=3,
        )
    return IterableSource(source, field, mask_field)


def _names_a_file(document: object) -> bool:
    return isinstance(document, str) and len(document) < 4096 and os.path.isfile(document)


def is_presharded(source: Any) -> bool | None:
    """Whether a source holds only this rank's share. None if it might, as after `shard()`."""
    if is_a(source, "datasets", "IterableDataset") and getattr(source, "_distributed", None):
        return True  # split_dataset_by_node leaves this mark
    library = type(source).__module__.partition(".")[0]
    is_plain = library in ("fastbpe", "numpy", "pyarrow", "pandas", "polars")
    return False if is_plain or isinstance(source, (Corpus, Sequence)) else None


class IterableSource(DocumentSource):
    """Anything else. Processes share it by taking every nth document.

    While it is read, whatever it wraps is told not to split itself as well.
    """

    @property
    def _indexed(self) -> bool:
        if isinstance(self.documents, (Sequence, np.ndarray)) or is_a(self.documents, "datasets", "Dataset"):
            return True
        return hasattr(self.documents, "__len__") and not isinstance(self.documents, Iterable)

    @property
    def length(self) -> int | None:
        return len(self.documents) if self._indexed else None

    @property
    def epoch(self) -> int:
        epoch = getattr(self.documents, "epoch", 0) if hasattr(self.documents, "set_epoch") else 0
        return epoch if isinstance(epoch, int) else 0

    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"source": "iterable", "field": self.field}
        if self._indexed:
            identity["source length"] = len(self.documents)
        if type(self.documents) in (list, tuple):
            checksum = 0
            for document in self.documents[:: len(self.documents) // 8 + 1]:
                try:
                    ids, _, texts, _ = collect(iter([document]), self.field, None, 0)
                except BadDocument:  # it is reported when it is read
                    continue
                text = texts.get(0, b"")[:4096]
                content = text.encode("utf-8", "replace") if isinstance(text, str) else text
                checksum = zlib.crc32(content + ids[:4096].tobytes(), checksum)
            identity["source checksum"] = checksum
        return identity

    def chunks(self, worker: WorkerInfo, epoch: int, cursor: Cursor | None, endless: bool) -> Chunks:
        if is_presharded(self.documents):
            if self.whole_for is not None and self.documents._distributed.world_size > 1:
                raise ValueError(
                    'with order="global" every rank reads the whole source: leave out split_dataset_by_node'
                )
            worker = worker._replace(rank=0, world_size=1)
        if isinstance(self.documents, io.IOBase) and worker.num_workers > 1:
            raise ValueError("a data loader's workers cannot share an open file: use fastbpe.Corpus(path)")
        outer = outer_split()  # now, since the source may be read on another thread
        ranks = outer.ranks or self.whole_for or (worker[:2] if worker.world_size > 1 else None)
        split = Split(ranks, outer.workers or self.whole_for is not None or worker.num_workers > 1)
        return epochs(partial(self._read, worker, split), worker, epoch, cursor, endless)

    def _read(self, worker: WorkerInfo, split: Split, epoch: int, cursor: Cursor | None) -> Chunks:
        index, step = cursor["index"] if cursor else worker.share(epoch), worker.total
        with splitting(split):
            documents = self._documents(epoch, index, step)
            documents = watch_for_masks(documents) if self.mask_field is None else documents
        while True:
            name = partial(numbered, index, step)
            try:
                with splitting(split):
                    ids, offsets, texts, masks = collect(documents, self.field, self.mask_field, BLOCK_BYTES)
            except BadDocument as bad:
                kind = TypeError if isinstance(bad.args[1], TypeError) else ValueError
                raise kind(f"{name(bad.args[0])}: {bad.args[1]}") from None
            block = Block(ids, offsets, 0, None if self.mask_field is None else masks)
            if not len(block):
                return
            block = labels_as_masks(block, self.mask_field, name)
            yield {"index": index}, Chunk(block, name, texts, first=index)
            index += len(block) * step

    def _documents(self, epoch: int, first: int, step: int) -> Iterator[Any]:
        source = self.documents

        def start() -> Iterable[Any]:
            if is_a(source, "datasets", "IterableDataset"):
                return _rows(source, epoch)
            if hasattr(source, "set_epoch"):
                source.set_epoch(epoch)
            return map(source.__getitem__, range(first, len(source), step)) if self._indexed else source

        if type(source) in (list, tuple, np.ndarray):  # threads can read these at the same time
            return iter(start())
        documents = read_alone(source, start)
        return documents if self._indexed else islice(documents, first, None, step)


def _rows(stream: Any, epoch: int) -> Iterator[dict[str, Any]]:
    """All rows of a streaming dataset, in an epoch's order."""
    if loader_worker() is None:
        stream.set_epoch(epoch)
    # Its epoch lies in memory that all workers share, but each worker reaches an epoch in its own time.
    stream = copy.copy(stream)
    stream._epoch = epoch
    for batch in stream.iter(batch_size=256):
        for values in zip(*batch.values(), strict=True):
            yield dict(zip(batch, values, strict=True))
