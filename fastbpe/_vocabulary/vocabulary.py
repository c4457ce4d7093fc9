"""A whole tokenizer as plain data: a Model, and the steps before and after it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from fastbpe._vocabulary.model import AddedToken, Model
from fastbpe._vocabulary.steps import Decoder, Normalizer, PreTokenizer, Split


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

    @property
    def splits(self) -> list[Split]:
        """The pre-tokenizers that have a pattern of their own."""
        return [step for step in self.pre_tokenizer if isinstance(step, Split)]

    @property
    def patterns(self) -> list[Split]:
        """Those, and GPT-2's pattern where a ByteLevel step uses it."""
        built_in = [split for step in self.pre_tokenizer if step.spells_bytes and (split := step.as_split)]
        return self.splits + built_in
