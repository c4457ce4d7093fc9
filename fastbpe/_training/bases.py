"""The vocabulary that training starts from: the 256 bytes, or a loaded one with its merges spelt out."""

from __future__ import annotations

import codecs
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from fastbpe._core.engine import Engine
from fastbpe._core.rules import Rules
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._encoding.engine_plan import lacks_bytes
from fastbpe._formats.merges import canonical_merges
from fastbpe._formats.native import as_array, make_model
from fastbpe._loading.load import named_pattern
from fastbpe._training.counting import Words
from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.alphabet import ALPHABET
from fastbpe._vocabulary.model import AddedToken, Model, TokenBytes
from fastbpe._vocabulary.steps import ByteLevel, PreTokenizer, Split
from fastbpe._vocabulary.vocabulary import Vocabulary

_COVERAGE = 0.9995  # SentencePiece's default share of the text that is spelt in characters


def starting_point(base: Encoding | None, pattern: str) -> tuple[Vocabulary, set[bytes]]:
    """A vocabulary with a list of merges that new ones can follow, and the tokens that must not be added."""
    return (_from_bytes(pattern), set()) if base is None else _from_encoding(base)


def _from_bytes(pattern: str) -> Vocabulary:
    """The bytes have the ids of GPT-2 and of Hugging Face's trainer, so that ties break as they do there."""
    order = sorted(range(256), key=ALPHABET.__getitem__)
    tokens = TokenBytes.from_ids({bytes([byte]): i for i, byte in enumerate(order)})
    regex = named_pattern("superbpe" if pattern == patterns.SUPERBPE else pattern)
    return Vocabulary("trained", make_model(tokens, [], []), pre_tokenizer=(Split.tiktoken(regex),))


def _from_encoding(base: Encoding) -> tuple[Vocabulary, set[bytes]]:
    vocabulary = encoding_internals(base).vocabulary
    vocabulary = vocabulary._replace(name=f"{base.name}_extended", bos_id=base.bos_id, eos_id=base.eos_id)
    model = vocabulary.model
    if model.sequences is not None or model.joins is not None:
        raise UnsupportedError(
            f"{base.name} is a bne or boundless vocabulary, which cannot be a base: "
            "give its Trainer's merges to apply_merges"
        )
    if model.has_affixes:
        raise UnsupportedError(f"{base.name} gives words a prefix or a suffix, so it cannot be a base")
    if lacks_bytes(vocabulary):
        raise UnsupportedError(f"{base.name} has no token for some bytes, so it cannot be a base")
    if model.merges is not None:
        return vocabulary, set()
    ids = model.tokens.to_ids()
    pairs, unreachable = canonical_merges(model)
    rows = as_array([(ids[left], ids[right], ids[left + right]) for left, right in pairs])
    model = model._replace(merges=rows, ranks=None, whole_words=model.whole_words and bool(unreachable))
    return vocabulary._replace(model=model), set(_shortcuts_to(unreachable, model))


def _shortcuts_to(unreachable: list[bytes], model: Model) -> Iterator[bytes]:
    """The tokens that must not be learned, because they would change the ids of a saved rank file.

    There any two tokens merge if they join to a token, so these would lead on to an unreachable one.
    """
    if unreachable and not model.characters:
        engine = Engine(model._replace(whole_words=False), "none", 0)
        for token in unreachable:
            parts = engine.encode_list(token, Rules(words=True))
            ends = list(accumulate(len(model.tokens.get(i)) for i in parts))
            yield token[ends[0] :]
            yield from (token[:end] for end in ends[1:])


def with_specials(vocabulary: Vocabulary, texts: Sequence[str], first_id: int) -> Vocabulary:
    added = (AddedToken(text, i) for i, text in enumerate(texts, first_id))
    return vocabulary._replace(added=(*vocabulary.added, *added))


def across_words(vocabulary: Vocabulary) -> Vocabulary:
    """The vocabulary with SuperBPE's second pattern in place of its own."""
    steps: tuple[PreTokenizer, ...] = (Split.tiktoken(patterns.SUPERBPE_WHOLE),)
    if vocabulary.family != "tiktoken":
        spelling = [step for step in vocabulary.pre_tokenizer if step.spells_bytes]
        if not spelling or spelling[0].prefix != "never":
            raise UnsupportedError("superbpe needs a byte-level base that puts no space before the text")
        steps = Split(patterns.SUPERBPE), ByteLevel(use_regex=False)
    return vocabulary._replace(pre_tokenizer=steps)


def missing_characters(words: Words, known: dict[bytes, int], least: int) -> list[bytes]:
    """The characters that a vocabulary needs tokens for, most frequent first."""
    text = words.data.tobytes().decode(errors="replace")
    starts = np.flatnonzero(words.data.view(np.int8) >= -0x40)
    weights = words.counts[np.searchsorted(words.offsets, starts, "right") - 1]
    totals = np.bincount(np.frombuffer(codecs.utf_32_le_encode(text)[0], "<u4"), weights.astype(np.float64))
    counts = Counter({chr(point).encode(): int(totals[point]) for point in np.flatnonzero(totals).tolist()})
    missing = [(token, count) for token, count in counts.most_common() if token not in known]
    excess = sum(count for _, count in missing) - (1 - _COVERAGE) * totals.sum()
    before = accumulate((count for _, count in missing), initial=0)
    return [
        token
        for (token, count), done in zip(missing, before, strict=False)
        if done < excess and count >= least
    ]
