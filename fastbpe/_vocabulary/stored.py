"""A Vocabulary as built-in values, for pickles and fingerprints.

Users' shards and checkpoints depend on this form, so each key and each position is written out here or in a
step's Schema. None is derived from the name of a class or the order of its fields.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._util.lazy import deferred
from fastbpe._util.pickles import check_format
from fastbpe._vocabulary.model import AddedToken, Model, TokenBytes
from fastbpe._vocabulary.schema import Schema
from fastbpe._vocabulary.settings import ModelSettings
from fastbpe._vocabulary.steps import Decoder, Normalizer, PreTokenizer
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    import hashlib

    from numpy.typing import NDArray
else:
    hashlib = deferred("hashlib")

FORMAT = 2  # written only where the first release would give other ids, or not know a step
_FIRST_STEPS = {
    *("Normalize", "Prepend", "Replace", "Squeeze", "ByteLevel", "Digits", "Metaspace", "Split"),
    *("ByteFallback", "Fuse", "Strip"),
}

_ADDED_TOKEN = Schema("AddedToken", "text", "id", "special", "lstrip", "rstrip", "single_word", "normalized")
# The values that are stored as they are: each stored key, and the attribute that it holds.
_OF_VOCABULARY = {
    "name": "name",
    "family": "family",
    "before": "before",
    "after": "after",
    "trim_offsets": "trim_offsets",
    "trim_keeps_prefix": "trim_keeps_prefix",
    "bos_id": "bos_id",
    "eos_id": "eos_id",
}
_OF_MODEL = {
    "whole_words": "whole_words",
    "characters": "characters",
    "byte_fallback": "byte_fallback",
    "unk": "unk",
    "fuse_unk": "fuse_unk",
    "space_mark": "space_mark",
}
_ROWS_OF_MODEL = {"sequences": "sequences", "joins": "joins"}  # stored with their width, and only where set
# A new field of Model or Vocabulary goes in the `later` of one of these. It is then stored only where it is
# set. The model's are hashed and the vocabulary's are not, so what decides ids goes in Model or a step.
_MODEL_OPTIONS = Schema("Model", later={"word_prefix": "", "word_suffix": ""})
_VOCABULARY_OPTIONS = Schema("Vocabulary", later={"pad_id": None, "pair": (), "former": (), "relisted": ()})
_SETTINGS = ("special_tokens", "extra_special_tokens", "chat_templates", "options", "unread")

# The stored keys that decide the ids, in the order in which they are hashed.
_HASHED_VALUES = (
    *("family", "added", "normalizer", "pre_tokenizer", "before", "after"),
    *("whole_words", "characters", "byte_fallback", "unk", "fuse_unk", "space_mark"),
)
_HASHED_ARRAYS = ("data", "offsets", "merges", "ranks")
_HASHED_ROWS = ("sequences", "joins")

# Proving that a list of merges gives the ids of a rank file takes seconds, so formats hash differently. But
# "gpt2" names both, so its tokenizer.json, and its vocab.json with merges.txt, get its rank file's hash.
_GPT2 = "ba1ac4a2cbbad2c4f79c62128a88407ee9d0bf9dc1d1271c4d5a38491626449f"
_SAME_IDS = {
    "6134ffdf0a3224f9aba1f36abfc8f3a52368a4879171f7e6e3ef0fa2930bc358": _GPT2,
    "2c2c9e6cc4713e6962edd706fcf85d6b183253dbec260f197d55da8aed955317": _GPT2,
}


def store(vocabulary: Vocabulary) -> dict[str, Any]:
    model = vocabulary.model
    stored = {
        "format": 1,
        **{key: getattr(vocabulary, attribute) for key, attribute in _OF_VOCABULARY.items()},
        **{key: getattr(model, attribute) for key, attribute in _OF_MODEL.items()},
        "added": [_ADDED_TOKEN.store(token) for token in vocabulary.added],
        "normalizer": [step.store() for step in vocabulary.normalizer],
        "pre_tokenizer": [step.store() for step in vocabulary.pre_tokenizer],
        "decoder": [step.store() for step in vocabulary.decoder],
        "gaps": dict(vocabulary.gaps),
        "data": bytes(model.tokens.data),
        "offsets": _to_bytes(model.tokens.offsets),
        "merges": None if model.merges is None else _to_bytes(model.merges),
        "ranks": None if model.ranks is None else _to_bytes(model.ranks),
    }
    for key, attribute in _ROWS_OF_MODEL.items():
        if (rows := getattr(model, attribute)) is not None:
            stored[key] = rows.shape[1], _to_bytes(rows)
    if options := _MODEL_OPTIONS.store(model):
        stored["model_options"] = options
    if options := _VOCABULARY_OPTIONS.store(vocabulary):
        stored["vocabulary_options"] = options
    if settings := {key: value for key in _SETTINGS if (value := getattr(vocabulary.settings, key))}:
        stored["settings"] = settings
    steps = {row[0] for role in ("normalizer", "pre_tokenizer", "decoder") for row in stored[role]}
    if "model_options" in stored or not steps <= _FIRST_STEPS:
        stored["format"] = FORMAT
    return stored


def restore(stored: dict[str, Any]) -> Vocabulary:
    if stored.get("format") != 1:
        check_format("Encoding", stored.get("format"), FORMAT)
    options = {attribute: stored[key] for key, attribute in _OF_MODEL.items()}
    options |= _MODEL_OPTIONS.arguments(stored.get("model_options", ()))
    for key, attribute in _ROWS_OF_MODEL.items():
        if key in stored:
            width, data = stored[key]
            options[attribute] = _to_array(data).reshape(-1, width)
    model = Model(
        tokens=TokenBytes(data=stored["data"], offsets=_to_array(stored["offsets"])),
        merges=None if stored["merges"] is None else _to_array(stored["merges"]).reshape(-1, 3),
        ranks=None if stored["ranks"] is None else _to_array(stored["ranks"]),
        **options,
    )
    options = {attribute: stored[key] for key, attribute in _OF_VOCABULARY.items()}
    options |= _VOCABULARY_OPTIONS.arguments(stored.get("vocabulary_options", ()))
    return Vocabulary(
        model=model,
        added=tuple(AddedToken(**_ADDED_TOKEN.arguments(row)) for row in stored["added"]),
        normalizer=tuple(map(Normalizer.restore, stored["normalizer"])),
        pre_tokenizer=tuple(map(PreTokenizer.restore, stored["pre_tokenizer"])),
        decoder=tuple(map(Decoder.restore, stored["decoder"])),
        gaps=stored["gaps"],
        settings=ModelSettings(**stored.get("settings", {})),
        **options,
    )


def fingerprint(vocabulary: Vocabulary) -> str:
    """The SHA-256 of all that decides the ids."""
    stored = store(vocabulary)
    stored["added"].sort()
    stored["offsets"] = _to_bytes(vocabulary.model.tokens.used_offsets())
    sizes = [None if stored[key] is None else len(stored[key]) for key in _HASHED_ARRAYS]
    values = [stored[key] for key in _HASHED_VALUES]
    values += stored.get("model_options", ())
    digest = hashlib.sha256(json.dumps([sizes, *values], default=int).encode())
    for key in _HASHED_ARRAYS:
        digest.update(stored[key] or b"")
    for key in _HASHED_ROWS:
        if key in stored:
            width, data = stored[key]
            digest.update(f"{key} {width} {len(data)}".encode() + data)
    return _SAME_IDS.get(digest.hexdigest(), digest.hexdigest())


def _to_bytes(array: NDArray[np.uint32]) -> bytes:
    return array.astype("<u4").tobytes()


def _to_array(data: bytes) -> NDArray[np.uint32]:
    return np.frombuffer(data, "<u4").astype(np.uint32)
