"""The steps before and after the model, with the names and meanings of tokenizer.json's components.

A step is one class, which holds its JSON form, its stored form, what it does to a text, and the properties
that faster routes rely on. Defining the class is enough for files and pickles to find it. Each property's
default promises nothing, so a new step is exact before it is fast.
"""

from fastbpe._vocabulary.steps.base import Step
from fastbpe._vocabulary.steps.decoders import ByteFallback, ByteLevelDecoder, Decoder, Fuse, StripDecoder
from fastbpe._vocabulary.steps.normalizers import Normalize, Normalizer, Prepend, Replace, Squeeze
from fastbpe._vocabulary.steps.pre_tokenizers import (
    BertPreTokenizer,
    ByteLevel,
    CharDelimiterSplit,
    Digits,
    FixedLength,
    Metaspace,
    PreTokenizer,
    Punctuation,
    Split,
    Whitespace,
    WhitespaceSplit,
)

__all__ = [
    "BertPreTokenizer",
    "ByteFallback",
    "ByteLevel",
    "ByteLevelDecoder",
    "CharDelimiterSplit",
    "Decoder",
    "Digits",
    "FixedLength",
    "Fuse",
    "Metaspace",
    "Normalize",
    "Normalizer",
    "PreTokenizer",
    "Prepend",
    "Punctuation",
    "Replace",
    "Split",
    "Squeeze",
    "Step",
    "StripDecoder",
    "Whitespace",
    "WhitespaceSplit",
]
