"""Notices changes to a `tokenizers.Tokenizer`, the *backend* of a transformers tokenizer.

Anyone can change a backend or one of its steps at any time. Comparing the steps on each call would cost as
much as the rest of a short call. So `watch` wraps every way to change one, and they are compared after that.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

_MODEL_CHANGES, _TOKEN_CHANGES = "_fastbpe_model_changes", "_fastbpe_token_changes"
_STEPS = ("normalizer", "pre_tokenizer", "decoder", "post_processor")
_OPTIONS = attrgetter(
    "dropout",
    "unk_token",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
)

epoch = object()  # is replaced after each change to any backend or step


class Stamp(NamedTuple):
    """What a backend was like. Its tokens are too many to compare, so changes to them are counted."""

    model_changes: int
    token_changes: int
    options: object
    normalizer: bytes | None
    pre_tokenizer: bytes | None
    decoder: bytes | None
    post_processor: bytes | None

    def same_tables(self, other: Stamp) -> bool:
        """Whether they differ at most in their added tokens and post-processors."""
        return self._replace(token_changes=other.token_changes, post_processor=other.post_processor) == other


def stamp_of(backend: Any) -> Stamp | None:
    """None if a step is written in Python."""
    attributes, model, steps = vars(backend), backend.model, attrgetter(*_STEPS)(backend)
    try:
        states = [None if step is None else step.__getstate__() for step in steps]
    except Exception:  # tokenizers raises nothing narrower
        return None
    options = _OPTIONS(model) if type(model).__name__ == "BPE" else None
    return Stamp(attributes.get(_MODEL_CHANGES, 0), attributes.get(_TOKEN_CHANGES, 0), options, *states)


def watch(tokenizers: Any) -> None:
    """Wraps the methods of the module's classes that change an object."""
    backend = tokenizers.Tokenizer
    for name in ("add_tokens", "add_special_tokens"):
        setattr(backend, name, _noticed(getattr(backend, name), _TOKEN_CHANGES))
    for name in ("train", "train_from_iterator", "__setstate__"):
        setattr(backend, name, _noticed(getattr(backend, name), _MODEL_CHANGES))
    for name in ("model", *_STEPS):
        field = getattr(backend, name)
        setter = _noticed(field.__set__, _MODEL_CHANGES if name == "model" else None)
        setattr(backend, name, property(field.__get__, setter, doc=field.__doc__))
    modules = tokenizers.normalizers, tokenizers.pre_tokenizers, tokenizers.processors
    for cls in (module.Sequence for module in modules):
        if hasattr(cls, "__setitem__"):
            cls.__setitem__ = _noticed(cls.__setitem__)
    for cls in (
        tokenizers.models.Model,
        tokenizers.normalizers.Normalizer,
        tokenizers.pre_tokenizers.PreTokenizer,
        tokenizers.processors.PostProcessor,
        tokenizers.decoders.Decoder,
    ):
        cls.__setattr__ = _noticed(cls.__setattr__)


def _noticed(original: Callable[..., Any], counter: str | None = None) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(target: Any, /, *arguments: Any, **options: Any) -> Any:
        global epoch
        try:
            return original(target, *arguments, **options)
        finally:
            if counter:
                vars(target)[counter] = vars(target).get(counter, 0) + 1
            epoch = object()

    return method
