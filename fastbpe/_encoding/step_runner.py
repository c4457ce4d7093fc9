"""The steps, one by one in Python. The engine still does the merging, so its cache still serves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._core.engine import Engine
from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._encoding.aligned import AlignedText, aligned_text, character_starts
from fastbpe._encoding.engine_plan import EnginePlan, lacks_bytes
from fastbpe._encoding.normalizers import normalize, normalize_text
from fastbpe._encoding.pre_tokenizers import (
    as_split,
    pre_tokenize,
    pre_tokenize_gradually,
    regex_of,
    spells_bytes,
)
from fastbpe._encoding.selection import Selection
from fastbpe._regex import compiled
from fastbpe._util.lazy import cached_property
from fastbpe._util.text import repaired
from fastbpe._vocabulary.alphabet import unspell
from fastbpe._vocabulary.steps import ByteLevel, Metaspace, PreTokenizer, Replace
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray

_GROUP_CHARACTERS = 1 << 20  # bounds the words held as Python objects, and what a Ctrl-C waits for


class Encoded(NamedTuple):
    """The pieces of some texts that are not added tokens, laid end to end, and their ids."""

    data: bytes
    bounds: NDArray[np.int64]  # in `data`, of each unit that the engine was given: a word, or a whole piece
    ids: NDArray[np.uint32]
    offsets: NDArray[np.int64]  # in `ids`, of each unit
    places: NDArray[np.int64]  # in `ids`, of every piece, added tokens too, and of the end


class StepRunner:
    def __init__(self, vocabulary: Vocabulary, plan: EnginePlan, engine: Engine) -> None:
        self.vocabulary = vocabulary
        self.engine = engine
        self.scans = plan.scanner is not None
        self._rewrite = plan.rewrite
        self._steps = tuple(_prefixing(vocabulary.pre_tokenizer)) if self.scans else vocabulary.pre_tokenizer
        self.spelled = spells_bytes(self._steps)
        self._word_rules = Rules(words=True)
        self._rules = Rules() if self.scans else self._word_rules
        self._needs_spans = any(isinstance(s, Metaspace) and s.prepend_scheme == "first" for s in self._steps)

    def compile(self) -> None:
        """Refuses now any regex that cannot be translated."""
        for step in self.vocabulary.normalizer:
            if isinstance(step, Replace) and step.regex:
                compiled(step.pattern, "tokenizers")
        for split in filter(None, map(as_split, self._steps)):
            regex_of(split)

    def rewrite(self, text: str, selection: Selection) -> str | None:
        """The text after the plan's rewrite; None if an added token is there before it, or seems so after."""
        text = repaired(text)
        rewritten = normalize_text(self._rewrite, text)
        guard = selection.guard
        if guard is not None and any(guard.find(version.encode()) for version in (text, rewritten)):
            return None
        return rewritten

    def pieces(self, text: str, selection: Selection, aligned: bool = False) -> Iterator[AlignedText]:
        """The added tokens of a text, and the stretches between them, ready for the model."""
        for piece in self._normalized(text, selection, aligned):
            yield piece if piece.token is not None else pre_tokenize(self._steps, piece)

    def count(self, text: str, selection: Selection, limit: int) -> int:
        """The number of ids, or limit + 1 as soon as that is passed."""
        count = 0
        for piece in self._normalized(text, selection, aligned=False):
            if piece.token is not None:
                count += 1
            elif self.scans:
                count += self.engine.count(pre_tokenize(self._steps, piece).text, self._rules, limit - count)
            else:
                for part in pre_tokenize_gradually(self._steps, piece, limit + 1 - count):
                    count += len(self.encode_pieces([part]).ids)
                    if count > limit:
                        break
            if count > limit:
                return limit + 1
        return count

    def _normalized(self, text: str, selection: Selection, aligned: bool) -> Iterator[AlignedText]:
        whole = aligned_text(text, aligned or self._needs_spans)
        selection.refuse(whole.text)
        steps, sentencepiece = self.vocabulary.normalizer, self.vocabulary.family == "sentencepiece"
        for raw in _cut_at_tokens(whole, selection.early):
            if raw.token is not None:
                yield raw
            else:
                yield from _cut_at_tokens(normalize(steps, raw, sentencepiece), selection.late)

    def encode(
        self, texts: Iterable[str], selection: Selection, threads: int = 0
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """The ids of one or more texts, and the offsets of each text's."""
        arrays, counts = [], [np.zeros(1, np.int64)]
        for group in _groups(texts):
            pieces: list[AlignedText] = []
            firsts = [0]
            for text in group:
                pieces += self.pieces(text, selection)
                firsts.append(len(pieces))
            encoded = self.encode_pieces(pieces, threads)
            ids, places = encoded.ids, encoded.places
            is_token = np.array([False, *(piece.token is not None for piece in pieces)])
            if is_token.any():
                tokens = [piece.token for piece in pieces if piece.token is not None]
                ids = np.insert(ids, places[is_token], tokens)
                places = places + np.cumsum(is_token)
            arrays.append(ids)
            counts.append(np.diff(places[firsts]))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays), np.cumsum(np.concatenate(counts))

    def units(self, pieces: Iterable[AlignedText]) -> tuple[bytes, NDArray[np.int64], list[int]]:
        """What the engine is given, end to end; the bounds of each unit; and each piece's first unit."""
        parts, lengths, firsts = [], [0], [0]
        for piece in pieces:
            if piece.token is None:
                parts.append(piece.text)
                lengths += [len(piece.text)] if piece.lengths is None else piece.lengths
            firsts.append(len(lengths) - 1)
        text = self.vocabulary.model.unmarked("".join(parts))
        data = unspell(text) if self.spelled else text.encode()
        bounds = np.fromiter(accumulate(lengths), np.int64, len(lengths))
        if len(data) > len(text):
            bounds = character_starts(data)[bounds]
        return data, bounds, firsts

    def encode_pieces(self, pieces: list[AlignedText], threads: int = 0) -> Encoded:
        data, bounds, firsts = self.units(pieces)
        ids, offsets = self._encode_units(data, bounds, self._rules, threads)
        return Encoded(data, bounds, ids, offsets, offsets[firsts])

    def words(self, encoded: Encoded, unit: int) -> list[bytes]:
        """The words of one unit."""
        data = encoded.data[encoded.bounds[unit] : encoded.bounds[unit + 1]]
        if not self.scans:
            return [data]
        ends = self.engine.split(data).tolist()
        return [data[ends[i] : ends[i + 1]] for i in range(len(ends) - 1)]

    def encode_words(self, words: list[bytes]) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """The ids of words of any bytes, and the offsets of each word's."""
        data, bounds = b"".join(words), np.fromiter(accumulate(map(len, words), initial=0), np.int64)
        return self._encode_units(data, bounds, self._word_rules, 1)

    def _encode_units(
        self, data: bytes, bounds: NDArray[np.int64], rules: Rules, threads: int
    ) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        if self._known_bytes is not None:
            _check_bytes(data, bounds, *self._known_bytes)
        units = Texts()
        units.add_buffer(data, bounds)
        return self.engine.encode_flat(units, rules, threads)

    @cached_property
    def _known_bytes(self) -> tuple[bytes, frozenset[bytes]] | None:
        """The bytes that are tokens, and all tokens, of a vocabulary that must not drop the other bytes."""
        if not lacks_bytes(self.vocabulary):
            return None
        tokens = frozenset(self.vocabulary.model.tokens.to_ids())
        return b"".join(token for token in tokens if len(token) == 1), tokens


def _check_bytes(data: bytes, bounds: NDArray[np.int64], known: bytes, tokens: frozenset[bytes]) -> None:
    if data.translate(None, known):
        for start, end in pairwise(bounds.tolist()):
            word = data[start:end]
            if word not in tokens and (missing := word.translate(None, known)):
                raise ValueError(f"cannot encode {word[:40]!r}: no token for the byte {missing[:1]!r}")


def _prefixing(steps: Iterable[PreTokenizer]) -> Iterator[PreTokenizer]:
    """What is left of the steps when a scanner does the cutting."""
    for step in steps:
        if isinstance(step, ByteLevel) and step.add_prefix_space:
            yield step._replace(use_regex=False)
        elif isinstance(step, Metaspace):
            yield step._replace(split=False)


def _cut_at_tokens(piece: AlignedText, rules: Rules | None) -> Iterator[AlignedText]:
    done = 0
    if rules is not None and (found := rules.find(data := piece.text.encode())):
        if len(data) > len(piece.text):
            rows = np.array(found)
            rows[:, :2] = np.searchsorted(character_starts(data), rows[:, :2])
            found = rows.tolist()
        for start, end, token in found:
            if done < start:
                yield piece.cut(done, start)
            yield piece.cut(start, end, token)
            done = end
    if done < len(piece.text):
        yield piece.cut(done, len(piece.text))


def _groups(texts: Iterable[str]) -> Iterator[list[str]]:
    group: list[str] = []
    size = 0
    for text in texts:
        if size > _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
        group.append(text)
        size += len(text) + 1
    yield group
