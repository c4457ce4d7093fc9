"""A position in the global order, and the checkpoint that stores it.

A checkpoint always has the same few keys, with an int or a str under each, because
torch.distributed.checkpoint loads only the keys that a fresh state has. The rest is compressed JSON.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fastbpe._corpus.ordering import Cursor
from fastbpe._packing import checkpoint
from fastbpe._packing.window import Mark, Plan, SourceStats, Window

# The version also covers all that decides the order: the shuffle, the blend, and where windows end.
VERSION = 1


@dataclass(frozen=True)
class GlobalPosition:
    """The place after a whole step: a mark in a window, or the start of the epoch if there is none."""

    epoch: int
    stats: dict[str, int] = field(default_factory=lambda: dict.fromkeys(checkpoint.STATS, 0))
    window: Window | SavedWindow | None = None
    mark: Mark = (0, 0)
    finished: bool = False

    def saved_window(self) -> SavedWindow | None:
        if not isinstance(window := self.window, Window):
            return window
        return SavedWindow(
            window.pieces.cursor, window.plan, window.pieces.checksum, window.source_stats(self.mark)
        )


@dataclass(frozen=True)
class SavedWindow:
    cursor: Cursor
    plan: Plan
    content: int  # the checksum of its pieces
    source_stats: SourceStats  # at the mark


def save(position: GlobalPosition, settings: dict[str, Any]) -> dict[str, Any]:
    window = position.saved_window()
    content = {**vars(position), "window": window and vars(window), "settings": settings}
    packed = zlib.compress(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
    return {**_header(position), "position": base64.b64encode(packed).decode()}


def load(state: Mapping[str, Any]) -> tuple[GlobalPosition, dict[str, Any]]:
    """The position, and the settings of the run that saved it."""
    if not isinstance(state, Mapping):
        raise TypeError(f"expected what state_dict() returns, not {type(state).__name__}")
    if state.get("order") != "global":
        if "version" in state and "settings" in state:
            raise ValueError(
                'the state was saved without order="global", so it cannot go on in that order without '
                "repeats: finish that run in its own order"
            )
        raise ValueError("this is not the state of a Packer")
    if state.get("version") != VERSION:
        raise ValueError(
            f"the state has version {state.get('version')!r}; this fastbpe reads version {VERSION}"
        )
    try:
        content = json.loads(zlib.decompress(base64.b64decode(state["position"], validate=True)))
        settings, window = content.pop("settings"), content["window"]
        window = window and SavedWindow(**window | {"plan": Plan(*window["plan"])})
        position = GlobalPosition(**content | {"window": window, "mark": tuple(content["mark"])})
        if all(state[key] == value for key, value in _header(position).items()):
            return position, settings
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error):
        pass
    raise ValueError("the state is damaged: it is not as state_dict() returned it")


def compare(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    """Refuses a state whose documents, or whose ids for them, are not those of this run."""
    checkpoint.compare({**saved, "sources": None}, {**settings, "sources": None})
    for name, identity in saved["sources"].items():
        if name not in settings["sources"]:
            raise ValueError(
                f"the state has a source {name!r}, which the Mix lacks: to stop reading it, "
                "keep it with a weight of 0"
            )
        try:
            checkpoint.compare(identity, settings["sources"][name])
        except ValueError as error:
            which = f"source {name!r}" if settings["source"] == "Mix" else "the source"
            raise ValueError(f"{error}. So {which} cannot go on without repeats or gaps") from None


def _header(position: GlobalPosition) -> dict[str, Any]:
    return {"order": "global", "version": VERSION, "epoch": position.epoch, "step": position.stats["batches"]}
