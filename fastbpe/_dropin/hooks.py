"""Wrappers around methods of transformers' classes, put there on the first patch.

They act only on a tokenizer that carries a `Mark`. So a patched tokenizer keeps its exact type, and the
methods of a subclass come first, and reach fastbpe through `super()`.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from fastbpe._dropin.arguments import are_ids
from fastbpe._dropin.decode_calls import as_rows, decode_rows
from fastbpe._dropin.encode_calls import REPLAY, encode_plus, plain_ids
from fastbpe._dropin.mirror import Declined, Mirror
from fastbpe._dropin.watching import watch
from fastbpe._util.errors import UnsupportedError
from fastbpe._util.lazy import require

MARK = "_fastbpe_mark"
_FORMAT = 1
# What `__call__` and `encode` would run. The shortcut is off for a class or an object that replaces any.
_SKIPPED = (
    "_encode_plus",
    "_convert_encoding",
    "_get_padding_truncation_strategies",
    "set_truncation_and_padding",
)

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
        tokenizers = require("tokenizers", None, "patching a tokenizer")
        self.backend_class = tokenizers.Tokenizer
        self.marks_new_tokenizers = False
        watch(tokenizers)
        self._hook_construction()
        self._hook_encoding(transformers.BatchEncoding, transformers.tokenization_utils_base)
        self._hook_plain_calls(transformers.BatchEncoding)
        self._hook_decoding()

    def check_backend(self, tokenizer: Any) -> None:
        if type(tokenizer._tokenizer) is not self.backend_class:
            raise Declined(f"its backend is a {type(tokenizer._tokenizer).__name__}")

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

    def _hook_plain_calls(self, batch_class: Any) -> None:
        original_call, original_encode = self.tokenizer_class.__call__, self.tokenizer_class.encode
        skipped_methods, backend_class = attrgetter(*_SKIPPED), self.backend_class
        usual = skipped_methods(self.tokenizer_class)

        def shortcut(tokenizer: Any, arguments: Any, options: Any) -> tuple[list[int], Any] | None:
            attributes, cls = tokenizer.__dict__, type(tokenizer)
            if (
                MARK in attributes
                and len(arguments) == 1
                and type(arguments[0]) is str
                and type(tokenizer._tokenizer) is backend_class
                and skipped_methods(cls) == usual
                and attributes.keys().isdisjoint(_SKIPPED)
                and not hasattr(cls, "_switch_to_input_mode")
            ):
                return plain_ids(tokenizer, arguments[0], options)
            return None

        @self._hook(original_encode)
        def encode(tokenizer: Any, /, *arguments: Any, **options: Any) -> Any:
            found = shortcut(tokenizer, arguments, options)
            return found[0] if found else original_encode(tokenizer, *arguments, **options)

        @self._hook(original_call)
        def __call__(tokenizer: Any, /, *arguments: Any, **options: Any) -> Any:
            names = tokenizer.model_input_names if MARK in tokenizer.__dict__ else ()
            if "token_type_ids" in names or not (found := shortcut(tokenizer, arguments, options)):
                return original_call(tokenizer, *arguments, **options)
            data = {"input_ids": found[0]}
            if "attention_mask" in names:
                data["attention_mask"] = [1] * len(found[0])
            batch = batch_class.__new__(batch_class)
            batch.__dict__ = {"data": data, "_n_sequences": 1, REPLAY: found[1]}
            return batch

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
            attributes["_encodings"] = Mirror.replay(*replay)
            attributes.pop(REPLAY, None)
        return attributes.get("_encodings")
