"""Text on its way through the steps, which can remember where each character came from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._util.text import repaired

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Spans = NDArray[np.int64]


class AlignedText(NamedTuple):
    """A whole text or one section of it: an added token, or a part between added tokens."""

    text: str
    # Per character, the start and end of its source in the caller's text. None if no offsets are needed.
    spans: Spans | None = None
    # The lengths of the words that make up the text. None: it is one word.
    lengths: list[int] | None = None
    # The id of the added token that this text is.
    token: int | None = None

    def cut(self, start: int, end: int, token: int | None = None) -> AlignedText:
        return AlignedText(
            self.text[start:end], None if self.spans is None else self.spans[start:end], None, token
        )

    def words(self) -> list[str]:
        return [self.text] if self.lengths is None else cut_up(self.text, self.lengths)


# A replacement for text[start:end], and the index in text that each new character comes from.
Edit = tuple[int, int, str, Iterable[int]]


def cut_up(text: str, lengths: list[int]) -> list[str]:
    end = 0
    return [text[end : (end := end + length)] for length in lengths]


def edited(section: AlignedText, edits: Iterable[Edit]) -> AlignedText:
    """Applies edits that are in order and do not overlap. Index -1 is the empty span before the text."""
    text, spans = section.text, section.spans
    parts: list[str] = []
    sources: list[int] = []  # of the new characters
    runs: list[int] = []  # by turns: characters that stay, characters that go, new ones
    done = 0
    for start, end, new, origins in edits:
        parts += text[done:start], new
        if spans is not None:
            sources += origins
            runs += start - done, end - start, len(new)
        done = end
    if not parts:
        return section
    if spans is not None:
        spans = _spliced(spans, np.array([*runs, len(text) - done, 0, 0]).reshape(-1, 3), sources)
    return AlignedText("".join([*parts, text[done:]]), spans)


def _spliced(spans: Spans, runs: NDArray[np.int64], sources: list[int]) -> Spans:
    """The spans after edits, with no Python object for a character that stays."""
    kept, removed, new = runs.T
    growth = new - removed
    origins = np.repeat(growth - np.cumsum(growth), kept + new)
    origins += np.arange(len(origins))
    places = np.repeat(np.cumsum(kept), new) + np.arange(len(sources))
    origins[places] = sources
    result = spans.take(origins, axis=0)
    result[places[origins[places] < 0]] = spans[:1, [0, 0]]
    return result


def aligned_text(text: str, aligned: bool) -> AlignedText:
    """The caller's text without surrogates, and with spans if `aligned`."""
    clean = repaired(text)
    if not aligned:
        return AlignedText(clean)
    bounds = np.arange(len(text) + 1)
    if len(clean) < len(text):
        pairs = re.finditer("[\ud800-\udbff][\udc00-\udfff]", text)
        bounds = np.delete(bounds, [pair.start() + 1 for pair in pairs])
    return AlignedText(clean, np.stack([bounds[:-1], bounds[1:]], axis=1))


def character_starts(data: bytes) -> NDArray[np.int64]:
    """The offset of each character in UTF-8, and the length."""
    return np.flatnonzero(np.frombuffer(data + b"\0", np.int8) >= -0x40)
