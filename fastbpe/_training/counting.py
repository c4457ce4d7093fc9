"""Reads a corpus once, and counts its distinct words on several threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._corpus.corpus import Corpus, corpus_blocks, corpus_internals
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._encoding.inputs import as_texts, refuse_columns
from fastbpe._training.words import BadText, WordCounter
from fastbpe._util.arrow import is_arrow
from fastbpe._util.progress import step_bar
from fastbpe._util.text import as_str

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Numbers = NDArray[np.uint32]

TASK = 1 << 21  # the characters or bytes that a thread takes at a time; Ctrl-C waits for one task

TextPosition = tuple[int, int]


class Words(NamedTuple):
    """Distinct words: word i is data[offsets[i]:offsets[i + 1]], and occurs counts[i] times."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    counts: NDArray[np.uint64]


class Census:
    """Counts the words that an encoding splits a corpus into.

    With `trails`, it also keeps the corpus as a sequence of word numbers, which merges across words need.
    """

    def __init__(self, encoding: Encoding, trails: bool = False) -> None:
        self._router = router = encoding_internals(encoding).router
        self._selection = encoding_internals(encoding).select("all")
        scanner, mark = router.plan.scanner, router.vocabulary.model.space_mark
        if scanner == "none" and mark:  # SentencePiece does not split to encode, but does to train
            scanner = "metaspace"
        self._options = scanner or "none", mark, trails
        self._idle: SimpleQueue[WordCounter] = SimpleQueue()
        self.counter = WordCounter(*self._options)
        self._counters = [self.counter]
        self._idle.put(self.counter)
        self._trails: list[tuple[WordCounter, Numbers]] = []

    def tasks(self, texts: Texts, first: int) -> Iterator[tuple[Texts, Rules, TextPosition, TextPosition]]:
        """Cuts a batch, whose first document has the given number, into the arguments of `count`."""
        rules = self._selection.rules
        if not self._router.direct:
            texts, rules = self._staged(texts, first), Rules(words=not self._router.plan.keeps_text)
        start = (0, 0)
        while start[0] < len(texts):
            end = self.counter.next_place(texts, rules, start, TASK)
            yield texts, rules, start, end
            start = end

    def _staged(self, texts: Texts, first: int) -> Texts:
        """The sections or words that are left after the steps that run in Python."""
        runner = self._router.runner
        documents = (as_str(texts[i], first + i) for i in range(len(texts)))
        data, bounds, _ = runner.units(
            s for text in documents for s in runner.sections(text, self._selection)
        )
        units = Texts()
        units.add_buffer(data, bounds)
        return units

    def count(
        self, texts: Texts, rules: Rules, start: TextPosition, end: TextPosition
    ) -> tuple[WordCounter, Numbers]:
        """Runs on any thread."""
        try:
            counter = self._idle.get_nowait()
        except Empty:
            counter = WordCounter(*self._options)
            self._counters.append(counter)
        trail = counter.add(texts, rules, start, end)
        self._idle.put(counter)
        return counter, trail

    def note(self, counter: WordCounter, trail: Numbers) -> None:
        """Takes the results of `count`, in the order of the text."""
        if len(trail):
            self._trails.append((counter, trail))

    def finish(self) -> tuple[Words, list[Numbers]]:
        """The words, and the corpus as their numbers. One more number marks the ends of documents."""
        numbers = {counter: self._absorb(counter) for counter in self._counters[1:]}
        numbers[self.counter] = np.arange(len(self.counter) if self._trails else 0, dtype=np.uint32)
        numbers = {key: np.append(value, np.uint32(len(self.counter))) for key, value in numbers.items()}
        for counter, trail in self._trails:
            trail[:] = numbers[counter].take(trail, mode="clip")  # a break is above every number
        return Words(*self.counter.words(), self.counter.counts()), [trail for _, trail in self._trails]

    def _absorb(self, other: WordCounter) -> Numbers:
        counts, step = other.counts(), TASK // 16
        starts = range(0, len(other) + 1, step)
        return np.concatenate([self.counter.absorb(other, counts, start, start + step) for start in starts])


def read(source: Any, censuses: Sequence[Census], threads: int, progress: bool | None) -> None:
    """Gives every document to each census. Results are taken in the order of the text."""
    running: deque[tuple[Future[tuple[WordCounter, Numbers]], Census, Texts, int, int]] = deque()

    def collect(leave: int) -> None:
        while len(running) > leave:
            future, census, texts, first, documents = running.popleft()
            try:
                census.note(*future.result())
            except BadText as error:
                as_str(texts[error.args[0]], first + error.args[0])
                raise ValueError(f"document {first + error.args[0]} changed while it was read") from None
            advance(documents)

    with (
        step_bar(progress, "reading", _length(source), " documents") as advance,
        ThreadPoolExecutor(threads) as pool,
    ):
        first = 0
        for texts in _batches(source):
            for census in censuses:
                done = 0
                for task in census.tasks(texts, first):
                    reached = task[3][0] * len(texts) // len(task[0]) if census is censuses[-1] else 0
                    running.append((pool.submit(census.count, *task), census, texts, first, reached - done))
                    done = reached
                    collect(threads + 1)
            first += len(texts)
        collect(0)


def _length(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError):
        return None


def _batches(source: Any) -> Iterator[Texts]:
    if isinstance(source, Corpus):
        if corpus_internals(source).holds_ids:
            raise ValueError("this corpus holds token ids, and training needs text")
        for block in corpus_blocks(source):
            yield block.texts()
    elif isinstance(source, (str, bytes, bytearray)) or is_arrow(source):
        yield as_texts(cast(Any, source))  # it refuses a lone text
    elif isinstance(source, Iterable) or hasattr(source, "__getitem__"):
        refuse_columns(source)
        yield from _batched(source)
    else:
        raise TypeError(f"expected an iterable of texts or a Corpus, not {type(source).__name__}")


def _batched(documents: Iterable[object]) -> Iterator[Texts]:
    batch: list[str | bytes] = []
    size = 0
    for number, text in enumerate(documents):
        if not isinstance(text, (str, bytes)):
            if not isinstance(text, (bytearray, memoryview)):
                raise TypeError(f"document {number} is {type(text).__name__}, not str or bytes")
            text = bytes(text)  # the caller may reuse the buffer for the next document
        batch.append(text)
        size += len(text) + 16
        if size >= TASK // 2:
            yield Texts(batch)
            batch, size = [], 0
    yield Texts(batch)
