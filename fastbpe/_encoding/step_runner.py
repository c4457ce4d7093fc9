"""Runs a vocabulary's steps in Python, and gives the engine the resulting sections or words to merge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastbpe._core.engine import Engine
from fastbpe._core.rules import Rules
from fastbpe._core.texts import Texts
from fastbpe._encoding.affixes import Affixes
from fastbpe._encoding.aligned import AlignedText, aligned_text, character_starts
from fastbpe._encoding.engine_plan import EnginePlan, lacks_bytes
from fastbpe._encoding.normalizers import normalize, normalize_text
from fastbpe._encoding.pre_tokenizers import gives_spelled_bytes, pre_tokenize, splitter_of
from fastbpe._encoding.selection import Selection
from fastbpe._util.lazy import cached_property
from fastbpe._util.text import repaired
from fastbpe._vocabulary.alphabet import unspell
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray

_GROUP_CHARACTERS = 1 << 20  # texts are encoded in groups of this size, to bound memory and Ctrl-C's wait


class EncodedSections(NamedTuple):
    """The sections of some texts that are not added tokens, laid end to end, and their ids."""

    data: bytes
    bounds: NDArray[np.int64]  # in `data`, of each unit that the engine was given: a word, or a whole section
    ids: NDArray[np.uint32]
    offsets: NDArray[np.int64]  # in `ids`, of each unit
    starts: NDArray[np.int64]  # in `ids`, of every section (added tokens too), and then the end


class StepRunner:
    """The engine gets units: whole sections if it splits them and keeps their text, and words if not."""

    def __init__(
        self, vocabulary: Vocabulary, plan: EnginePlan, engine: Engine, affixes: Affixes | None
    ) -> None:
        self.affixes = affixes
        self.vocabulary = vocabulary
        self._engine = engine
        self._scans = plan.keeps_text
        self._rewrite = plan.rewrite
        self._steps = vocabulary.pre_tokenizer
        if self._scans:
            self._steps = tuple(filter(None, (step.without_splitting() for step in self._steps)))
        for split in filter(None, (step.as_split for step in self._steps)):
            splitter_of(split)
        self._spelled = gives_spelled_bytes(self._steps)
        self._word_rules = Rules(words=True)
        self._rules = Rules() if self._scans else self._word_rules
        self._needs_spans = any(step.prefix == "first" for step in self._steps)

    def rewrite(self, text: str, selection: Selection) -> str | None:
        """The text after the plan's rewrite. None if it holds an early added token before it or after."""
        text = repaired(text)
        rewritten = normalize_text(self._rewrite, text)
        guard = selection.guard
        if guard is not None and any(guard.find(version.encode()) for version in (text, rewritten)):
            return None
        return rewritten

    def sections(self, text: str, selection: Selection, aligned: bool = False) -> Iterator[AlignedText]:
        """The added tokens of a text, and the parts between them, ready for the model."""
        for section in self._normalized(text, selection, aligned):
            yield section if section.token is not None else pre_tokenize(self._steps, section)

    def count(self, text: str, selection: Selection, limit: int) -> int:
        """The number of ids, or limit + 1 as soon as that is passed."""
        count = 0
        for section in self._normalized(text, selection, aligned=False):
            if section.token is not None:
                count += 1
            elif self._scans:
                count += self._engine.count(
                    pre_tokenize(self._steps, section).text, self._rules, limit - count
                )
            else:
                for part in _in_parts(pre_tokenize(self._steps, section), limit + 1 - count):
                    count += len(self.encode_sections([part]).ids)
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
            sections: list[AlignedText] = []
            firsts = [0]
            for text in group:
                sections += self.sections(text, selection)
                firsts.append(len(sections))
            encoded = self.encode_sections(sections, threads)
            ids, starts = encoded.ids, encoded.starts
            is_token = np.array([False, *(section.token is not None for section in sections)])
            if is_token.any():
                tokens = [section.token for section in sections if section.token is not None]
                ids = np.insert(ids, starts[is_token], tokens)
                starts = starts + np.cumsum(is_token)
            arrays.append(ids)
            counts.append(np.diff(starts[firsts]))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays), np.cumsum(np.concatenate(counts))

    def units(self, sections: Iterable[AlignedText]) -> tuple[bytes, NDArray[np.int64], list[int]]:
        """The engine's input: the units' bytes end to end, their bounds, and each section's first unit."""
        parts, lengths, firsts = [], [0], [0]
        for section in sections:
            if section.token is None:
                parts.append(section.text)
                lengths += [len(section.text)] if section.lengths is None else section.lengths
            firsts.append(len(lengths) - 1)
        text = self.vocabulary.model.unmarked("".join(parts))
        data = unspell(text) if self._spelled else text.encode()
        bounds = np.fromiter(accumulate(lengths), np.int64, len(lengths))
        if len(data) > len(text):
            bounds = character_starts(data)[bounds]
        return data, bounds, firsts

    def encode_sections(self, sections: list[AlignedText], threads: int = 0) -> EncodedSections:
        data, bounds, firsts = self.units(sections)
        ids, offsets = self._encode_units(data, bounds, self._rules, threads)
        return EncodedSections(data, bounds, ids, offsets, offsets[firsts])

    def words(self, encoded: EncodedSections, unit: int) -> list[bytes]:
        """The words of one unit."""
        data = encoded.data[encoded.bounds[unit] : encoded.bounds[unit + 1]]
        if not self._scans:
            return [data]
        ends = self._engine.split(data).tolist()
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
        return self._engine.encode_flat(units, rules, threads)

    @cached_property
    def _known_bytes(self) -> tuple[bytes, frozenset[bytes]] | None:
        """The one-byte tokens and all tokens, where a byte with no token is an error. Otherwise None."""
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


def _cut_at_tokens(section: AlignedText, rules: Rules | None) -> Iterator[AlignedText]:
    done = 0
    if rules is not None and (found := rules.find(data := section.text.encode())):
        if len(data) > len(section.text):
            rows = np.array(found)
            rows[:, :2] = np.searchsorted(character_starts(data), rows[:, :2])
            found = rows.tolist()
        for start, end, token in found:
            if done < start:
                yield section.cut(done, start)
            yield section.cut(start, end, token)
            done = end
    if done < len(section.text):
        yield section.cut(done, len(section.text))


def _in_parts(section: AlignedText, words: int) -> Iterator[AlignedText]:
    """The section, so many words at a time."""
    lengths, start = section.lengths or [len(section.text)], 0
    for first in range(0, len(lengths), words):
        own = lengths[first : first + words]
        yield AlignedText(section.text[start : (start := start + sum(own))], None, own)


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
