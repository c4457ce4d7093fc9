"""`load`: finds the vocabulary that a source names, applies the caller's options and makes an Encoding."""

from __future__ import annotations

import contextlib
import errno
import operator
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fastbpe._encoding import DEFAULT_CACHE_BYTES, Encoding, from_vocabulary
from fastbpe._encoding.normalizers import normalize_text
from fastbpe._loading import folders, released
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._util.lazy import deferred
from fastbpe._vocabulary import patterns, stored
from fastbpe._vocabulary.model import AddedToken
from fastbpe._vocabulary.steps import Split
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fastbpe._loading import hub, models, objects, registry
else:
    hub = deferred("fastbpe._loading.hub")
    models = deferred("fastbpe._loading.models")
    objects = deferred("fastbpe._loading.objects")
    registry = deferred("fastbpe._loading.registry")


def load(
    source: object,
    *,
    pattern: str | None = None,
    special_tokens: Mapping[str, int] | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> Encoding:
    """Loads a vocabulary.

    Args:
        source: A file or folder, the name of a tiktoken encoding, or a Hub model id, tried in that order. Or
            a tokenizer object of tiktoken, tokenizers, transformers or sentencepiece.
        pattern: What splits text for a rank file or a vocab.json: a regex in tiktoken's dialect, or one of
            "gpt2", "cl100k", "llama3", "qwen2", "qwen35", "o200k", "tekken", "kimi" and "superbpe".
            Well-known files need none.
        special_tokens: The id of each special token. For a rank file these are all that it has. For any
            other vocabulary they are added to its own.
        revision: A branch, tag or commit of a model on the Hub.
        subfolder: Where the files lie in a folder or a Hub model, such as "tokenizer".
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
    found, former = _find(source, regex, revision, subfolder)
    vocabulary = _with_options(found, source, regex, special_tokens)
    _require_distinct(vocabulary)
    if not _read_alike(found, former):
        with contextlib.suppress(ValueError):  # the first release refused these options, and so made nothing
            former = _with_options(former, source, regex, special_tokens)
            vocabulary = vocabulary._replace(
                former=(stored.fingerprint(vocabulary), stored.fingerprint(former))
            )
    return from_vocabulary(vocabulary, cache_bytes=cache_bytes)


def _require_distinct(vocabulary: Vocabulary) -> None:
    """Of two added tokens that normalize alike, tokenizers picks one at random in each process."""
    seen: dict[str, str] = {}
    for token in vocabulary.added if vocabulary.family == "tokenizers" and vocabulary.normalizer else ():
        text = normalize_text(vocabulary.normalizer, token.text) if token.normalized else ""
        if text and (other := seen.setdefault(text, token.text)) != token.text:
            raise UnsupportedError(
                f"{vocabulary.name}: the added tokens {other!r} and {token.text!r} are alike once normalized"
            )


def _read_alike(one: Vocabulary, other: Vocabulary) -> bool:
    """Whether two readings are sure to have one fingerprint, which takes milliseconds to compute."""
    parts = ("added", "normalizer", "pre_tokenizer", "before", "after")
    return one.model is other.model and all(getattr(one, part) == getattr(other, part) for part in parts)


def _with_options(
    vocabulary: Vocabulary, source: object, regex: str | None, special_tokens: Mapping[str, int] | None
) -> Vocabulary:
    if regex is not None:
        vocabulary = _with_pattern(vocabulary, regex)
    elif vocabulary.family == "tiktoken" and not vocabulary.pre_tokenizer:
        raise VocabularyError(
            f"{source}: a rank file holds no split pattern, and this is not a well-known one (or it is cut "
            f"short): give pattern= (--pattern), a regex or one of {', '.join(patterns.NAMED)}"
        )
    return vocabulary if special_tokens is None else _with_special_tokens(vocabulary, special_tokens)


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


def _find(
    source: object, pattern: str | None, revision: str | None, subfolder: str | None
) -> folders.Readings:
    for option, value in (("revision", revision), ("subfolder", subfolder)):
        if value is not None and not isinstance(value, str):
            raise TypeError(f"{option} must be a str, not {type(value).__name__}")
    inside = (subfolder or "").strip("/")
    path = os.path.expanduser(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None
    if path is not None and not os.path.exists(path):
        return _by_name(path, pattern, revision, inside, isinstance(source, str))
    if revision is not None:
        raise ValueError("revision= is for Hub models, not for files, folders or objects")
    if path is not None and os.path.isdir(path):
        return folders.from_folder(os.path.join(path, inside) if inside else path, pattern)
    if inside:
        raise ValueError("subfolder= is for folders and Hub models, not for files or objects")
    if path is not None:
        return folders.from_file(path, pattern)
    vocabulary = objects.read(source)
    return vocabulary, released.file_alone(vocabulary) if vocabulary.family == "sentencepiece" else vocabulary


def _by_name(
    name: str, pattern: str | None, revision: str | None, subfolder: str, is_text: bool
) -> folders.Readings:
    if is_text and name in registry.list_encoding_names():
        if revision is None and not subfolder:
            vocabulary = registry.vocabulary(name)
            return vocabulary, vocabulary
        if name != "gpt2":
            option = "subfolder" if revision is None else "revision"
            raise ValueError(f"{option}= is for Hub models, and {name!r} is one of tiktoken's encodings")
        name = registry.GPT2_ON_THE_HUB
    if is_text and hub.is_model_id(name):
        try:
            return folders.from_hub(name, revision, subfolder, pattern)
        except FileNotFoundError as error:
            if (meant := _encoding_meant(name)) is None:
                raise
            raise FileNotFoundError(f"{error}. Did you mean {meant!r}?") from error.__cause__
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _encoding_meant(name: str) -> str | None:
    """The encoding of one of OpenAI's models, or one whose name begins with this."""
    with contextlib.suppress(KeyError):
        return models.encoding_name_for_model(name)
    return next((known for known in registry.list_encoding_names() if known.startswith(f"{name}_")), None)


def _with_pattern(vocabulary: Vocabulary, regex: str) -> Vocabulary:
    if vocabulary.family == "tiktoken":
        return vocabulary._replace(normalizer=(), pre_tokenizer=(Split.tiktoken(regex),))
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
            pad_id=vocabulary.pad_id if vocabulary.pad_id in ids else None,
        )
    return vocabulary._replace(added=tuple(own.values()))
