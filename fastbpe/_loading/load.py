"""`load`: finds the vocabulary that a source names, applies the caller's options and makes an Encoding."""

from __future__ import annotations

import errno
import operator
import os
import re
from collections.abc import Mapping

from fastbpe._encoding import DEFAULT_CACHE_BYTES, Encoding, from_vocabulary
from fastbpe._loading import folders, hub, objects, registry
from fastbpe._util.errors import VocabularyError
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.model import AddedToken
from fastbpe._vocabulary.steps import Split
from fastbpe._vocabulary.vocabulary import Vocabulary


def load(
    source: object,
    *,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
    revision: str | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> Encoding:
    """Loads a vocabulary.

    Args:
        source: A file or folder, the name of a tiktoken encoding, or a Hub model id, tried in that order. Or
            a tokenizer object of tiktoken, tokenizers, transformers or sentencepiece.
        pattern: What splits text for a rank file or a vocab.json: a regex in tiktoken's dialect, or one of
            "gpt2", "cl100k", "llama3", "qwen2", "o200k" and "superbpe". Well-known files need none.
        special_tokens: The id of each special token. For a rank file these are all that it has. For any
            other vocabulary they are added to its own.
        revision: A branch, tag or commit of a model on the Hub.
        cache_bytes: The most memory for the word cache.

    Raises:
        VocabularyError: The file is damaged.
        UnsupportedError: It uses something whose ids fastbpe cannot reproduce exactly.

    >>> fastbpe.load("gpt2").encode("hello world")
    [31373, 995]
    >>> fastbpe.load("gpt2", special_tokens={"<|pad|>": 50257}).encode("<|pad|>", allowed_special="all")
    [50257]
    """
    regex = None if pattern is None else named_pattern(pattern)
    vocabulary = _find(source, regex, revision)
    if regex is not None:
        vocabulary = _with_pattern(vocabulary, regex)
    elif vocabulary.family == "tiktoken" and not vocabulary.pre_tokenizer:
        raise VocabularyError(
            f"{source}: a rank file holds no split pattern, and this is not a well-known one (or it is cut "
            f"short): give pattern= (--pattern), a regex or one of {', '.join(patterns.NAMED)}"
        )
    if special_tokens is not None:
        vocabulary = _with_special_tokens(vocabulary, special_tokens)
    return from_vocabulary(vocabulary, cache_bytes=cache_bytes)


def named_pattern(pattern: str) -> str:
    """The regex that a `pattern` argument stands for."""
    if not isinstance(pattern, str):
        raise TypeError(f"pattern must be a str, not {type(pattern).__name__}")
    if pattern in patterns.NAMED:
        return patterns.NAMED[pattern]
    # As a regex, a misspelt name would match only itself, and drop all other text.
    if pattern not in patterns.NAMED.values() and re.fullmatch(r"([\w-]+(\.\d+)?)?", pattern):
        raise ValueError(f"unknown pattern {pattern!r}: give a regex or one of {', '.join(patterns.NAMED)}")
    return pattern


def _find(source: object, pattern: str | None, revision: str | None) -> Vocabulary:
    if revision is not None and not isinstance(revision, str):
        raise TypeError(f"revision must be a str, not {type(revision).__name__}")
    if isinstance(source, str | os.PathLike):
        path = os.path.expanduser(os.fsdecode(source))
        if not os.path.exists(path):
            return _by_name(path, pattern, revision, isinstance(source, str))
    if revision is not None:
        raise ValueError("revision= is for Hub models, not for files, folders or objects")
    if isinstance(source, str | os.PathLike):
        return (folders.from_folder if os.path.isdir(path) else folders.from_file)(path, pattern)
    return objects.read(source)


def _by_name(name: str, pattern: str | None, revision: str | None, is_text: bool) -> Vocabulary:
    if is_text and name in registry.list_encoding_names():
        if revision is None:
            return registry.vocabulary(name)
        if name != "gpt2":
            raise ValueError(f"revision= is for Hub models, and {name!r} is one of tiktoken's encodings")
        name = registry.GPT2_ON_THE_HUB
    if is_text and hub.is_model_id(name):
        return folders.from_hub(name, revision, pattern)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _with_pattern(vocabulary: Vocabulary, regex: str) -> Vocabulary:
    if vocabulary.family == "tiktoken":
        return vocabulary._replace(pre_tokenizer=(Split.tiktoken(regex),))
    own = [
        patterns.scanner_for(split.pattern, split.dialect, split.behavior == "Isolated") or split.pattern
        for split in vocabulary.patterns
    ]
    if own != [patterns.scanner_for(regex, "tiktoken") or regex]:
        raise ValueError(f"{vocabulary.name} splits text in its own way: pattern= is for rank files")
    return vocabulary


def _with_special_tokens(vocabulary: Vocabulary, special_tokens: Mapping[str, int]) -> Vocabulary:
    if not isinstance(special_tokens, Mapping) or not all(isinstance(text, str) for text in special_tokens):
        raise TypeError("special_tokens must be a mapping of str to int")
    given = {text: AddedToken(text, operator.index(i)) for text, i in special_tokens.items()}
    own = {} if vocabulary.family == "tiktoken" else {token.text: token for token in vocabulary.added}
    taken = {i: b"<0x%02X>" % byte for byte, i in enumerate(vocabulary.model.byte_fallback or ())}
    taken |= {**vocabulary.gaps, **{token.id: token.text.encode() for token in own.values()}}
    for text, token in given.items():
        holder = taken.get(token.id) or vocabulary.model.tokens.get(token.id)
        if holder not in (b"", text.encode()):
            raise VocabularyError(f"special token {text!r} cannot have id {token.id}, which is {holder!r}")
        if own.setdefault(text, token).id != token.id:
            raise VocabularyError(f"{text!r} has id {own[text].id} in {vocabulary.name}, not {token.id}")
        own[text] = own[text]._replace(special=True)
    if vocabulary.family == "tiktoken":
        ids = {token.id for token in given.values()}
        vocabulary = vocabulary._replace(
            before=tuple(i for i in vocabulary.before if i in ids),
            after=tuple(i for i in vocabulary.after if i in ids),
            bos_id=vocabulary.bos_id if vocabulary.bos_id in ids else None,
            eos_id=vocabulary.eos_id if vocabulary.eos_id in ids else None,
        )
    return vocabulary._replace(added=tuple(own.values()))
