"""Wrappers around methods of transformers' and tokenizers' classes, put there on the first patch.

They act only on a tokenizer that carries a `Mark`. So a patched tokenizer keeps its exact type, and the
methods of a subclass come first, and reach fastbpe through `super()`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from fastbpe._dropin.arguments import are_ids
from fastbpe._dropin.decode_calls import as_rows, decode_rows
from fastbpe._dropin.encode_calls import REPLAY, encode_plus
from fastbpe._dropin.mirror import Declined, note_change
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.lazy import require

MARK = "_fastbpe_mark"
_FORMAT = 1

Method = Callable[..., Any]


class Mark:
    """An attribute of each patched tokenizer. Unpickling it installs the hooks in that process."""

    def __init__(self, version: int = _FORMAT) -> None:
        if version != _FORMAT:
            raise ValueError(f"this tokenizer was pickled by a newer fastbpe, in format {version}")
        self.declined: Counter[str] = Counter()
        hooks()

    def __reduce__(self) -> tuple[type[Mark], tuple[int]]:
        return Mark, (_FORMAT,)  # without the counts, so that a tokenizer's hash stays the same


@functools.cache
def hooks() -> Hooks:
    return Hooks()


class Hooks:
    def __init__(self) -> None:
        transformers = require("transformers", None, "patching a tokenizer")
        if not hasattr(transformers, "TokenizersBackend"):
            raise UnsupportedError(f"patching needs transformers 5, not {transformers.__version__}")
        self.tokenizer_class = transformers.TokenizersBackend
        self.backend_class = require("tokenizers", None, "patching a tokenizer").Tokenizer
        self.marks_new_tokenizers = False
        self._watch_backends()
        self._hook_construction()
        self._hook_encoding(transformers.BatchEncoding, transformers.tokenization_utils_base)
        self._hook_decoding()

    def check_backend(self, tokenizer: Any) -> None:
        if type(tokenizer._tokenizer) is not self.backend_class:
            raise Declined(f"its backend is a {type(tokenizer._tokenizer).__name__}")

    def _watch_backends(self) -> None:
        def watched(original: Method, model: bool) -> Method:
            @functools.wraps(original)
            def method(backend: Any, *arguments: Any, **options: Any) -> Any:
                try:
                    return original(backend, *arguments, **options)
                finally:
                    note_change(backend, model)

            return method

        backend_class = self.backend_class
        for name in ("add_tokens", "add_special_tokens", "train", "train_from_iterator", "__setstate__"):
            setattr(backend_class, name, watched(getattr(backend_class, name), not name.startswith("add")))
        model = backend_class.model
        backend_class.model = property(model.__get__, watched(model.__set__, True), doc=model.__doc__)

    def _hook(self, original: Method) -> Callable[[Method], Method]:
        def install(method: Method) -> Method:
            setattr(self.tokenizer_class, original.__name__, functools.wraps(original)(method))
            return method

        return install

    def _hook_construction(self) -> None:
        original = self.tokenizer_class.__init__

        @self._hook(original)
        def __init__(tokenizer: Any, /, *arguments: Any, **options: Any) -> None:
            original(tokenizer, *arguments, **options)
            if self.marks_new_tokenizers:
                vars(tokenizer)[MARK] = Mark()

    def _hook_encoding(self, batch_class: Any, base: Any) -> None:
        original, convert = self.tokenizer_class._encode_plus, self.tokenizer_class._convert_encoding
        usual = {
            "padding_strategy": base.PaddingStrategy.DO_NOT_PAD,
            "truncation_strategy": base.TruncationStrategy.DO_NOT_TRUNCATE,
        }
        batch_class._encodings = _Encodings()

        @self._hook(original)
        def _encode_plus(tokenizer: Any, /, *arguments: Any, **options: Any) -> Any:
            if (mark := tokenizer.__dict__.get(MARK)) is not None:
                try:
                    self.check_backend(tokenizer)
                    if len(arguments) > 2 or not _uses(tokenizer._convert_encoding, convert):
                        raise Declined("a subclass encodes in its own way")
                    batch = batch_class.__new__(batch_class)
                    batch.__dict__ = encode_plus(tokenizer, *arguments, **(usual | options))
                    return batch
                except Declined as error:
                    mark.declined[error.args[0]] += 1
            return original(tokenizer, *arguments, **options)

    def _hook_decoding(self) -> None:
        cls = self.tokenizer_class
        original_one, original, original_batch = cls._decode, cls.decode, cls.batch_decode

        def attempt(tokenizer: Any, rows: Any, arguments: Any, options: Any, counted: bool) -> Any:
            try:
                self.check_backend(tokenizer)
                return decode_rows(tokenizer, original_one, rows, *arguments, **options)
            except Declined as error:
                if counted:
                    tokenizer.__dict__[MARK].declined[error.args[0]] += 1
                return None

        @self._hook(original_one)
        def _decode(tokenizer: Any, /, token_ids: Any, *arguments: Any, **options: Any) -> Any:
            if MARK in tokenizer.__dict__:
                if type(token_ids) is not int and not are_ids(token_ids):
                    tokenizer.__dict__[MARK].declined["the ids are not ints"] += 1
                elif texts := attempt(tokenizer, as_rows(token_ids)[0], arguments, options, True):
                    return texts[0]
            return original_one(tokenizer, token_ids, *arguments, **options)

        # These two only skip transformers' conversion of the ids. What they decline reaches `_decode`.
        @self._hook(original)
        def decode(tokenizer: Any, /, token_ids: Any, *arguments: Any, **options: Any) -> Any:
            if MARK in tokenizer.__dict__ and len(arguments) < 2 and _uses(tokenizer._decode, _decode):
                rows, dimensions = as_rows(token_ids)
                if dimensions and (texts := attempt(tokenizer, rows, arguments, options, False)):
                    return texts if dimensions == 2 else texts[0]
            return original(tokenizer, token_ids, *arguments, **options)

        @self._hook(original_batch)
        def batch_decode(tokenizer: Any, /, sequences: Any, *arguments: Any, **options: Any) -> Any:
            if (
                MARK in tokenizer.__dict__
                and _uses(tokenizer._decode, _decode)
                and _uses(tokenizer.decode, decode)
            ):
                rows, dimensions = as_rows(sequences)
                if dimensions == 2 and (texts := attempt(tokenizer, rows, arguments, options, False)):
                    return texts
            return original_batch(tokenizer, sequences, *arguments, **options)


def _uses(bound: Any, function: Method) -> bool:
    """Whether neither a subclass nor the object has replaced a method."""
    return getattr(bound, "__func__", None) is function


class _Encodings:
    """`BatchEncoding._encodings`, behind `word_ids` and the like. The backend makes them if they are read."""

    def __get__(self, batch: Any, owner: type | None = None) -> Any:
        if batch is None:
            return self
        attributes = vars(batch)
        if (replay := attributes.get(REPLAY)) is not None:
            attributes["_encodings"] = replay()
            attributes.pop(REPLAY, None)
        return attributes.get("_encodings")
