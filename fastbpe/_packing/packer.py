"""The Packer class."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, Literal

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._encoding.internals import Specials, check_specials
from fastbpe._packing import checkpoint as states
from fastbpe._packing.ahead import ahead
from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.checkpoint import PackerPosition
from fastbpe._packing.chunk_encoder import ChunkEncoder, token_id
from fastbpe._packing.pieces import PieceTable, plan
from fastbpe._packing.run import Run
from fastbpe._packing.sources import DocumentSource, source_of
from fastbpe._util.checks import check_integer
from fastbpe._util.errors import SAME_SOURCE
from fastbpe._util.pickles import added_attributes, check_format


class Packer:
    """Packs documents into training batches: dicts of NumPy arrays.

    Each `iter()` starts the epoch anew, or goes on from a state that was just loaded. A source that can
    be read only once goes on from where it was.

    Args:
        source: A Corpus, a `datasets` dataset, or an iterable of texts, id sequences or mappings.
        encoding: Encodes the texts, and checks ids.
        batch_size, seq_len: A batch's rows, and their length.
        max_tokens: A batch's positions, if not batch_size * seq_len.
        field: The key of a mapping that holds the text or ids.
        bos, eos: An id, or a special token's text, to put around each document.
        mask_documents: Add position_ids and document_ids.
        flatten: Give one row, with the bounds of its pieces.
        labels: "shifted" labels are the next ids; "unshifted" is the layout of transformers' models.
        strategy: "concat" cuts documents where rows end; "best_fit" keeps them whole, and pads.
        overlong: What happens to a document that is longer than a row.
        mask_field: The key that says what to train on: a 0 or 1 for each id, or spans of characters.
        drop_last: Drop the last, partial batch instead of padding it.
        pad: The id of padding: by default the EOS, or 0.
        steps: Give exactly so many batches, running on into later epochs.
        max_pieces: Give flattened batches at most so many pieces, and their bounds a fixed shape.
        prefetch: How many batches a background thread keeps encoded, at least. 0 uses no thread.
        num_threads, allowed_special, add_special_tokens: As for `Encoding.encode_flat`.
    """

    __module__ = "fastbpe"  # the name that pickles store

    _tokenizer: ChunkEncoder
    _layout: BatchSpec
    _source: DocumentSource
    _corpus: Corpus | None
    _steps: int | None
    _prefetch: int
    _epoch: int | None  # None follows the source
    _loaded: tuple[PackerPosition, WorkerInfo] | None  # where the next iteration starts
    _latest: tuple[Run, WorkerInfo] | None
    _only_pass: Iterator[Batch] | None  # over a source that can be read once
    _identity: dict[str, Any] | None

    def __init__(
        self,
        source: Iterable[Any],
        *,
        encoding: Encoding | None = None,
        batch_size: int | None = None,
        seq_len: int | None = None,
        max_tokens: int | None = None,
        field: str = "input_ids",
        bos: int | str | None = None,
        eos: int | str | None = None,
        mask_documents: bool = False,
        flatten: bool = False,
        labels: Literal["shifted", "unshifted"] = "shifted",
        strategy: Literal["concat", "best_fit"] = "concat",
        overlong: Literal["split", "truncate", "drop", "raise"] = "split",
        mask_field: str | None = None,
        drop_last: bool = True,
        pad: int | str | None = None,
        steps: int | None = None,
        max_pieces: int | None = None,
        prefetch: int = 2,
        num_threads: int | None = None,
        allowed_special: Specials = (),
        add_special_tokens: bool = False,
    ) -> None:
        if encoding is not None:
            check_encoding(encoding, "encoding")
        self._tokenizer = ChunkEncoder(
            encoding,
            token_id("bos", bos, encoding),
            token_id("eos", eos, encoding),
            check_specials(allowed_special, "allowed_special"),
            bool(add_special_tokens),
            None if num_threads is None else check_integer("num_threads", num_threads, 1),
        )
        pads = (token_id("pad", pad, encoding), self._tokenizer.eos, getattr(encoding, "eos_id", None), 0)
        self._layout = BatchSpec(
            batch_size=batch_size,
            seq_len=seq_len,
            max_tokens=max_tokens,
            max_pieces=max_pieces,
            mask_documents=bool(mask_documents),
            flatten=bool(flatten),
            labels=labels,
            strategy=strategy,
            overlong=overlong,
            drop_last=bool(drop_last),
            pad=next(token for token in pads if token is not None),
        )
        self._source = source_of(source, field, mask_field)
        self._corpus = source if isinstance(source, Corpus) else None
        if self._corpus is not None:
            _check_corpus(self._corpus, encoding)
        self._steps = None if steps is None else check_integer("steps", steps, 0)
        self._prefetch = check_integer("prefetch", prefetch, 0)
        self._epoch = self._loaded = self._latest = self._only_pass = self._identity = None

    def __getstate__(self) -> dict[str, Any]:
        source, placed = self._source, self._loaded or self._latest
        return {
            "format": states.VERSION,  # it holds a place
            "source": source.documents,
            "options": {
                **vars(self._tokenizer),
                **asdict(self._layout),
                "field": source.field,
                "mask_field": source.mask_field,
                "steps": self._steps,
                "prefetch": self._prefetch,
            },
            "epoch": self._epoch,
            "place": [part._asdict() for part in self._place()] if placed else None,
            "loaded": self._loaded is not None,
            "attributes": added_attributes(self, Packer),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Packer", state.get("format"), states.VERSION)
        vars(self).update(state["attributes"])
        Packer.__init__(self, state["source"], **(state["options"] | {"pad": None}))
        self._layout.pad = state["options"]["pad"]  # the default, 0, need not be an id of the encoding
        self._epoch = state["epoch"]
        if state["place"] is not None:
            place, worker = PackerPosition(**state["place"][0]), WorkerInfo(**state["place"][1])
            if state["loaded"]:
                self._loaded = place, worker
            else:
                self._latest = Run(place), worker

    def __iter__(self) -> Iterator[Batch]:
        if self._only_pass is not None:
            return self._only_pass
        worker = self._worker_info()
        place, saved_worker = self._loaded or (PackerPosition.start(self._chosen_epoch()), worker)
        if saved_worker != worker:
            states.compare(self._settings(saved_worker), self._settings(worker))
        run, steps = Run(place), self._steps
        self._loaded, self._latest = None, (run, worker)
        self._identity = None  # a list may have been reshuffled since the last epoch
        if steps is not None:  # the workers of a data loader share them
            steps = len(range(worker.worker, steps, worker.workers))
        chunks = self._source.chunks(worker, place.epoch, place.cursor, steps is not None)
        if self._prefetch and self._corpus is not None and not corpus_internals(self._corpus).holds_ids:
            chunks = ahead(chunks, lambda _: 1, 2)  # files are parsed while the last block is encoded
        stretches = plan(chunks, self._tokenizer, self._layout, worker)
        # Ids in memory are packed faster than a thread can hand them over.
        if self._prefetch and (self._corpus is not None or self._tokenizer.encoding is not None):
            stretches = ahead(stretches, _weight, self._prefetch * self._layout.size)
        batches = run.batches(stretches, self._layout, steps)
        if isinstance(self._source.documents, Iterator):
            self._only_pass = batches
        return batches

    @property
    def stats(self) -> dict[str, int]:
        """Counts of what went into this pass's batches, and of what did not."""
        return dict(self._place()[0].stats)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration. A loaded state holds on if it is of that epoch."""
        self._epoch = check_integer("epoch", epoch, 0)
        if self._loaded and self._loaded[0].epoch != self._epoch:
            self._loaded = None
        if self._only_pass is None:
            self._latest = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was given out, as plain data that JSON can hold."""
        place, worker = self._place()
        return states.save(place, self._settings(worker))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from a saved place. A state of any other run is a ValueError."""
        if self._only_pass is not None:
            raise ValueError("this Packer has begun on a source that can be read only once: make a new one")
        worker, self._identity = self._worker_info(), None
        self._loaded = states.load(state, self._settings(worker)), worker
        self._epoch = self._loaded[0].epoch

    def _worker_info(self) -> WorkerInfo:
        return WorkerInfo() if self._corpus is None else corpus_internals(self._corpus).worker_info()

    def _chosen_epoch(self) -> int:
        if self._epoch is not None:
            return self._epoch
        if self._corpus is not None:
            return corpus_internals(self._corpus).epoch
        # A streaming dataset may have been given its epoch. With steps, we move that on ourselves.
        source = self._source.documents
        epoch = getattr(source, "epoch", 0) if hasattr(source, "set_epoch") and self._steps is None else 0
        return epoch if isinstance(epoch, int) else 0

    def _place(self) -> tuple[PackerPosition, WorkerInfo]:
        if self._loaded:
            return self._loaded
        if self._latest:
            return self._latest[0].place, self._latest[1]
        return PackerPosition.start(self._chosen_epoch()), self._worker_info()

    def _settings(self, worker: WorkerInfo) -> dict[str, Any]:
        """All that decides the batches. The number of steps does not: a run may be extended."""
        if self._identity is None:
            self._identity = {
                **self._source.identity(),
                **self._tokenizer.identity(),
                **asdict(self._layout),
                "mask_field": self._source.mask_field,
                "use of steps": self._steps is not None,
            }
        return {**self._identity, **worker._asdict()}


def _weight(pieces: PieceTable) -> int:
    """Its positions; but ids that were dropped take up memory too, and so does an empty stretch."""
    return max(pieces.positions, len(pieces.ids) // 2, 64)


def _check_corpus(corpus: Corpus, encoding: Encoding | None) -> None:
    if encoding is None and not corpus_internals(corpus).holds_ids:
        raise TypeError("the corpus holds text: give the Packer an encoding")
    files = {
        reader.vocabulary: reader.file for reader in corpus_internals(corpus).readers if reader.vocabulary
    }
    wanted = (
        encoding_internals(encoding).fingerprint
        if encoding is not None and files
        else next(iter(files), None)
    )
    for vocabulary, file in files.items():
        if vocabulary != wanted:
            other = f"that of {files[wanted]}" if wanted in files else f"the Packer's encoding: {SAME_SOURCE}"
            raise ValueError(f"{file} was written with another vocabulary than {other}")
