"""Tells how a job differs from the one that a folder holds."""

from __future__ import annotations

from typing import Any

from fastbpe._encoding import Encoding, encoding_internals
from fastbpe._shards.store import Store
from fastbpe._util.errors import SAME_SOURCE

Head = dict[str, Any]  # see Job.head


def refusal(store: Store, difference: str) -> ValueError:
    return ValueError(f"{store} holds a job with {difference}: use another folder, or empty this one")


def refuse_other_settings(store: Store, saved: Head, ours: Head, encoding: Encoding) -> None:
    if not encoding_internals(encoding).has_fingerprint(saved["vocabulary"]["fingerprint"]):
        problem = refusal(store, f"another vocabulary ({saved['vocabulary']['name']!r})")
        raise ValueError(f"{problem}; or to carry on, {SAME_SOURCE}")
    was, now = saved["settings"], ours["settings"]
    differences = [
        f"{key} was {was.get(key)!r:.80}, and is now {now.get(key)!r:.80}"
        for key in {**now, **was}
        if was.get(key) != now.get(key)
    ]
    if differences:
        raise ValueError(
            f"{store} holds a job with other settings ({'; '.join(differences)}): "
            "give the same ones to carry on or append, or else use another folder"
        )


def other_inputs(saved: dict[str, Any], ours: dict[str, Any]) -> str | None:
    """The first difference between two manifests' "inputs"."""
    before, files = saved["files"], ours["files"]
    if len(before) != len(files):
        return f"{len(before)} files, and now {len(files)}"
    for old, new in zip(before, files, strict=True):
        if old != new:
            was, now = (f"{file['name']!r} of {file['bytes']:,} bytes" for file in (old, new))
            return f"{was} is now {now}"
    if ("appended" in saved) != ("appended" in ours):
        return "some were appended later"
    return None if saved == ours else "their content has changed"
