"""The Corpus class."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from fastbpe._corpus.internals import CorpusInternals
from fastbpe._corpus.listing import FORMATS, readers_for, readers_of
from fastbpe._corpus.wrappers import ranks_to_pickle
from fastbpe._documents.block import Block
from fastbpe._documents.csv import DIALECTS
from fastbpe._documents.files import File
from fastbpe._documents.options import Options
from fastbpe._documents.selection import check_callables
from fastbpe._documents.storage import Storage
from fastbpe._util.checks import check_choice, check_integer, check_ranks
from fastbpe._util.pickles import added_attributes, check_format

if TYPE_CHECKING:
    from numpy.random import Generator

Path = str | os.PathLike[str]
_FORMAT = 1
_STORED_OPTIONS = ("field", "skip", "separator", "mask_field", "delimiter")
_OPTIONAL_OPTIONS = ("dialect", "id_field", "where", "transform")  # stored only if they are in use


class Corpus:
    """Documents from files, folders, globs and fsspec URLs, read in bounded memory.

    Iterating gives this process's share of one epoch: a `str` for each document, or a uint32 array from
    token shards or a field of ids. A Packer reads the same documents in bulk.

    Args:
        paths: One path or several. With `weights`, each is a source, and may itself be a list of paths.
        field: The key or column that holds the text, or lists of ids. "doc.body" is a nested one.
        shuffle: Read in an order that follows from `seed` and the epoch.
        weights: Each source's share of the documents.
        on_error: "skip" passes over bad records, and counts them in `skipped`.
        rank, world_size: This process's place among those that share the corpus. By default they come
            from torch.distributed, or from RANK and WORLD_SIZE in the environment.
        format: The files' format, if their suffixes do not tell.
        separator: What stands between the documents of a plain text file, or the cells of a table;
            or the id that does so in shards with no index.
        dialect: How a table writes a quote within a cell: "excel" doubles it, "backslash" escapes it, and
            "unquoted" has no quoting at all.
        where: Keeps the records for which it is true: a callable that is given each as a dict, or a
            pyarrow expression.
        transform: Called as `transform(text, rng)`, it returns the document to use instead. `rng` is a
            NumPy Generator that follows from `seed`, the epoch and the document.
        id_field: The key or column that holds each document's id, for provenance and for `tokenize`.
        shuffle_bytes: The size of the window in which documents are shuffled.
        storage_options: Arguments for the fsspec file system of a URL, such as credentials.
        cache_dir: A local folder that keeps what is fetched from URLs. A machine's processes share it.

    Example:
        >>> corpus = fastbpe.Corpus("data/*.jsonl.zst", field="content", shuffle=True)
        >>> for epoch in range(3):
        ...     corpus.set_epoch(epoch)
        ...     for text in corpus:
        ...         print(text[:40])
        >>> english = fastbpe.Corpus("data", where=lambda record: record["language"] == "en")
    """

    __module__ = "fastbpe"  # the name that pickles store

    skipped: int
    _internals: CorpusInternals

    def __init__(
        self,
        paths: Path | Iterable[Path | Iterable[Path]],
        *,
        field: str = "text",
        shuffle: bool = False,
        seed: int = 0,
        weights: Iterable[float] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        rank: int | None = None,
        world_size: int | None = None,
        format: str | None = None,
        separator: str | int | None = None,
        dialect: Literal["excel", "backslash", "unquoted"] | None = None,
        where: Callable[[dict[str, Any]], object] | Any = None,
        transform: Callable[[Any, Generator], Any] | None = None,
        id_field: str | None = None,
        shuffle_bytes: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        cache_dir: Path | None = None,
    ) -> None:
        if not isinstance(field, str):
            raise TypeError(f"field must be a str, not {type(field).__name__}")
        if id_field is not None and not isinstance(id_field, str):
            raise TypeError(f"id_field must be a str, not {type(id_field).__name__}")
        delimiter = None
        if separator is not None and not isinstance(separator, (str, bytes)):
            delimiter, separator = check_integer("separator", separator, 0), None
        if separator is not None and not (isinstance(separator, str) and separator):
            raise ValueError(f"separator must be a str that is not empty, not {separator!r}")
        check_choice("on_error", on_error, ("raise", "skip"))
        check_choice("format", format, (None, *FORMATS))
        check_choice("dialect", dialect, (None, *DIALECTS))
        check_callables(where, transform)
        if shuffle_bytes is not None:
            shuffle_bytes = check_integer("shuffle_bytes", shuffle_bytes, 1)
        seed, ranks = check_integer("seed", seed, None), check_ranks(rank, world_size)
        skip, storage = on_error == "skip", Storage(storage_options, cache_dir)
        options = Options(field, skip, separator, None, delimiter, dialect, id_field, where, transform, seed)

        groups = [[os.fsdecode(path) for path in listed_paths(entry)] for entry in listed_paths(paths)]
        if weights is None:
            kept, groups = None, [[path for group in groups for path in group]]
        else:
            shares = _check_weights(weights, len(groups))
            kept = [share for share in shares if share]
            groups = [group for group, share in zip(groups, shares, strict=True) if share]
        sources = [readers_for(group, format, storage) for group in groups]
        self._internals = CorpusInternals(
            sources,
            options,
            format,
            bool(shuffle),
            seed,
            kept,
            ranks,
            shuffle_bytes=shuffle_bytes,
            storage=storage,
        )
        self._internals.warn_if_many_sources()
        self.skipped = 0

    def __repr__(self) -> str:
        size = sum(reader.file.size for reader in self._internals.readers)
        return f"<Corpus of {len(self._internals.readers)} files, {size:,} bytes>"

    def __getstate__(self) -> dict[str, Any]:
        """It holds the files as they were listed, so that every copy reads the same ones."""
        internals, options = self._internals, self._internals.options
        used = [name for name in _OPTIONAL_OPTIONS if getattr(options, name) is not None]
        return {
            "format": _FORMAT,
            "files": [[reader.file.record() for reader in source] for source in internals.sources],
            "file_format": internals.format,
            "options": {name: getattr(options, name) for name in (*_STORED_OPTIONS, *used)},
            "shuffle": internals.shuffle,
            "shuffle_bytes": internals.shuffle_bytes,
            "seed": internals.seed,
            "weights": internals.weights,
            "epoch": internals.epoch,
            "skipped": self.skipped,
            "storage": (internals.storage.options, internals.storage.cache_dir),
            **ranks_to_pickle(internals.ranks, internals.inherited_ranks),
            "attributes": added_attributes(self, Corpus),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Corpus", state.get("format"), _FORMAT)
        storage = Storage(*state.get("storage", ()))
        sources = [[File.restored(record, storage) for record in files] for files in state["files"]]
        options = Options(**state["options"], seed=state["seed"])
        check_callables(options.where, options.transform)
        vars(self).update(state["attributes"])
        self.skipped = state["skipped"]
        self._internals = CorpusInternals(
            [readers_of(files, state["file_format"]) for files in sources],
            options,
            state["file_format"],
            **{
                key: state[key] for key in ("shuffle", "seed", "weights", "ranks", "inherited_ranks", "epoch")
            },
            shuffle_bytes=state.get("shuffle_bytes"),
            storage=storage,
        )

    def __iter__(self) -> Iterator[Any]:
        for block in corpus_blocks(self):
            yield from block.documents()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that iteration reads."""
        self._internals.epoch = check_integer("epoch", epoch, 0)
        for mirror in self._internals.epoch_mirrors:
            mirror[0] = self._internals.epoch


def corpus_internals(corpus: Corpus) -> CorpusInternals:
    """The one way in which other packages reach past a Corpus's public methods."""
    return corpus._internals


def corpus_blocks(corpus: Corpus) -> Iterator[Block]:
    """What iteration gives, in bulk."""
    internals = corpus._internals
    corpus.skipped = 0
    for _, block in internals.stream(internals.worker_info(), internals.epoch):
        corpus.skipped += block.skipped
        yield block


def listed_paths(paths: Any) -> list[Any]:
    if isinstance(paths, (str, bytes, os.PathLike)):
        return [paths]
    if isinstance(paths, Corpus):
        raise TypeError(
            "expected paths, not a Corpus: give one Corpus all the paths, with weights= to mix them, "
            "or use fastbpe.Mix"
        )
    if not isinstance(paths, Iterable) or isinstance(paths, Mapping) or hasattr(paths, "columns"):
        raise TypeError(f"expected a path or a list of paths, not {type(paths).__name__}")
    # A set's order differs from process to process.
    listed = sorted(paths, key=str) if isinstance(paths, (set, frozenset)) else list(paths)
    if not listed:
        raise ValueError("the list of paths is empty")
    return listed


def _check_weights(weights: Iterable[float], count: int) -> list[float]:
    try:
        shares = [float(weight) for weight in weights]
    except (TypeError, ValueError):
        raise TypeError(f"weights must be a list of numbers, not {weights!r}") from None
    if len(shares) != count:
        raise ValueError(f"there are {len(shares)} weights for {count} paths")
    if not all(0 <= share < math.inf for share in shares) or not any(shares):
        raise ValueError(f"weights must be finite, not negative and not all zero: {shares}")
    return [share / max(shares) for share in shares]
