"""The default order: the source is split among ranks and workers, and each packs its own share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._packing import checkpoint
from fastbpe._packing.ahead import ahead
from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.checkpoint import PackerPosition
from fastbpe._packing.chunk_encoder import ChunkEncoder
from fastbpe._packing.passes import EpochChoice, OnlyPass
from fastbpe._packing.pieces import piece_tables, prefetch_size
from fastbpe._packing.run import Run
from fastbpe._packing.sources import DocumentSource
from fastbpe._util.ranks import Ranks


class ShardedOrder:
    """Iterates and checkpoints on behalf of a Packer, whose methods of the same names say more."""

    def __init__(
        self, source: DocumentSource, encoder: ChunkEncoder, spec: BatchSpec, steps: int | None, prefetch: int
    ) -> None:
        self.source, self.encoder, self.spec = source, encoder, spec
        self.steps, self.prefetch = steps, prefetch
        self.ranks: Ranks | None = None  # given by the user
        self.inherited_ranks: Ranks | None = None  # those of the process that pickled it
        self.splits_any_source = False  # otherwise only a Corpus is split among processes
        self._corpus = source.documents if isinstance(source.documents, Corpus) else None
        # With steps, the pass itself advances an iterable's epoch, so that is not the user's choice.
        self._epoch = EpochChoice(source if self._corpus is not None or steps is None else None)
        self._loaded: tuple[PackerPosition, WorkerInfo] | None = None  # where the next iteration starts
        self._latest: tuple[Run, WorkerInfo] | None = None
        self._only_pass: OnlyPass | None = None  # over a source that can be read once
        self._identity: dict[str, Any] | None = None

    def pickled(self) -> dict[str, Any]:
        """The epoch and position, as a Packer's pickle stores them."""
        stored = None
        if self.resuming or self._latest:
            position, worker = self._position()
            stored = [position._asdict(), worker.stored()]
        return {
            **self._epoch.pickled(),
            "place": stored,
            "loaded": self.resuming,
            "sniffs": self.source.sniffs,
        }

    def unpickle(self, pickled: Mapping[str, Any]) -> None:
        self._epoch.unpickle(pickled)
        if (stored := pickled["place"]) is not None:
            self.source.sniffs = pickled.get("sniffs", True)
            position, worker = PackerPosition(**stored[0]), WorkerInfo.from_stored(stored[1])
            if pickled["loaded"]:
                self._loaded = position, worker
            else:
                self._latest = Run(position), worker

    def __iter__(self) -> Iterator[Batch]:
        if self._only_pass is not None:
            return self._only_pass
        worker = self._worker_info()
        position, saved_worker = self._checkpoint() or (PackerPosition.start(self._epoch.current()), worker)
        if saved_worker != worker:
            checkpoint.compare(self._settings(saved_worker), self._settings(worker))
        run, steps = Run(position), self.steps
        self._loaded, self._latest = None, (run, worker)
        self._identity = None  # a list may have been reshuffled since the last epoch
        if steps is not None:  # a data loader's workers divide the steps among them
            steps = len(range(worker.id, steps, worker.num_workers))
        chunks = self.source.chunks(worker, position.epoch, position.cursor, steps is not None)
        if self.prefetch and self._corpus is not None and not corpus_internals(self._corpus).holds_ids:
            chunks = ahead(chunks, lambda _: 1, 2)  # files are parsed while the last block is encoded
        tables = piece_tables(chunks, partial(self.source.encode, encoder=self.encoder), self.spec, worker)
        # Ids in memory are packed faster than a thread can hand them over.
        if self.prefetch and (self._corpus is not None or self.encoder.encoding is not None):
            tables = ahead(tables, prefetch_size, self.prefetch * self.spec.size)
        batches = run.batches(tables, self.spec, steps)
        if isinstance(self.source.documents, Iterator):
            batches = self._only_pass = OnlyPass(batches)
        return batches

    @property
    def stats(self) -> dict[str, int]:
        return dict(self._position()[0].stats)

    @property
    def resuming(self) -> bool:
        """Whether the next iteration starts from a loaded checkpoint."""
        return self._checkpoint() is not None

    def set_epoch(self, epoch: int) -> None:
        self._epoch.choose(epoch)
        self._checkpoint()
        if self._only_pass is None:
            self._latest = None

    def state_dict(self) -> dict[str, Any]:
        position, worker = self._position()
        return {**checkpoint.save(position, self._settings(worker)), "sniffs": self.source.sniffs}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._only_pass is not None and self._only_pass.started:
            raise ValueError("this Packer has begun on a source that can be read only once: make a new one")
        worker, self._identity = self._worker_info(), None
        self._loaded = checkpoint.load(state, self._settings(worker), self.encoder.encoding), worker
        self._epoch.resume(self._loaded[0].epoch)
        self._only_pass = None
        self.source.sniffs = bool(state.get("sniffs", True))  # the first release always did

    def _worker_info(self) -> WorkerInfo:
        if self._corpus is not None and self.ranks is None:
            return corpus_internals(self._corpus).worker_info()
        return WorkerInfo.find(self.ranks, self.inherited_ranks) if self.splits_any_source else WorkerInfo()

    def _checkpoint(self) -> tuple[PackerPosition, WorkerInfo] | None:
        """The loaded checkpoint. It is discarded if another epoch has been chosen since."""
        if self._loaded and not self._epoch.keeps(self._loaded[0].epoch):
            self._loaded = None
        return self._loaded

    def _position(self) -> tuple[PackerPosition, WorkerInfo]:
        if loaded := self._checkpoint():
            return loaded
        if self._latest:
            return self._latest[0].position, self._latest[1]
        return PackerPosition.start(self._epoch.current()), self._worker_info()

    def _settings(self, worker: WorkerInfo) -> dict[str, Any]:
        """All that decides the batches. The number of steps does not: a run may be extended."""
        if self._identity is None:
            self._identity = {
                **self.source.identity(),
                **self.encoder.identity(),
                **asdict(self.spec),
                "mask_field": self.source.mask_field,
                "use of steps": self.steps is not None,
            }
        return {**self._identity, **worker.stored()}
