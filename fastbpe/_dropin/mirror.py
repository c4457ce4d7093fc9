"""fastbpe's copy of a live `tokenizers.Tokenizer`, the *backend* of a transformers tokenizer.

Anyone can change a backend at any time, so each call checks that the copy is current. The steps and the
model's options are small, and are compared. The vocabulary and the added tokens are not: the hooks call
`note_change` from the methods that change them.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from fastbpe import _formats
from fastbpe._dropin.backend_decoding import BackendDecoding
from fastbpe._encoding import Encoding, encoding_internals, from_vocabulary, with_vocabulary
from fastbpe._formats.components import post_processor
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.model import AddedToken

_MIRROR, _MODEL_CHANGES, _TOKEN_CHANGES = "_fastbpe_mirror", "_fastbpe_model", "_fastbpe_tokens"
_OPTIONS = attrgetter(
    "dropout",
    "unk_token",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
)


class Declined(Exception):
    """The original must handle this call. The argument says why."""


class Stamp(NamedTuple):
    """What a backend was like. A change to the last two needs no new tables."""

    model_changes: int
    options: object
    normalizer: bytes | None
    pre_tokenizer: bytes | None
    decoder: bytes | None
    token_changes: int
    post_processor: bytes | None


def note_change(backend: Any, model: bool) -> None:
    """Counts a change to the model, or else to the added tokens."""
    key, attributes = _MODEL_CHANGES if model else _TOKEN_CHANGES, vars(backend)
    if _MIRROR in attributes:
        attributes[key] = attributes.get(key, 0) + 1


def stamp_of(backend: Any) -> tuple[Any, ...]:
    """The fields of a Stamp, which would take as long again to make."""
    attributes, model = backend.__dict__, backend.model
    normalizer, pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    decoder, processor = backend.decoder, backend.post_processor
    try:
        return (
            attributes.get(_MODEL_CHANGES, 0),
            _OPTIONS(model) if type(model).__name__ == "BPE" else None,
            None if normalizer is None else normalizer.__getstate__(),
            None if pre_tokenizer is None else pre_tokenizer.__getstate__(),
            None if decoder is None else decoder.__getstate__(),
            attributes.get(_TOKEN_CHANGES, 0),
            None if processor is None else processor.__getstate__(),
        )
    except Exception:  # tokenizers raises nothing narrower
        raise Declined("a step is written in Python") from None


def mirror_of(backend: Any) -> Mirror:
    """The backend's current mirror. It is kept on the backend, whose pickles and copies leave it out."""
    stamp = stamp_of(backend)
    mirror: Mirror | Refusal | None = backend.__dict__.get(_MIRROR)
    if mirror is None or mirror.stamp != stamp:
        mirror = backend.__dict__[_MIRROR] = _follow(backend, Stamp(*stamp), mirror)
    if isinstance(mirror, Refusal):
        raise Declined(mirror.reason)
    return mirror


def drop_mirror(backend: Any) -> None:
    for key in (_MIRROR, _MODEL_CHANGES, _TOKEN_CHANGES):
        vars(backend).pop(key, None)


class Refusal(NamedTuple):
    """Stands for the mirror of a backend that fastbpe cannot reproduce."""

    stamp: Stamp
    reason: str
    lasting: bool  # whether other added tokens, or another post-processor, would make no difference


def _follow(backend: Any, stamp: Stamp, last: Mirror | Refusal | None) -> Mirror | Refusal:
    if last is not None and last.stamp[:-2] != stamp[:-2]:
        last = None
    if isinstance(last, Refusal) and last.lasting:
        return last._replace(stamp=stamp)
    if isinstance(last, Mirror):
        source, like = last.source, last.encoding
    else:
        source = backend.to_str().encode()
        try:
            with warnings.catch_warnings():  # of renumbered added tokens: a Mirror takes the live ids
                warnings.simplefilter("ignore")
                like = from_vocabulary(_formats.read(source, "the tokenizer"))
        except VocabularyError as error:
            return Refusal(
                stamp, str(error).removeprefix("the tokenizer: "), "post-processor" not in str(error)
            )
    try:
        return Mirror(backend, stamp, source, like)
    except VocabularyError as error:
        return Refusal(stamp, str(error), False)


class Mirror:
    """Never changes. `source` is a tokenizer.json, and `like` its Encoding, both with older added tokens."""

    def __init__(self, backend: Any, stamp: Stamp, source: bytes, like: Encoding) -> None:
        self.stamp, self.source = stamp, source
        self._processor = json.loads(stamp.post_processor or "null")
        self.zero_type_ids = not any(_type_ids(self._processor))
        self.vocabulary = encoding_internals(like).vocabulary._replace(
            added=_added_tokens(backend), **post_processor(self._processor)._asdict()
        )
        self.encoding = with_vocabulary(like, self.vocabulary)
        self.internals = encoding_internals(self.encoding)
        self.matching = self.internals.select("all")  # for a call that does not split special tokens
        self._decoding: BackendDecoding | None = None
        self._spare_backends: list[Any] = []

    def decoding(self, backend: Any) -> BackendDecoding:
        if self._decoding is None:
            self._decoding = BackendDecoding(backend, self.vocabulary)
        return self._decoding

    def replay(self, backend: Any, texts: list[str], add_special_tokens: bool, settings: Settings) -> Any:
        """The backend's own Encoding objects for an earlier call, even if it has changed since."""
        if backend.__dict__.get(_MIRROR) is self and settings == settings_of(backend):
            with suppress(Declined):
                if stamp_of(backend) == self.stamp:
                    return backend.encode_batch(texts, add_special_tokens=add_special_tokens)
        try:
            spare = self._spare_backends.pop()
        except IndexError:
            spare = type(backend).from_str(self._current_source())
        truncation, padding, spare.encode_special_tokens = settings
        spare.enable_truncation(**truncation) if truncation else spare.no_truncation()
        spare.enable_padding(**padding) if padding else spare.no_padding()
        encodings = spare.encode_batch(texts, add_special_tokens=add_special_tokens)
        self._spare_backends.append(spare)
        return encodings

    def _current_source(self) -> str:
        added = [{**token._asdict(), "content": token.text} for token in self.vocabulary.added]
        changes = {"added_tokens": added, "post_processor": self._processor, "truncation": None}
        document = json.loads(self.source) | changes
        vocab = document["model"]["vocab"]
        new = {token.text: token.id for token in self.vocabulary.added if token.text not in vocab}
        if list(new.values()) != list(range(len(vocab), len(vocab) + len(new))):
            vocab |= new  # or tokenizers would renumber them
        return json.dumps(document)


# A backend's `truncation`, `padding` and `encode_special_tokens`, which transformers sets before each call.
Settings = tuple[dict[str, Any] | None, dict[str, Any] | None, bool]
settings_of = attrgetter("truncation", "padding", "encode_special_tokens")


def _type_ids(processor: dict[str, Any] | None) -> Iterator[int]:
    """Those that a post-processor gives to the parts of a single text."""
    for member in (processor or {}).get("processors", ()):
        yield from _type_ids(member)
    for piece in (processor or {}).get("single", ()):
        yield from (part["type_id"] for part in piece.values())


def _added_tokens(backend: Any) -> tuple[AddedToken, ...]:
    def skips_any(ids: list[int]) -> bool:
        return bool(backend.decode(ids, True) != backend.decode(ids, False))

    found, model = backend.get_added_tokens_decoder(), backend.model
    # A special token that is added again as a plain one loses its flag, but is still treated as special.
    plain = [i for i, token in found.items() if not token.special]
    demoted = {i for i in plain if skips_any([i, i])} if skips_any(plain) else set()
    added = []
    for i, token in sorted(found.items()):
        if model.id_to_token(i) not in (None, token.content):
            raise UnsupportedError(f"the added token {token.content!r} has id {i}, which the vocab uses too")
        flags = token.lstrip, token.rstrip, token.single_word, token.normalized
        added.append(AddedToken(token.content, i, token.special or i in demoted, *flags))
    return tuple(added)
