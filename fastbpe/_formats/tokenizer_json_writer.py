"""Writes a tokenizer.json from which tokenizers gives a Vocabulary's ids."""

from __future__ import annotations

import contextlib
import json
import re
from itertools import starmap

from fastbpe._formats.components import roberta_pair, sequence, write_steps
from fastbpe._formats.merges import canonical_merges
from fastbpe._formats.ranks import missing_bytes
from fastbpe._regex.syntax import parse
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.alphabet import ALPHABET, spell
from fastbpe._vocabulary.fields import Fields
from fastbpe._vocabulary.model import AddedToken, Model
from fastbpe._vocabulary.steps import (
    ByteFallback,
    ByteLevel,
    ByteLevelDecoder,
    Decoder,
    Fuse,
    Normalizer,
    PreTokenizer,
    Replace,
    Split,
    StripDecoder,
)
from fastbpe._vocabulary.vocabulary import PairTemplate, Vocabulary

_RESPELLED = {
    patterns.R50K: patterns.GPT2,
    patterns.CL100K: patterns.CL100K_PORTABLE,
    patterns.SUPERBPE_WHOLE: patterns.SUPERBPE,
}


def write(vocabulary: Vocabulary) -> bytes:
    normalizer = write_steps(vocabulary.normalizer, Normalizer)  # first, since it may refuse
    if vocabulary.family == "tiktoken":
        vocabulary = _from_tiktoken(vocabulary)
    elif vocabulary.family == "sentencepiece":
        vocabulary = _from_sentencepiece(vocabulary)
    model = _model(vocabulary)
    names = {i: text for text, i in model["vocab"].items()} | {t.id: t.text for t in vocabulary.added}
    document = {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [{"id": t.id, **flags(t)} for t in sorted(vocabulary.added, key=lambda t: t.id)],
        "normalizer": normalizer,
        "pre_tokenizer": write_steps(map(_in_tokenizers_dialect, vocabulary.pre_tokenizer), PreTokenizer),
        "post_processor": _post_processor(vocabulary, names),
        "decoder": write_steps(vocabulary.decoder, Decoder),
        "model": model,
    }
    return json.dumps(document, ensure_ascii=False).encode()


def _from_tiktoken(vocabulary: Vocabulary) -> Vocabulary:
    if missing := missing_bytes(vocabulary.model.tokens):
        raise UnsupportedError(f"byte 0x{missing[0]:02X} has no token, and tokenizers would drop it silently")
    splitting: tuple[PreTokenizer, ...] = (*vocabulary.pre_tokenizer, ByteLevel(use_regex=False))
    if [split.scanner for split in vocabulary.splits] == ["gpt2"]:
        splitting = (ByteLevel(),)
    return vocabulary._replace(pre_tokenizer=splitting, decoder=(ByteLevelDecoder(),))


def _from_sentencepiece(vocabulary: Vocabulary) -> Vocabulary:
    prefix = any(step.adds_prefix for step in vocabulary.normalizer)
    for token in vocabulary.added:
        if prefix and token.normalized:
            raise UnsupportedError(
                f"tokenizers would want the dummy prefix before the piece {token.text!r} too"
            )
    decoder = (Replace("▁", " "), ByteFallback(), Fuse(), StripDecoder(" ", int(prefix)))
    return vocabulary._replace(decoder=decoder)


def _spelled(token: bytes, model: Model) -> str:
    if model.characters:
        return model.marked(token.decode())
    return spell(token)


def _model(vocabulary: Vocabulary) -> Fields:
    model = vocabulary.model
    names = {i: _spelled(token, model) for token, i in model.tokens.to_ids().items()}
    whole_words = model.whole_words
    if model.merges is None:
        pairs, unreachable = canonical_merges(model)
        merges = [[_spelled(left, model), _spelled(right, model)] for left, right in pairs]
        whole_words = whole_words and bool(unreachable)
    else:
        merges = [[names[left], names[right]] for left, right, _ in model.merges.tolist()]
    names |= {i: f"<0x{byte:02X}>" for byte, i in enumerate(model.byte_fallback or ())}
    added = {token.id: token.text for token in vocabulary.added}
    for i, gap in vocabulary.gaps.items():
        names.setdefault(i, added.get(i) or gap.decode())
    if model.unk is not None:
        names.setdefault(model.unk, added.get(model.unk, ""))
    for token in _misnumbered(vocabulary.added, names):
        _require_unreachable(token, vocabulary, whole_words)
        names[token.id] = token.text

    vocab = {text: i for i, text in sorted(names.items())}
    for i, text in [*names.items(), *added.items()]:
        if vocab.get(text, i) != i:
            raise UnsupportedError(f"ids {i} and {vocab[text]} would both be written as {text!r}")
    return {
        "type": "BPE",
        "dropout": None,
        "unk_token": None if model.unk is None else names[model.unk],
        "continuing_subword_prefix": model.word_prefix or None,
        "end_of_word_suffix": model.word_suffix or None,
        "fuse_unk": model.fuse_unk,
        "byte_fallback": model.byte_fallback is not None,
        "ignore_merges": whole_words,
        "vocab": vocab,
        "merges": merges,
    }


def _misnumbered(added: tuple[AddedToken, ...], names: dict[int, str]) -> list[AddedToken]:
    """The added tokens that keep their ids only if they are in the vocab: tokenizers renumbers the rest."""
    owners = dict(names)
    for token in added:
        if (owner := owners.setdefault(token.id, token.text)) != token.text:
            raise UnsupportedError(
                f"{owner!r} and {token.text!r} share id {token.id}, and tokenizers allows one"
            )
    outside = sorted((token for token in added if token.id not in names), key=lambda token: token.id)
    while outside and outside[-1].id == len(names) + len(outside) - 1:
        outside.pop()
    return outside


def _require_unreachable(token: AddedToken, vocabulary: Vocabulary, whole_words: bool) -> None:
    """Once in the vocab, an added token must not become the id of plain text."""
    if vocabulary.family == "sentencepiece" and not token.special:
        return  # it is found before the model sees the text
    model = vocabulary.model
    if model.space_mark and " " in token.text:
        return  # the model sees no space
    if not model.characters and any(char not in ALPHABET for char in token.text):
        return  # nor anything outside the byte alphabet
    first = vocabulary.pre_tokenizer[0].as_split if vocabulary.pre_tokenizer else None
    known = first is not None and first.scanner not in (None, "superbpe")
    # Every other known pattern ends a word between a letter or digit and these marks.
    never_a_word = known and re.search(r"[A-Za-z0-9][]|>_)}]", token.text)
    if len(token.text) == 1 or (whole_words and not never_a_word):
        raise UnsupportedError(f"tokenizers would give the id of {token.text!r} where it is plain text too")


def flags(token: AddedToken) -> Fields:
    names = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"content": token.text, **{name: getattr(token, name) for name in names}}


def _in_tokenizers_dialect(step: PreTokenizer) -> PreTokenizer:
    split = step.as_split
    if split is None or split.dialect == "tokenizers":
        return step
    if split.scanner is not None:
        return Split(_RESPELLED.get(split.pattern, split.pattern))
    with contextlib.suppress(VocabularyError):
        if parse(split.pattern, "tiktoken") == parse(split.pattern, "tokenizers"):
            return split
    raise UnsupportedError(f"the regex {split.pattern!r} means something else in a tokenizer.json")


def _post_processor(vocabulary: Vocabulary, names: dict[int, str]) -> Fields | None:
    before, after = vocabulary.before, vocabulary.after
    trimming = {"trim_offsets": vocabulary.trim_offsets, "add_prefix_space": vocabulary.trim_keeps_prefix}
    trims_like_roberta = vocabulary.trim_offsets and not vocabulary.pair  # as the first release pickled it
    if (before, after) == ((vocabulary.bos_id,), (vocabulary.eos_id,)) and (
        trims_like_roberta or vocabulary.pair == roberta_pair(before[0], after[0])
    ):
        ends = {"sep": [names[after[0]], after[0]], "cls": [names[before[0]], before[0]]}
        return {"type": "RobertaProcessing", **ends, **trimming}

    def around(text: str, type_id: int) -> PairTemplate:
        parts: list[int | str] = [*before, text, *after]
        return tuple((part, type_id) for part in parts)

    def written(part: int | str, type_id: int) -> Fields:
        kind, name = ("Sequence", part) if isinstance(part, str) else ("SpecialToken", names[part])
        return {kind: {"id": name, "type_id": type_id}}

    single, pair = around("A", 0), vocabulary.pair or around("A", 0) + around("B", 1)
    ids = [part for part, _ in single + pair if isinstance(part, int)]
    if missing := [i for i in ids if i not in names]:
        raise UnsupportedError(f"the template for two texts has id {missing[0]}, which is no token")
    members: list[Fields] = [{"type": "ByteLevel", **trimming}] if vocabulary.trim_offsets else []
    if ids:
        specials = {names[i]: {"id": names[i], "ids": [i], "tokens": [names[i]]} for i in ids}
        templates = {"single": list(starmap(written, single)), "pair": list(starmap(written, pair))}
        members.append({"type": "TemplateProcessing", **templates, "special_tokens": specials})
    return sequence("processors", members)
