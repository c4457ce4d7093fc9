"""A position in the stream of batches, and the checkpoint that stores it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fastbpe._corpus.ordering import Cursor
from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._util.errors import SAME_SOURCE

# A position counts chunks, so the version also covers how sources are cut into chunks, split among
# processes and shuffled, and how rows are fitted.
VERSION = 1
STATS = (
    *("batches", "documents", "tokens", "padding", "split_documents"),
    *("skipped_records", "empty_documents", "truncated_documents", "truncated_tokens"),
    *("dropped_documents", "dropped_tokens", "leftover_tokens"),
)
_SHAPE = ("world_size", "num_workers", "batch_size", "seq_len")


class PackerPosition(NamedTuple):
    """Where to resume: a source cursor, the index of a piece read from there, and a token offset in it."""

    epoch: int
    stats: dict[str, int]
    cursor: Cursor | None = None
    piece: int = 0
    offset: int = 0
    content: int = 0  # the checksum of the pieces read from the cursor
    finished: bool = False

    @classmethod
    def start(cls, epoch: int) -> PackerPosition:
        return cls(epoch, dict.fromkeys(STATS, 0))


def save(position: PackerPosition, settings: dict[str, Any]) -> dict[str, Any]:
    """A state that torch.distributed.checkpoint can store.

    That loads only the keys of a fresh state, at any depth, so the cursor is one string. Of a key that
    several ranks have it stores one rank's value, so each rank adds a copy under a key of its own.
    """
    text = json.dumps(position._asdict(), sort_keys=True)
    state = {"version": VERSION, "settings": json.loads(json.dumps(settings)), **json.loads(text)}
    state.update(cursor=json.dumps(position.cursor, sort_keys=True), checksum=zlib.crc32(text.encode()))
    if settings["world_size"] > 1:
        state[_own_key(settings)] = json.dumps(state)
    return state


def _own_key(settings: Mapping[str, Any]) -> str:
    return f"rank {settings['rank']}"


def load(state: Mapping[str, Any], settings: dict[str, Any], encoding: Encoding | None) -> PackerPosition:
    if not isinstance(state, Mapping):
        raise TypeError(f"expected what state_dict() returns, not {type(state).__name__}")
    if "version" not in state or not isinstance(state.get("settings"), Mapping):
        raise ValueError("this is not the state of a Packer")
    if state["version"] != VERSION:
        raise ValueError(f"the state has version {state['version']!r}; this fastbpe reads version {VERSION}")
    with suppress(KeyError, TypeError, ValueError):
        if isinstance((own := json.loads(state[_own_key(settings)]))["settings"], Mapping):
            state = own
    compare(state["settings"], settings, encoding)
    with suppress(KeyError, TypeError, ValueError):
        fields = {name: state[name] for name in PackerPosition._fields}
        if isinstance(fields["cursor"], str):  # the first release stored a dict
            fields["cursor"] = json.loads(fields["cursor"])
        text = json.dumps(fields, sort_keys=True)
        if zlib.crc32(text.encode()) == state["checksum"]:
            return PackerPosition(**json.loads(text))
    raise ValueError("the state is damaged: it is not as state_dict() returned it")


def compare(saved: Mapping[str, Any], settings: Mapping[str, Any], encoding: Encoding | None = None) -> None:
    """The `encoding` of the settings also answers to the fingerprint that an earlier release gave it."""
    if encoding is not None and encoding_internals(encoding).has_fingerprint(saved.get("vocabulary")):
        saved = {**saved, "vocabulary": settings["vocabulary"]}
    names = ["source"] if saved.get("source") != settings["source"] else {**settings, **saved}
    differences = [
        f"{name} was {saved.get(name)!r} and is {settings.get(name)!r}"
        for name in names
        if saved.get(name) != settings.get(name)
    ]
    if "vocabulary" in names and saved.get("vocabulary") != settings.get("vocabulary"):
        differences.append(SAME_SOURCE)
    if any(name in names and saved.get(name) != settings.get(name) for name in _SHAPE):
        differences.append('only a run that began with order="global" resumes on another shape')
    if differences:
        raise ValueError(f"the state belongs to another run: {'; '.join(differences)}")
