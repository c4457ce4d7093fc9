"""What lasts from one pass over a source to the next: the choice of epoch, and a pass that cannot restart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fastbpe._packing.batch_spec import Batch
from fastbpe._packing.document_source import DocumentSource


class EpochChoice:
    """The epoch of the next pass: the Packer's own if it was given one, or else its source's.

    A loaded checkpoint's epoch holds until the user chooses another, on the Packer or on the source.
    """

    def __init__(self, source: DocumentSource | None) -> None:
        self._source = source
        self.chosen: int | None = None
        self.resumed: tuple[int, int] | None = None  # a checkpoint's epoch, and the source's at that time

    def pickled(self) -> dict[str, Any]:
        return {"epoch": self.chosen, "resumed_epoch": self.resumed}

    def unpickle(self, pickled: Mapping[str, Any]) -> None:
        self.chosen, self.resumed = pickled["epoch"], pickled.get("resumed_epoch")

    def choose(self, epoch: int) -> None:
        self.chosen, self.resumed = epoch, None

    def resume(self, epoch: int) -> None:
        if self.chosen is None:
            self.resumed = epoch, self._source_epoch()
        else:
            self.chosen = epoch

    def current(self) -> int:
        if self.chosen is not None:
            return self.chosen
        epoch = self._source_epoch()
        if self.resumed and self.resumed[1] != epoch:
            self.resumed = None
        # StatefulDataLoader loads a state late, when the source may have been given the next epoch.
        return max(self.resumed) if self.resumed else epoch

    def keeps(self, epoch: int) -> bool:
        """Whether a checkpoint of this epoch, loaded and not yet used, still applies."""
        return self.current() == epoch or self.resumed is not None

    def _source_epoch(self) -> int:
        return self._source.epoch if self._source else 0


class OnlyPass(Iterator[Batch]):
    """The batches of a source that can be read once. After an error it raises, and never seems finished."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self._failure: BaseException | None = None
        self.started = False

    def __next__(self) -> Batch:
        if self._failure is not None:
            raise RuntimeError(
                f"the pass over this source ended with {self._failure!r}, and an iterator cannot be read "
                "again: make a new Packer over a new iterator, and load this one's state_dict() into it"
            ) from self._failure
        self.started = True
        try:
            return next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            self._failure = error
            raise
