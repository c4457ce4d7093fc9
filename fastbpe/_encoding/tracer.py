"""Offsets for any text and vocabulary, by running the steps in Python. It is the slow way: see offsets.py.

Every character that reaches the model carries its source's span, and the tokens' lengths say which of
those characters each covers.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._encoding.aligned import AlignedText, character_starts
from fastbpe._encoding.selection import Selection
from fastbpe._encoding.step_runner import EncodedSections, StepRunner
from fastbpe._unicode import WHITE_SPACE
from fastbpe._util.lazy import cached_property
from fastbpe._vocabulary.alphabet import ALPHABET

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._encoding.aligned import Spans

# What a trimming post-processor takes for white space in an added token: ByteLevel's space too.
_BLANKS = "Ġ" + "".join(chr(code) for first, last in WHITE_SPACE for code in range(first, last + 1))


class _Traced(NamedTuple):
    ids: NDArray[np.uint32]
    spans: Spans  # each covers every character that its token has a byte of
    added: dict[int, str]  # by index in `ids`, what each added token matched


class Tracer:
    """Encodes a text, and finds the span of each id in it."""

    def __init__(self, runner: StepRunner) -> None:
        self._runner = runner
        self._vocabulary = vocabulary = runner.vocabulary
        self._model = model = vocabulary.model
        # The bytes that each id takes from a word. The unknown token's vary, and count as none.
        size = max(model.tokens.size, (model.unk or 0) + 1, max(model.byte_fallback or [0]) + 1)
        self._lengths = np.zeros(size, np.int64)
        self._lengths[: model.tokens.size] = np.diff(model.tokens.offsets)
        self._lengths[list(model.byte_fallback or ())] = 1
        if model.unk is not None:
            self._lengths[model.unk] = 0

    def trace(self, text: str, selection: Selection, reported: bool) -> tuple[NDArray[np.uint32], Spans]:
        traced = self._cover(text, selection)
        if reported and self._vocabulary.trim_offsets:
            self._trim(traced)
        if reported and self._vocabulary.family == "sentencepiece" and self._model.byte_fallback:
            self._empty_all_but_last_bytes(traced)
        return traced.ids, traced.spans

    def _cover(self, text: str, selection: Selection) -> _Traced:
        sections = list(self._runner.sections(text, selection, aligned=True))
        encoded = self._runner.encode_sections(sections)
        ids, spans = encoded.ids, np.empty((len(encoded.ids), 2), np.int64)
        if len(ids):
            sources = np.concatenate([_spans(section) for section in sections if section.token is None])
            starts, ends = self._in_bytes(encoded)
            lasts = ends - 1
            if len(sources) < len(encoded.data):
                character_of = np.cumsum(np.frombuffer(encoded.data, np.int8) >= -0x40)
                starts, lasts = character_of[starts] - 1, character_of[lasts] - 1
            spans[:, 0], spans[:, 1] = sources[starts, 0], sources[lasts, 1]
        added = {i: section for i, section in enumerate(sections) if section.token is not None}
        if not added:
            return _Traced(ids, spans, {})
        indexes = encoded.starts[list(added)]
        extents = [(_spans(section)[0, 0], _spans(section)[-1, 1]) for section in added.values()]
        return _Traced(
            np.insert(ids, indexes, [section.token or 0 for section in added.values()]),
            np.insert(spans, indexes, extents, axis=0),
            {int(indexes[i]) + i: section.text for i, section in enumerate(added.values())},
        )

    def _in_bytes(self, encoded: EncodedSections) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The start and end of each token in `encoded.data`."""
        if self._runner.affixes is not None:
            return self._runner.affixes.spans(encoded.data, encoded.bounds, encoded.ids)
        lengths = self._lengths[encoded.ids]
        totals = np.concatenate([[0], np.cumsum(lengths)])
        if totals[-1] == len(encoded.data):
            return totals[:-1], totals[1:]
        # Some symbols have no token. Count from the start of each unit, and in those that come up short from
        # the start of each word. Only words that come up short are walked.
        starts, ends, short = _counted(lengths, encoded.offsets, encoded.bounds)
        for unit in short:
            words = self._runner.words(encoded, unit)
            ids, offsets = self._runner.encode_words(words)
            bounds = np.cumsum([encoded.bounds[unit], *map(len, words)])
            own = slice(encoded.offsets[unit], encoded.offsets[unit + 1])
            starts[own], ends[own], short_words = _counted(lengths[own], offsets, bounds)
            for word in short_words:
                low, high = offsets[word : word + 2]
                for i, (start, end) in enumerate(
                    self._walk(words[word], ids[low:high].tolist()), own.start + low
                ):
                    starts[i], ends[i] = bounds[word] + start, bounds[word] + end
        return starts, ends

    def _walk(self, word: bytes, ids: list[int]) -> list[tuple[int, int]]:
        """The bytes of a word that each id covers.

        Like tokenizers, it takes no account of dropped symbols, so the tokens after one lie too early.
        """
        model, widths = self._model, self._widths
        source = [i for i, byte in enumerate(word) for _ in range(widths[byte])]
        following = dict(
            pairwise(character_starts(word).tolist() if model.characters else range(len(word) + 1))
        )
        spans, done = [], 0
        for token_id in ids:
            token, start = model.tokens.get(token_id), source[done]
            if token_id == model.unk and not (token and word.startswith(token, start)):
                end = following[start]
                while model.fuse_unk and end < len(word) and word[end : following[end]] not in self._symbols:
                    end = following[end]
                token = word[start:end]
            done += sum(widths[byte] for byte in token) or 1  # a fallback byte has no text
            spans.append((start, source[done - 1] + 1))
        return spans

    @cached_property
    def _widths(self) -> list[int]:
        """The length of each byte in the file's spelling, which is what tokenizers counts."""
        if not self._model.characters:
            return [len(char.encode()) for char in ALPHABET]
        return [len(self._model.marked(" ").encode()) if byte == 32 else 1 for byte in range(256)]

    @cached_property
    def _symbols(self) -> frozenset[bytes]:
        return frozenset(token for token in self._model.tokens.to_ids() if len(token) <= 4)

    @cached_property
    def _blanks(self) -> NDArray[np.int64]:
        """Per id of the model, the blank characters at its start and at its end."""
        counts = np.zeros((len(self._lengths), 2), np.int64)
        for token, i in self._model.tokens.to_ids().items():
            if self._model.characters:
                counts[i] = _count_blanks(self._model.marked(token.decode()))
            elif b" " in token:
                counts[i] = len(token) - len(token.lstrip(b" ")), len(token) - len(token.rstrip(b" "))
        return counts

    def _trim(self, traced: _Traced) -> None:
        """The post-processor's trim_offsets: spans leave out their token's outer white space."""
        counts = self._blanks.take(traced.ids, axis=0, mode="clip")
        for index, text in traced.added.items():
            counts[index] = _count_blanks(text)
        (leading, trailing), (starts, ends) = counts.T, traced.spans.T
        if self._vocabulary.trim_keeps_prefix:
            leading[(leading == 1) & ((starts == 0) | (np.arange(len(starts)) == 0))] = 0
        np.minimum(starts + leading, ends, out=starts)
        np.maximum(ends - np.where(ends >= trailing, trailing, 0), starts, out=ends)

    def _empty_all_but_last_bytes(self, traced: _Traced) -> None:
        """SentencePiece gives a character that is spelled in bytes to the last of them."""
        fallback = np.array(self._model.byte_fallback)
        inner = np.flatnonzero(np.isin(traced.ids[1:], fallback[0x80:0xC0]))
        traced.spans[inner, 1] = traced.spans[inner, 0]


def _counted(
    lengths: NDArray[np.int64], offsets: NDArray[np.int64], bounds: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64], list[int]]:
    """Tokens' starts and ends, counted from the start of their part, and the parts that they do not fill.

    Part i has the tokens from `offsets[i]`, and the bytes from `bounds[i]`.
    """
    totals = np.concatenate([[0], np.cumsum(lengths)])
    taken = totals[offsets]
    ends = totals[1:] + np.repeat((bounds - taken)[:-1], np.diff(offsets))
    return ends - lengths, ends, np.flatnonzero(np.diff(taken) != np.diff(bounds)).tolist()


def _spans(section: AlignedText) -> Spans:
    assert section.spans is not None
    return section.spans


def _count_blanks(text: str) -> tuple[int, int]:
    return len(text) - len(text.lstrip(_BLANKS)), len(text) - len(text.rstrip(_BLANKS))
