"""A whole tokenizer as plain data: a Model, and the steps before and after it."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from fastbpe._vocabulary.alphabet import ALPHABET, unspell
from fastbpe._vocabulary.model import AddedToken, Model
from fastbpe._vocabulary.settings import ModelSettings
from fastbpe._vocabulary.steps import Decoder, Normalizer, PreTokenizer, Split

PairTemplate = tuple[tuple[int | str, int], ...]  # each part is an id, "A" or "B", and has a type id


class Vocabulary(NamedTuple):
    """Everything that decides a tokenizer's ids, decoded text and offsets.

    Steps spell a space as the file does (U+2581), while `model.tokens` holds what tokens stand for: raw
    bytes under ByteLevel, and plain spaces under `model.space_mark`. Set that mark only where a Replace
    or a Metaspace turns every space into it.
    """

    name: str
    model: Model
    # Whose behaviour to reproduce where the libraries differ: in offsets, in decoding broken UTF-8, and in
    # added tokens. For "tokenizers" a `normalized` token's text goes through the normalizer too, and a
    # special token that is not allowed hides the tokens it overlaps. For "sentencepiece", control pieces are
    # special tokens, and user-defined pieces are `normalized`, not special, and spelled as in the file.
    family: Literal["tiktoken", "tokenizers", "sentencepiece"] = "tiktoken"
    added: tuple[AddedToken, ...] = ()
    normalizer: tuple[Normalizer, ...] = ()
    pre_tokenizer: tuple[PreTokenizer, ...] = ()
    # With no steps, the tokens' bytes are joined. For "sentencepiece" the normalizer implies the rest.
    decoder: tuple[Decoder, ...] = ()
    # The bytes, in the style of `model.tokens`, of ids that are gaps there: unknown and unused pieces, say.
    # Byte-fallback ids and added tokens need no entry, but an entry overrules an added token's text.
    gaps: Mapping[int, bytes] = MappingProxyType({})
    # The template: the ids that add_special_tokens=True puts around a text.
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    # The `trim_offsets` and `add_prefix_space` of a ByteLevel or Roberta post-processor.
    trim_offsets: bool = False
    trim_keeps_prefix: bool = False
    bos_id: int | None = None
    eos_id: int | None = None
    pad_id: int | None = None
    # The template for two texts, which only `save` needs. Empty: each has `before` and `after`.
    pair: PairTemplate = ()
    settings: ModelSettings = ModelSettings()
    # If the first release read its files differently: its fingerprint as loaded, and the one it had then.
    former: tuple[str, ...] = ()
    # The special tokens that a tokenizer.json lists again as not special. The first release took its word.
    relisted: tuple[str, ...] = ()

    def token(self, token_id: int) -> bytes:
        """The bytes of a token of the model, even one that is a gap there. Empty if there is none."""
        return self.model.tokens.get(token_id) or self.gaps.get(token_id, b"")

    def has_plain_spaces(self, token_id: int) -> bool:
        """Whether the file spells a token with spaces in place of `space_mark`, so that no text gives it."""
        return self.family == "tokenizers" and token_id in self.gaps and token_id != self.model.unk

    def spelled_id(self, text: str) -> int | None:
        """The id that a text has in the file's own vocab, where added tokens are looked up."""
        model, data = self.model, self.model.unmarked(text).encode()
        if model.byte_fallback and re.fullmatch("<0x[0-9A-F]{2}>", text):
            return model.byte_fallback[int(text[3:5], 16)]
        if model.space_mark and " " in text:
            return None
        gaps = {token: i for i, token in self.gaps.items()}
        if data in gaps:
            return gaps[data]
        if self.family == "tokenizers" and not model.characters:
            return model.tokens.find(unspell(text)) if set(text).issubset(ALPHABET) else None
        return model.tokens.find(data)

    @property
    def splits(self) -> list[Split]:
        """The pre-tokenizers that have a pattern of their own."""
        return [step for step in self.pre_tokenizer if isinstance(step, Split)]

    @property
    def patterns(self) -> list[Split]:
        """Those, and GPT-2's pattern where a ByteLevel step uses it."""
        built_in = [split for step in self.pre_tokenizer if step.spells_bytes and (split := step.as_split)]
        return self.splits + built_in
