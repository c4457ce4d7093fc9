"""The vocabulary in a GGUF model, run as llama.cpp runs it."""

from __future__ import annotations

import json
import re
import warnings
from typing import Any

import numpy as np

from fastbpe._formats import gguf_metadata, sentencepiece
from fastbpe._formats.gguf_splits import SPLITTINGS, Splitting
from fastbpe._formats.json_parser import parse_merges, parse_vocab
from fastbpe._formats.ranks import missing_bytes
from fastbpe._formats.sentencepiece import BYTE, CONTROL, MARK, NORMAL, UNKNOWN, USER_DEFINED
from fastbpe._formats.tokenizer_json import build_model, byte_tokens
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.alphabet import spell
from fastbpe._vocabulary.fields import Fields, field
from fastbpe._vocabulary.model import AddedToken, Model, TokenBytes
from fastbpe._vocabulary.settings import ModelSettings
from fastbpe._vocabulary.steps import (
    ByteFallback,
    ByteLevel,
    ByteLevelDecoder,
    Decoder,
    Digits,
    Fuse,
    Prepend,
    PreTokenizer,
    Replace,
    Split,
    StripDecoder,
)
from fastbpe._vocabulary.vocabulary import Vocabulary

_KEY, _WHERE = "tokenizer.ggml.", "the GGUF file"
_OTHER_MODELS = {"bert": "WordPiece", "t5": "Unigram"}
_UNMARKING = (Replace(MARK, " "), ByteFallback(), Fuse())
# llama.cpp overrules the file's type for these: ends of turns and fill-in-the-middle markers, and then
# those of gpt-oss that it shows to the user.
_ALWAYS_CONTROL = re.compile(
    r"<\|(eot_id|eom_id|eot|im_end|end|return|calls?|flush|endoftext|end_of_text|repo_name|file_sep)\|>"
    r"|<\|fim_(prefix|suffix|middle|pad|repo)\|>|<fim[-_](prefix|suffix|middle|pad)>|<reponame>"
    r"|<｜(fim▁begin|fim▁hole|fim▁end|end▁of▁sentence)｜>|▁?<(PRE|SUF|MID)>|_?<EOT>|\[(EOT|EOS|PAD)\]"
    r"|<end_of_turn>|<end_of_utterance>|</s>|<eos>|<turn\|>|<\|tool_response>|<PAD>"
)
_NEVER_CONTROL = ("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>")


def read(path: str, name: str) -> Vocabulary:
    values = gguf_metadata.read(path)
    kind = field(values, _KEY + "model", str, _WHERE, "none")
    if kind not in ("gpt2", "llama", "gemma4"):
        raise UnsupportedError(
            f"the GGUF file's vocabulary is {_OTHER_MODELS.get(kind, repr(kind))}; of its kinds fastbpe runs "
            "the BPE ones 'gpt2', 'llama' and 'gemma4'"
        )
    for key in ("normalizer.nfc", "metaspace_prepend_scheme"):
        if values.get(_KEY + key) not in (None, False, "never"):
            raise UnsupportedError(f"{_KEY}{key} is not supported")
    texts = [text or f"[EMPTY_{i}]" for i, text in enumerate(_array(values, "tokens", (str,)))]
    if len(ids := {text: i for i, text in enumerate(texts)}) < len(texts):
        raise VocabularyError(
            f"token {next(t for i, t in enumerate(texts) if ids[t] != i)!r} is listed twice"
        )
    types = _array(values, "token_type", (int,), [NORMAL] * len(texts))
    added = _added_tokens(values, ids, types)
    reader = {"gpt2": _byte_level, "llama": _by_scores, "gemma4": _by_lines}[kind]
    vocabulary = reader(values, ids, added)._replace(name=name)
    return _with_settings(vocabulary, values, texts)


def _array(values: Fields, key: str, kinds: tuple[type, ...], default: list[Any] | None = None) -> list[Any]:
    """With a default, it must have an entry for each token."""
    if default is not None and _KEY + key not in values:
        return default
    found = field(values, _KEY + key, list, _WHERE)
    if not found or type(found[0]) not in kinds:
        raise VocabularyError(f"{_KEY}{key} must be a list of {kinds[0].__name__}")
    if default is not None and len(found) < len(default):
        raise VocabularyError(f"{_KEY}{key} has {len(found)} entries, for {len(default)} tokens")
    return found if default is None else found[: len(default)]


def _added_tokens(values: Fields, ids: dict[str, int], types: list[int]) -> tuple[AddedToken, ...]:
    kinds = dict(zip(ids, types, strict=True))
    kinds |= dict.fromkeys(filter(_ALWAYS_CONTROL.fullmatch, ids), CONTROL)
    kinds |= dict.fromkeys(ids.keys() & _NEVER_CONTROL, USER_DEFINED)
    if {"<|return|>", "<|call|>", "<|end|>"} <= ids.keys():
        kinds["<|end|>"] = USER_DEFINED
    if {"<|tool_response>", "</s>"} <= ids.keys():
        kinds["</s>"] = NORMAL
    # The format has no flags for tokens, so llama.cpp goes by the model's name.
    model = field(values, "general.name", str, _WHERE, "").lower()
    jina = field(values, _KEY + "pre", str, _WHERE, "").startswith("jina-v2")
    mask = "<mask>" if jina else "[MASK]" if "modern-bert" in model else None
    phi3 = "phi-3" in model or "phi3" in model
    return tuple(
        AddedToken(
            text,
            ids[text],
            special=kind != USER_DEFINED,
            lstrip=text == mask,
            rstrip=phi3 and text not in ("<unk>", "<s>", "<|endoftext|>"),
        )
        for text, kind in kinds.items()
        if kind in (CONTROL, UNKNOWN, USER_DEFINED)
    )


def _by_merges(
    values: Fields, ids: dict[str, int], added: tuple[AddedToken, ...], options: Fields, mark: str | None
) -> Vocabulary:
    table = parse_vocab(json.dumps(ids, ensure_ascii=False).encode(), 0)
    lines = list(dict.fromkeys(_array(values, "merges", (str,))))  # of a repeated pair the first counts
    pairs = [(line[:space], line[space + 1 :]) for line in lines for space in [line.find(" ", 1)]]
    merges = parse_merges(json.dumps(pairs, ensure_ascii=False).encode(), 0, table)
    model, gaps = build_model(table, merges, options, added, byte_level=mark is None, mark=mark)
    return Vocabulary("", model, "tokenizers", added, gaps=gaps)


def _splitting(values: Fields) -> Splitting:
    name = field(values, _KEY + "pre", str, _WHERE, "")
    if not name:
        message = "the GGUF file names no pre-tokenizer: llama.cpp's default is used, which fits few models"
        warnings.warn(message, stacklevel=2)
    if (splitting := SPLITTINGS.get(name or "default")) is None:
        raise UnsupportedError(f"the pre-tokenizer {name!r} is not known: use the model's tokenizer.json")
    return splitting


def _byte_level(values: Fields, ids: dict[str, int], added: tuple[AddedToken, ...]) -> Vocabulary:
    splitting = _splitting(values)
    values.setdefault(_KEY + "add_bos_token", splitting.adds_bos)
    vocabulary = _by_merges(values, ids, added, {"ignore_merges": splitting.whole_words}, None)
    steps: list[PreTokenizer] = [*map(Split, splitting.regexes), ByteLevel(use_regex=False)]
    if splitting.regexes == (r"\p{N}", patterns.GPT2):
        steps = [Digits(individual=True), ByteLevel()]  # the spelling that has a scanner
    # llama.cpp drops a byte that has no token only after merging, so nothing merges across it.
    in_utf8 = bytes(b for b in missing_bytes(vocabulary.model.tokens) if b < 0xF5 and b not in (0xC0, 0xC1))
    if in_utf8:
        steps.append(Split("[" + "".join(f"\\x{{{ord(char):x}}}" for char in spell(in_utf8)) + "]"))
    return vocabulary._replace(pre_tokenizer=tuple(steps), decoder=(ByteLevelDecoder(),))


def _by_lines(values: Fields, ids: dict[str, int], added: tuple[AddedToken, ...]) -> Vocabulary:
    values[_KEY + "add_bos_token"] = True
    vocabulary = _by_merges(values, ids, added, {"byte_fallback": True}, MARK)
    steps = (Split(r"[^\n]+|\n+"),)
    return vocabulary._replace(normalizer=(Replace(" ", MARK),), pre_tokenizer=steps, decoder=_UNMARKING)


def _by_scores(values: Fields, ids: dict[str, int], added: tuple[AddedToken, ...]) -> Vocabulary:
    """Unlike sentencepiece, llama.cpp merges to a piece of any type, and adds a space after an added one."""
    for key, default in (("bos_token_id", 1), ("eos_token_id", 2), ("add_bos_token", True)):
        values.setdefault(_KEY + key, default)
    scores = _array(values, "scores", (float, int), [0.0] * len(ids))
    fallback = byte_tokens(lambda token: ids.get(token.decode()))
    if fallback is None:
        raise UnsupportedError("llama.cpp fails on a character with no token where there are no byte tokens")
    spelled = {f"<0x{byte:02X}>" for byte in range(256)}
    pieces = [(text, scores[i], BYTE if text in spelled else NORMAL) for text, i in ids.items()]
    mergeable = sentencepiece.mergeable(pieces)
    tokens = TokenBytes.from_ids({text.replace(MARK, " ").encode(): i for text, i in mergeable.items()})
    ranks = np.unique(-np.array(scores[: tokens.size], np.float32), return_inverse=True)[1].astype(np.uint32)
    model = Model(tokens, None, ranks, False, characters=True, byte_fallback=fallback, space_mark=MARK)
    gaps = {i: model.unmarked(text).encode() for text, i in ids.items() if " " in text}
    normalizer = Prepend(MARK), Replace(" ", MARK)
    decoder: tuple[Decoder, ...] = *_UNMARKING, StripDecoder(" ", 1)
    if not field(values, _KEY + "add_space_prefix", bool, _WHERE, True):
        return Vocabulary("", model, "tokenizers", added, normalizer[1:], (), _UNMARKING, gaps)
    return Vocabulary("", model, "tokenizers", added, normalizer, (), decoder, gaps)


def _with_settings(vocabulary: Vocabulary, values: Fields, texts: list[str]) -> Vocabulary:
    keys = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    found = {role: field(values, f"{_KEY}{key}_token_id", int, _WHERE, -1) for role, key in keys.items()}
    ids = {role: i for role, i in found.items() if 0 <= i < len(texts)}

    def side(role: str) -> tuple[int, ...]:
        if not field(values, f"{_KEY}add_{role}_token", bool, _WHERE, False):
            return ()
        if role not in ids:
            raise VocabularyError(f"{_KEY}add_{role}_token is set, but {role}_token_id is not a token's id")
        return (ids[role],)

    templates = {
        key[len("tokenizer.chat_template.") :] or "default": field(values, key, str, _WHERE)
        for key in values
        if f"{key}.".startswith("tokenizer.chat_template.")
    }
    roles = {f"{role}_token": texts[i] for role, i in ids.items()}
    return vocabulary._replace(
        before=side("bos"),
        after=side("eos"),
        bos_id=ids.get("bos"),
        eos_id=ids.get("eos"),
        pad_id=ids.get("pad"),
        settings=ModelSettings(roles, chat_templates=templates),
    )
