"""fastbpe's copy of a live `tokenizers.Tokenizer`, the backend of a transformers tokenizer."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from fastbpe import _formats
from fastbpe._dropin import watching
from fastbpe._dropin.backend_decoding import BackendDecoding
from fastbpe._dropin.watching import Stamp, stamp_of
from fastbpe._encoding import Encoding, encoding_internals, from_vocabulary, with_vocabulary
from fastbpe._formats.components import post_processor
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.model import AddedToken

_KEPT = "_fastbpe_mirror"
_decodings: WeakKeyDictionary[Encoding, BackendDecoding] = WeakKeyDictionary()

# A backend's `truncation`, `padding` and `encode_special_tokens`, which transformers sets before each call.
Settings = tuple[dict[str, Any] | None, dict[str, Any] | None, bool]
settings_of = attrgetter("truncation", "padding", "encode_special_tokens")


class Declined(Exception):
    """The original must handle this call. The argument says why."""


class Refusal(NamedTuple):
    """Stands for the mirror of a backend that fastbpe cannot reproduce."""

    stamp: Stamp | None
    reason: str
    lasting: bool  # whether other added tokens, or another post-processor, would make no difference


def mirror_of(backend: Any) -> Mirror:
    """The backend's current mirror. It is kept on the backend, whose pickles and copies leave it out."""
    kept: tuple[object, Mirror | Refusal] | None = backend.__dict__.get(_KEPT)
    if kept is None or kept[0] is not watching.epoch:
        kept = backend.__dict__[_KEPT] = watching.epoch, _follow(backend, kept[1] if kept else None)
    mirror = kept[1]
    if isinstance(mirror, Refusal):
        raise Declined(mirror.reason)
    return mirror


def drop_mirror(backend: Any) -> None:
    vars(backend).pop(_KEPT, None)


def _follow(backend: Any, last: Mirror | Refusal | None) -> Mirror | Refusal:
    if (stamp := stamp_of(backend)) is None:
        return Refusal(None, "a step is written in Python", False)
    if last is None or last.stamp is None or not stamp.same_tables(last.stamp):
        last = None
    elif last.stamp == stamp:
        return last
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
            reason = str(error).removeprefix("the tokenizer: ")
            return Refusal(stamp, reason, "post-processor" not in reason)
    try:
        same_tokens = isinstance(last, Mirror) and last.stamp.token_changes == stamp.token_changes
        return Mirror(stamp, source, like, None if same_tokens else _added_tokens(backend))
    except VocabularyError as error:
        return Refusal(stamp, str(error), False)


class Mirror:
    """A backend at one time. It shares the tables of `like`, whose tokenizer.json is `source`.

    Both may have an older post-processor, and older added tokens unless `added` is None.
    """

    def __init__(
        self, stamp: Stamp, source: bytes, like: Encoding, added: tuple[AddedToken, ...] | None
    ) -> None:
        self.stamp, self.source = stamp, source
        self._processor = json.loads(stamp.post_processor or "null")
        self.zero_type_ids = not any(_type_ids(self._processor))
        step, old = post_processor(self._processor), encoding_internals(like).vocabulary
        self.before, self.after = step.before, step.after
        # The template stays outside the Encoding, since a translator's tokenizer changes it in every call.
        trims, keeps = step.trim_offsets, step.trim_keeps_prefix
        self.vocabulary = old._replace(
            added=old.added if added is None else added, trim_offsets=trims, trim_keeps_prefix=keeps
        )
        unchanged = added is None and (old.trim_offsets, old.trim_keeps_prefix) == (trims, keeps)
        self.encoding = like if unchanged else with_vocabulary(like, self.vocabulary)
        self.internals = encoding_internals(self.encoding)
        self.matching = self.internals.select("all")  # for a call that does not split special tokens
        self._decoding: BackendDecoding | None = None
        self._spare_backends: list[Any] = []

    def decoding(self, backend: Any) -> BackendDecoding:
        if self._decoding is None:
            if (shared := _decodings.get(self.encoding)) is None:
                shared = _decodings[self.encoding] = BackendDecoding(backend, self.vocabulary)
            self._decoding = shared
        return self._decoding

    def replay(self, backend: Any, texts: list[str], add_special_tokens: bool, settings: Settings) -> Any:
        """The backend's own Encoding objects for an earlier call, even if it has changed since."""
        if stamp_of(backend) == self.stamp and settings_of(backend) == settings:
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
