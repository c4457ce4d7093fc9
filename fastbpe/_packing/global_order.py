"""The global order: every rank packs the same stream of rows, and keeps its own part of each step.

`whole_sources` reads each source whole, a `feed` holds its encoded documents, `blend` draws them into a
`window` of pieces, and `global_run` fills batches from those.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fastbpe._corpus.corpus import Corpus, corpus_internals
from fastbpe._corpus.sharding import WorkerInfo
from fastbpe._packing import global_state
from fastbpe._packing.ahead import ahead
from fastbpe._packing.batch_spec import Batch, BatchSpec
from fastbpe._packing.blend import NO_STATS, ONLY_SOURCE
from fastbpe._packing.chunk_encoder import ChunkEncoder
from fastbpe._packing.global_run import GlobalRun, windows_from
from fastbpe._packing.global_state import GlobalPosition
from fastbpe._packing.mix import Mix, mix_internals
from fastbpe._packing.passes import EpochChoice
from fastbpe._packing.pieces import prefetch_size
from fastbpe._packing.record_encoder import RecordChunkEncoder
from fastbpe._packing.sources import DocumentSource
from fastbpe._packing.whole_sources import whole_sources
from fastbpe._packing.window import Plan, SourceStats
from fastbpe._util.ranks import Ranks

_LONGEST_STEP = 1 << 24  # the most positions of one step that are prefetched


class GlobalOrder:
    """Iterates and checkpoints on behalf of a Packer, whose methods of the same names say more."""

    def __init__(
        self,
        sources: dict[str, DocumentSource],
        mix: Mix | None,
        encoder: ChunkEncoder,
        spec: BatchSpec,
        steps: int | None,
        prefetch: int,
        provenance: bool,
    ) -> None:
        self.sources, self.mix, self.encoder, self.spec = sources, mix, encoder, spec
        self.steps, self.prefetch, self.provenance = steps, prefetch, provenance
        self.ranks: Ranks | None = None  # given by the user
        self.inherited_ranks: Ranks | None = None  # those of the process that pickled it
        self.splits_any_source = True
        self._only = None if mix else sources[ONLY_SOURCE]
        self._one_shot = any(isinstance(source.documents, Iterator) for source in sources.values())
        # A pass through several epochs sets an iterable's epoch itself, so that is not the user's choice.
        corpora = [source for source in sources.values() if isinstance(source.documents, Corpus)]
        self._epoch = EpochChoice(corpora[0] if corpora else self._only if steps is None else None)
        self._uses_thread = prefetch > 0 and (bool(corpora) or encoder.encoding is not None)
        self._loaded: GlobalPosition | None = None  # where the next iteration starts
        self._latest: GlobalRun | None = None
        self._unpickled: GlobalPosition | None = None  # where the original was, which is not resumed
        self._identity: dict[str, Any] | None = None

    def pickled(self) -> dict[str, Any]:
        """The epoch and position, as a Packer's pickle stores them."""
        started = self._loaded or self._latest or self._unpickled
        place = global_state.save(self._position(), {}) if started else None
        return {**self._epoch.pickled(), "place": place, "loaded": self.resuming}

    def unpickle(self, pickled: Mapping[str, Any]) -> None:
        self._epoch.unpickle(pickled)
        if pickled["place"] is not None:
            position = global_state.load(pickled["place"])[0]
            self._loaded, self._unpickled = (position, None) if pickled["loaded"] else (None, position)

    def __iter__(self) -> Iterator[Batch]:
        # Any other worker of a data loader would have to read and encode the same stream again.
        if self._worker_info().id:
            return iter(())
        run = self._run(go_on=self.resuming or self._one_shot)
        run.skipped = False
        return self._batches(run)

    def skip(self, steps: int) -> None:
        latest = self._latest
        run = self._run(go_on=self.resuming or self._one_shot or bool(latest and self._under_way(latest)))
        for _ in range(steps):
            if run.step(copy=False) is None:
                break
        run.skipped = True

    @property
    def stats(self) -> dict[str, int]:
        return dict(self._position().stats)

    @property
    def source_stats(self) -> SourceStats:
        window = self._position().saved_window()
        known = window.source_stats if window else {}
        return {name: dict(known.get(name, NO_STATS)) for name in self.sources}

    @property
    def resuming(self) -> bool:
        """Whether the next iteration starts from a loaded checkpoint, or from a skip."""
        if self._loaded and not self._epoch.keeps(self._loaded.epoch):
            self._loaded = None
        latest = self._latest
        skipped = latest is not None and latest.skipped and self._epoch.keeps(latest.position.epoch)
        return self._loaded is not None or skipped

    def set_epoch(self, epoch: int) -> None:
        self._epoch.choose(epoch)
        if not self.resuming and not self._one_shot:
            self._latest = self._unpickled = None

    def state_dict(self) -> dict[str, Any]:
        return global_state.save(self._position(), self._settings())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._one_shot and self._latest and self._latest.started:
            raise ValueError("this Packer has begun on a source that can be read only once: make a new one")
        position, settings = global_state.load(state)
        self._identity = None
        global_state.compare(settings, self._settings())
        self._loaded, self._latest = position, None
        self._epoch.resume(position.epoch)

    def _under_way(self, run: GlobalRun) -> bool:
        return not run.finished and self._epoch.keeps(run.position.epoch)

    def _batches(self, run: GlobalRun) -> Iterator[Batch]:
        try:
            while (batch := run.step()) is not None:
                run.skipped = False
                yield (
                    batch | {"provenance": run.provenance(self.mix is not None)} if self.provenance else batch
                )
        finally:
            if run.finished or not self._one_shot:
                run.close()

    def _run(self, go_on: bool) -> GlobalRun:
        """A run from the start of the epoch, or from the current position."""
        latest, worker = self._latest, self._worker_info()
        ranks = worker.rank, worker.world_size
        if (
            go_on
            and latest
            and not self._loaded
            and (self._one_shot or (latest.usable and latest.ranks == ranks))
        ):
            return latest
        pads = self.steps is None and not self.spec.drop_last
        if pads and worker.world_size > 1 and isinstance(self.encoder, RecordChunkEncoder):
            raise ValueError("with drop_last=False, the last ranks could get no label and a loss of NaN")
        started = go_on and (self._loaded or latest)
        position = self._position() if started else GlobalPosition(self._epoch.current())
        for source in self.sources.values():
            source.whole_for = ranks
        sources = whole_sources(self.sources, self.encoder, self.prefetch > 0)
        mixed = self.mix is not None
        windows = windows_from(
            position, sources, self.spec, self._plan(), mixed, mixed or self.steps is not None
        )
        if self._uses_thread:  # ids in memory are packed faster than a thread can hand them over
            step = max(min(self.spec.size * worker.world_size, _LONGEST_STEP), self.spec.size)
            windows = ahead(windows, lambda item: prefetch_size(item[0].pieces), self.prefetch * step)
        self._latest = GlobalRun(position, windows, self.spec, ranks, self.steps)
        self._loaded = self._unpickled = self._identity = None  # a list may have been reshuffled
        return self._latest

    def _plan(self) -> Plan:
        per_row = self.spec.documents_per_row if self.spec.strategy == "best_fit" else None
        if self.mix is None:
            return Plan(self.spec.row, per_row, [[0, {ONLY_SOURCE: 1.0}]], {}, False)
        mix = mix_internals(self.mix)
        phases = [[p.start, {name: float(share) for name, share in p.shares().items()}] for p in mix.phases]
        return Plan(self.spec.row, per_row, phases, mix.max_epochs, self.steps is None)

    def _worker_info(self) -> WorkerInfo:
        if self.ranks is None and self._only and isinstance(self._only.documents, Corpus):
            corpus = corpus_internals(self._only.documents)
            return WorkerInfo.find(corpus.ranks, self.inherited_ranks or corpus.inherited_ranks)
        return WorkerInfo.find(self.ranks, self.inherited_ranks)

    def _position(self) -> GlobalPosition:
        latest = self._latest and self._latest.position
        return (
            (self._loaded if self.resuming else None)
            or latest
            or self._unpickled
            or GlobalPosition(self._epoch.current())
        )

    def _settings(self) -> dict[str, Any]:
        """What a resume may not change."""
        if self._identity is None:
            self._identity = {
                "source": "one source" if self.mix is None else "Mix",
                "sources": {
                    name: {**source.identity(), "mask_field": source.mask_field}
                    for name, source in self.sources.items()
                },
                **self.encoder.identity(),
                **{name: getattr(self.spec, name) for name in ("labels", "strategy", "overlong")},
            }
        return self._identity
