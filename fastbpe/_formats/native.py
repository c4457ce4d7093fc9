"""fastbpe's own format, for the merges that no other can express: of several tokens, or of whole words.

It is JSON. `tokens` are listed by id, in GPT-2's byte alphabet. A row of `merges` or `joins` is the ids of
the parts and then of the result, and rows are in rank order.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.alphabet import spell, unspell
from fastbpe._vocabulary.fields import checked, field
from fastbpe._vocabulary.model import MAX_PARTS, NO_PART, AddedToken, Model, TokenBytes
from fastbpe._vocabulary.steps import Split
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIX = ".fastbpe"
VERSION = 1

Rows = Sequence[Sequence[int]]


def as_array(rows: Rows) -> NDArray[np.uint32]:
    """Rows of parts and a result, in the layout of `Model.sequences`."""
    width = max(map(len, rows), default=3)
    if width > 3:
        rows = [(*row[:-1], *[NO_PART] * (width - len(row)), row[-1]) for row in rows]
    return np.array(rows, np.uint32).reshape(-1, width)


def make_model(tokens: TokenBytes, merges: Rows, joins: Rows) -> Model:
    """A model with these merges. It uses `sequences` only if one has more than two parts."""
    rows = as_array(merges)
    pairs, sequences = (rows, None) if rows.shape[1] == 3 else (as_array([]), rows)
    words = as_array(joins) if joins else None
    return Model(tokens, pairs, whole_words=False, sequences=sequences, joins=words)


def require_pairs(model: Model) -> None:
    """Refuses a model that only this format can hold."""
    if model.sequences is not None or model.joins is not None:
        what = "more than two tokens" if model.joins is None else "whole words"
        raise UnsupportedError(f"only a {SUFFIX} file can hold merges of {what}")


def write(vocabulary: Vocabulary) -> bytes:
    model = vocabulary.model
    has_steps = vocabulary.family != "tiktoken" or vocabulary.normalizer or vocabulary.before
    if has_steps or model.merges is None or model.whole_words:
        raise UnsupportedError(f"a {SUFFIX} file holds what fastbpe trains from nothing; use .json for this")

    def listed(rows: NDArray[np.uint32] | None) -> list[list[int]]:
        return [] if rows is None else [[i for i in row if i != NO_PART] for row in rows.tolist()]

    document = {
        "format": "fastbpe",
        "version": VERSION,
        "pattern": vocabulary.splits[0].pattern,
        "special_tokens": {token.text: token.id for token in vocabulary.added},
        "tokens": [spell(model.tokens.get(i)) for i in range(model.tokens.size)],
        "merges": listed(model.merges) + listed(model.sequences),
        "joins": listed(model.joins),
    }
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def read(fields: dict[str, Any], name: str) -> Vocabulary:
    version = field(fields, "version", int, "the file")
    if version != VERSION:
        raise UnsupportedError(
            f"the file is in version {version} of the format; this fastbpe reads {VERSION}"
        )
    pattern = field(fields, "pattern", str, "the file")
    tokens = _tokens(field(fields, "tokens", list, "the file"))
    merges, joins = (field(fields, key, list, "the file") for key in ("merges", "joins"))
    _check_rows(merges, joins, tokens.size)
    added = tuple(
        AddedToken(checked(text, str, "a special token"), checked(i, int, f"the id of {text!r}"))
        for text, i in field(fields, "special_tokens", dict, "the file").items()
    )
    for token in added:
        if taken := tokens.get(token.id):
            raise VocabularyError(f"special token {token.text!r} has the id of {taken!r}")
    model = make_model(tokens, merges, joins)
    return Vocabulary(name, model, added=added, pre_tokenizer=(Split.tiktoken(pattern),))


def _tokens(spellings: list[Any]) -> TokenBytes:
    ids: dict[bytes, int] = {}
    for i, spelling in enumerate(spellings):
        try:
            token = unspell(checked(spelling, str, f"token {i}"))
        except UnicodeEncodeError:
            raise VocabularyError(f"token {i}, {spelling!r}, is not in the byte alphabet") from None
        if token and ids.setdefault(token, i) != i:
            raise VocabularyError(f"tokens {ids[token]} and {i} are both {token!r}")
    for byte in range(256):
        if bytes([byte]) not in ids:
            raise VocabularyError(f"byte 0x{byte:02X} has no token")
    return TokenBytes.from_ids(ids)


def _check_rows(merges: list[Any], joins: list[Any], size: int) -> None:
    """Each row must make a token that no earlier row of its list names, and that no other row makes."""
    made: set[int] = set()
    for kind, rows in (("merge", merges), ("join", joins)):
        used: set[int] = set()
        for number, row in enumerate(rows):
            ids = checked(row, list, f"{kind} {number}")
            if not 2 < len(ids) <= MAX_PARTS + 1 or not all(type(i) is int and 0 <= i < size for i in ids):
                raise VocabularyError(f"{kind} {number} must be 3 to {MAX_PARTS + 1} ids of tokens")
            used.update(ids[:-1])
            if ids[-1] in made or ids[-1] in used:
                raise VocabularyError(f"{kind} {number} makes token {ids[-1]}, which is already in use")
            made.add(ids[-1])
