"""A Vocabulary as built-in values, for pickles and fingerprints. Neither depends on our module names."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np

from fastbpe import _steps
from fastbpe._checks import check_format
from fastbpe._steps import Vocabulary
from fastbpe._vocabulary import AddedToken, Model, Tokens

FORMAT = 1
_STEPS = ("normalizer", "pre_tokenizer", "decoder")
_ARRAYS = ("data", "offsets", "merges", "ranks")
_OPTIONS = ("whole_words", "characters", "byte_fallback", "unk", "fuse_unk", "space_mark")
_ROWS = ("sequences", "joins")  # in a state only where the model has them
# Stored fingerprints depend on these names and on the order of each step's fields.
_DECIDES_IDS = ("family", "added", "normalizer", "pre_tokenizer", "before", "after", *_OPTIONS)


def to_state(vocabulary: Vocabulary) -> dict[str, Any]:
    state = vocabulary._asdict()
    model = state.pop("model")
    arrays = {"offsets": model.tokens.offsets, "merges": model.merges, "ranks": model.ranks}
    return {
        "format": FORMAT,
        **state,
        **{key: [(type(step).__name__, *step) for step in state[key]] for key in _STEPS},
        "added": [tuple(token) for token in vocabulary.added],
        "gaps": dict(vocabulary.gaps),
        "data": bytes(model.tokens.data),
        **{key: None if array is None else array.astype("<u4").tobytes() for key, array in arrays.items()},
        **{key: getattr(model, key) for key in _OPTIONS},
        **{key: _pack(rows) for key in _ROWS if (rows := getattr(model, key)) is not None},
    }


def _pack(rows: Any) -> tuple[int, bytes]:
    return rows.shape[1], rows.astype("<u4").tobytes()


def _unpack(width: int, data: bytes) -> Any:
    return np.frombuffer(data, "<u4").astype(np.uint32).reshape(-1, width)


def from_state(state: dict[str, Any]) -> Vocabulary:
    check_format("Encoding", state.get("format"), FORMAT)

    def array(key: str, *shape: int) -> Any:
        data = state[key]
        return None if data is None else np.frombuffer(data, "<u4").astype(np.uint32).reshape(-1, *shape)

    tokens = Tokens(state["data"], array("offsets"))
    fields = {key: state[key] for key in Vocabulary._fields if key in state}
    fields |= {key: tuple(getattr(_steps, kind)(*rest) for kind, *rest in state[key]) for key in _STEPS}
    fields["added"] = tuple(AddedToken(*token) for token in state["added"])
    options = {key: state[key] for key in _OPTIONS}
    options |= {key: _unpack(*state[key]) for key in _ROWS if key in state}
    model = Model(tokens, array("merges", 3), array("ranks"), **options)
    return Vocabulary(model=model, **fields)


def fingerprint(vocabulary: Vocabulary) -> str:
    """The SHA-256 of all that decides the ids."""
    state = to_state(vocabulary)
    state["added"].sort()
    sizes = [None if state[key] is None else len(state[key]) for key in _ARRAYS]
    digest = hashlib.sha256(json.dumps([sizes, *(state[key] for key in _DECIDES_IDS)], default=int).encode())
    for key in _ARRAYS:
        digest.update(state[key] or b"")
    for key in _ROWS:
        if key in state:
            width, data = state[key]
            digest.update(f"{key} {width} {len(data)}".encode() + data)
    return digest.hexdigest()
