"""GPT-2's byte alphabet: the printable character that stands for each byte in a tokenizer.json."""

import codecs

_HIDDEN = [*range(33), *range(127, 161), 173]
ALPHABET = "".join(chr(256 + _HIDDEN.index(byte) if byte in _HIDDEN else byte) for byte in range(256))
_BYTES = {ord(char): byte for byte, char in enumerate(ALPHABET)}


def spell(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", ALPHABET)[0]


def unspell(text: str) -> bytes:
    """The bytes that a text spells. A character outside the alphabet is a UnicodeEncodeError."""
    return codecs.charmap_encode(text, "strict", _BYTES)[0]
