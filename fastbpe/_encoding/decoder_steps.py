"""Runs decoders one by one: where no table can stand for them, or fallback bytes are not valid UTF-8."""

from __future__ import annotations

from collections.abc import Iterable

from fastbpe._encoding.aligned import AlignedText
from fastbpe._encoding.decoder import DecodeTable
from fastbpe._encoding.normalizers import replaced
from fastbpe._vocabulary.alphabet import spell
from fastbpe._vocabulary.vocabulary import Vocabulary


def prepare_decoder(vocabulary: Vocabulary) -> None:
    """Runs the steps once, so that their imports come at loading."""
    for step in vocabulary.decoder:
        step.decode(_Text(["a"]))


def decode_by_steps(vocabulary: Vocabulary, table: DecodeTable, ids: Iterable[int]) -> str:
    model = vocabulary.model
    reads_bytes = any(step.reads_byte_alphabet for step in vocabulary.decoder)
    names = {i: f"<0x{byte:02X}>" for byte, i in enumerate(model.byte_fallback or ())}
    names |= {t.id: spell(t.text.encode()) if reads_bytes else t.text for t in reversed(vocabulary.added)}

    def as_in_file(token_id: int) -> str:
        if token_id in names:
            return names[token_id]
        token = table.token(token_id)
        if not model.characters:
            return spell(token)
        return model.marked(token.decode("utf-8", "replace"))

    text = _Text([as_in_file(int(token_id)) for token_id in ids])
    for step in vocabulary.decoder:
        step.decode(text)
    return "".join(text.tokens)


class _Text:
    """The operations of DecodedText."""

    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens

    def replace(self, pattern: str, content: str, regex: bool) -> None:
        self.tokens = [
            token and replaced(AlignedText(token), pattern, content, regex).text for token in self.tokens
        ]
