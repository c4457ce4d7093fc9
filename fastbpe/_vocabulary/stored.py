"""A Vocabulary as built-in values, for pickles and fingerprints. Neither depends on our module names."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import numpy as np

from fastbpe._util.pickles import check_format
from fastbpe._vocabulary import steps
from fastbpe._vocabulary.model import AddedToken, Model, TokenBytes
from fastbpe._vocabulary.vocabulary import Vocabulary

FORMAT = 1
_STEPS = ("normalizer", "pre_tokenizer", "decoder")
_ARRAYS = ("data", "offsets", "merges", "ranks")
_OPTIONS = ("whole_words", "characters", "byte_fallback", "unk", "fuse_unk", "space_mark")
_ROWS = ("sequences", "joins")  # in a state only where the model has them
# Stored fingerprints depend on these names and on the order of each step's fields.
_DECIDES_IDS = ("family", "added", "normalizer", "pre_tokenizer", "before", "after", *_OPTIONS)

# Telling in general whether a list of merges equals a rank file takes seconds. But GPT-2 goes by one name in
# both forms, so its tokenizer.json, and its vocab.json with merges.txt, stand for its rank file.
_GPT2 = "ba1ac4a2cbbad2c4f79c62128a88407ee9d0bf9dc1d1271c4d5a38491626449f"
_SAME_IDS = {
    "6134ffdf0a3224f9aba1f36abfc8f3a52368a4879171f7e6e3ef0fa2930bc358": _GPT2,
    "2c2c9e6cc4713e6962edd706fcf85d6b183253dbec260f197d55da8aed955317": _GPT2,
}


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

    tokens = TokenBytes(state["data"], array("offsets"))
    fields = {key: state[key] for key in Vocabulary._fields if key in state}
    fields |= {key: tuple(getattr(steps, kind)(*rest) for kind, *rest in state[key]) for key in _STEPS}
    fields["added"] = tuple(AddedToken(*token) for token in state["added"])
    options = {key: state[key] for key in _OPTIONS}
    options |= {key: _unpack(*state[key]) for key in _ROWS if key in state}
    model = Model(tokens, array("merges", 3), array("ranks"), **options)
    return Vocabulary(model=model, **fields)


def fingerprint(vocabulary: Vocabulary) -> str:
    """The SHA-256 of all that decides the ids."""
    state = to_state(vocabulary)
    state["added"].sort()
    offsets = vocabulary.model.tokens.offsets  # some files leave gaps after the last token, for added ones
    state["offsets"] = state["offsets"][: 4 * (int(offsets.searchsorted(offsets[-1])) + 1)]
    sizes = [None if state[key] is None else len(state[key]) for key in _ARRAYS]
    digest = hashlib.sha256(json.dumps([sizes, *(state[key] for key in _DECIDES_IDS)], default=int).encode())
    for key in _ARRAYS:
        digest.update(state[key] or b"")
    for key in _ROWS:
        if key in state:
            width, data = state[key]
            digest.update(f"{key} {width} {len(data)}".encode() + data)
    return _SAME_IDS.get(digest.hexdigest(), digest.hexdigest())
