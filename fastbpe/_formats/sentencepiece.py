"""SentencePiece BPE models: a protocol buffer, of which a handful of fields decide the ids."""

from __future__ import annotations

from base64 import b64encode
from typing import TypeVar

import numpy as np

from fastbpe._formats.proto_parser import parse_fields, parse_piece
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.model import AddedToken, Model, TokenBytes
from fastbpe._vocabulary.steps import Normalizer, Prepend, Replace, Squeeze
from fastbpe._vocabulary.steps.normalizers import Precompiled
from fastbpe._vocabulary.vocabulary import Vocabulary

T = TypeVar("T", int, bytes)
Message = dict[int, int | bytes]
ProtoPiece = tuple[str, float, int]  # text, score and type

MARK = "▁"
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
_MODEL_TYPES = {1: "Unigram", 2: "BPE", 3: "word", 4: "character"}
# Field numbers in sentencepiece_model.proto, by message.
_PIECES, _TRAINER, _NORMALIZER, _DENORMALIZER = 1, 2, 3, 5
_MODEL_TYPE, _SPACE_AS_SUFFIX, _BYTE_FALLBACK, _UNK_SURFACE, _BOS_PIECE, _EOS_PIECE = 3, 24, 35, 44, 46, 47
_CHARSMAP, _DUMMY_PREFIX, _SQUEEZE, _ESCAPE_SPACES = 2, 3, 4, 5


def _get(message: Message, number: int, default: T) -> T:
    value = message.get(number, default)
    if not isinstance(value, type(default)):
        raise VocabularyError(f"the SentencePiece model is damaged: field {number} has the wrong type")
    return value


def _piece(data: bytes, index: int) -> ProtoPiece:
    try:
        text, score, kind = piece = parse_piece(data)
    except UnicodeDecodeError as error:
        raise VocabularyError(f"piece {index} is not UTF-8: {error.object[:60]!r}") from None
    if not text or score != score or not NORMAL <= kind <= BYTE:
        raise VocabularyError(f"piece {index} is damaged: its text, score and type are {piece}")
    return piece


def _parse(data: bytes) -> tuple[list[ProtoPiece], dict[int, Message]]:
    pieces: list[ProtoPiece] = []
    specs: dict[int, Message] = {}
    for number, value in parse_fields(data):
        if number == _PIECES and isinstance(value, bytes):
            pieces.append(_piece(value, len(pieces)))
        elif number in (_TRAINER, _NORMALIZER, _DENORMALIZER) and isinstance(value, bytes):
            specs.setdefault(number, {}).update(parse_fields(value))
    if _TRAINER not in specs or _NORMALIZER not in specs:
        raise VocabularyError(
            f"the SentencePiece model is cut short: no settings follow its {len(pieces)} pieces"
        )
    return pieces, specs


def _normalizer(specs: dict[int, Message], pieces: list[ProtoPiece]) -> tuple[Normalizer, ...]:
    spec = specs[_NORMALIZER]
    if _get(specs.get(_DENORMALIZER, {}), _CHARSMAP, b""):
        raise UnsupportedError("SentencePiece's denormalization rules are not supported")
    if _get(specs[_TRAINER], _SPACE_AS_SUFFIX, 0):
        raise UnsupportedError("SentencePiece's treat_whitespace_as_suffix is not supported")
    if not _get(spec, _ESCAPE_SPACES, 1):
        raise UnsupportedError("a SentencePiece model without escape_whitespaces is not supported")
    squeeze = [Squeeze()] if _get(spec, _SQUEEZE, 1) else []
    prefix = [Prepend(MARK)] if _get(spec, _DUMMY_PREFIX, 1) else []
    steps: list[Normalizer] = [*squeeze, *prefix, Replace(" ", MARK)]
    if charsmap := _get(spec, _CHARSMAP, b""):
        protected = tuple(text for text, _, kind in pieces if kind == USER_DEFINED)
        rules = Precompiled(b64encode(charsmap).decode(), by_grapheme=False, protected=protected)
        # Without Squeeze, a text has its prefix even if the rules leave nothing of it.
        steps = [rules, *steps] if squeeze else [*[Prepend(" ")] * len(prefix), rules, steps[-1]]
    return tuple(steps)


def mergeable(pieces: list[ProtoPiece]) -> dict[str, int]:
    """The pieces that merging can give. SentencePiece joins strings, where the engine joins ids."""
    ids = {
        text: i
        for i, (text, _, kind) in enumerate(pieces)
        if " " not in text and (kind == NORMAL or (kind == UNUSED and len(text) == 1))
    }
    frozen = {text for text, _, kind in pieces if kind == USER_DEFINED}
    if MARK not in ids and MARK not in frozen:
        raise UnsupportedError(f"a SentencePiece model with no piece {MARK!r} is not supported")
    unlisted = set("".join(ids)).difference(ids, frozen)
    for text, _, kind in pieces:
        if kind == UNUSED or (unlisted and kind == NORMAL and not unlisted.isdisjoint(text)):
            for halves in ((text[:n], text[n:]) for n in range(1, min(len(text), 512))):
                if not all(half in ids or (len(half) == 1 and half not in (" ", *frozen)) for half in halves):
                    continue
                if kind == UNUSED:
                    raise UnsupportedError(
                        f"merges can reach the unused piece {text!r}, which is not supported"
                    )
                if not unlisted.isdisjoint(halves):
                    raise UnsupportedError(f"piece {text!r} is made from a character that is not a piece")
    return ids


def _byte_ids(pieces: list[ProtoPiece], wanted: bool) -> tuple[int, ...] | None:
    ids = {text: i for i, (text, _, kind) in enumerate(pieces) if kind == BYTE}
    names = [f"<0x{byte:02X}>" for byte in range(256 if wanted else 0)]
    if set(ids) != set(names):
        setting = "on" if wanted else "off"
        raise VocabularyError(
            f"byte_fallback is {setting}, which does not fit piece {min(set(ids) ^ set(names))!r}"
        )
    return tuple(ids[name] for name in names) or None


def _require_distinct(pieces: list[ProtoPiece]) -> None:
    first: dict[tuple[str, bool], int] = {}
    for i, (text, _, kind) in enumerate(pieces):
        if (other := first.setdefault((text, kind in (UNKNOWN, CONTROL, BYTE)), i)) != i:
            raise VocabularyError(f"piece {text!r} is listed twice, as ids {other} and {i}")


def read(data: bytes, name: str) -> Vocabulary:
    pieces, specs = _parse(data)
    trainer = specs[_TRAINER]
    if (kind := _MODEL_TYPES.get(_get(trainer, _MODEL_TYPE, 1), "unknown")) != "BPE":
        raise UnsupportedError(f"this is a SentencePiece {kind} model, and fastbpe runs only BPE")
    normalizer = _normalizer(specs, pieces)
    # sentencepiece cannot look up NUL. It spells it as a byte, and leaves its piece to decoding.
    spelled = ("\0",) if _get(trainer, _BYTE_FALLBACK, 0) else ()
    _require_distinct(pieces)
    unknown = [i for i, (_, _, role) in enumerate(pieces) if role == UNKNOWN]
    if len(unknown) != 1:
        raise VocabularyError(f"a SentencePiece model has one unknown piece, not {len(unknown)}")
    ids = {text: i for text, i in mergeable(pieces).items() if text not in spelled}
    tokens = TokenBytes.from_ids({text.replace(MARK, " ").encode(): i for text, i in ids.items()})
    scores = np.array([score for _, score, _ in pieces[: tokens.size]], np.float32)
    fallback = _byte_ids(pieces, bool(_get(trainer, _BYTE_FALLBACK, 0)))
    model = Model(
        tokens,
        ranks=np.unique(-scores, return_inverse=True)[1].astype(np.uint32),
        whole_words=False,
        characters=True,
        byte_fallback=fallback,
        unk=None if fallback else unknown[0],
        fuse_unk=not fallback,
        space_mark=MARK,
    )

    added, gaps = [], {unknown[0]: _get(trainer, _UNK_SURFACE, " ⁇ ".encode())}
    for i, (text, _, role) in enumerate(pieces):
        if role in (CONTROL, UNKNOWN):
            added.append(AddedToken(text, i))
        elif role == USER_DEFINED and " " not in text:
            added.append(AddedToken(text, i, special=False, normalized=True))
        elif role == USER_DEFINED and any(step.collapses_spaces for step in normalizer):
            raise UnsupportedError(f"remove_extra_whitespaces is not supported beside the piece {text!r}")
        elif role != BYTE and ids.get(text) != i:
            gaps[i] = text.replace(MARK, " ").encode()
    control = {text.encode(): i for i, (text, _, role) in enumerate(pieces) if role == CONTROL}
    bos = control.get(_get(trainer, _BOS_PIECE, b"") or b"<s>")
    eos = control.get(_get(trainer, _EOS_PIECE, b"") or b"</s>")
    before = () if bos is None else (bos,)
    return Vocabulary(
        name,
        model,
        "sentencepiece",
        tuple(added),
        normalizer,
        gaps=gaps,
        before=before,
        bos_id=bos,
        eos_id=eos,
    )
