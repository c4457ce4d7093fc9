"""The folders of the `datasets` library, which keeps the results of `.map()` beside the data."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from fastbpe._documents.files import File, stat
from fastbpe._documents.storage import Storage
from fastbpe._documents.urls import folder_of, join, name_of, shown

_CACHED = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


def superseded(paths: Sequence[str], whole: Collection[str], storage: Storage) -> set[str]:
    """The Arrow files among these that `load_from_disk` would not read.

    Args:
        whole: The folders of which every file is among the paths. They must be complete, and hold one split.
    """
    names = defaultdict(set)
    for path in paths:
        if (name := name_of(path)).endswith(".arrow") or name in ("dataset_dict.json", "state.json"):
            names[folder_of(path)].add(name)
    unread = set()
    for folder, present in names.items():
        if "dataset_dict.json" in present:
            _refuse_several_splits(folder, storage)
        arrows = {name for name in present if name.endswith(".arrow")}
        if (listed := _data_files(folder, storage)) is None:
            listed = {name for name in arrows if not _CACHED.fullmatch(name)} or arrows
        elif folder in whole and (missing := listed - arrows):
            raise FileNotFoundError(f"{min(missing)} is in the state.json of {shown(folder)}, but is missing")
        unread |= {join(folder, name) for name in arrows - listed}
    return unread


def _refuse_several_splits(folder: str, storage: Storage) -> None:
    file = stat(join(folder, "dataset_dict.json"), storage)
    splits = _value(file, "splits") or []
    if len(splits) > 1:
        example = shown(join(folder, "train" if "train" in splits else str(splits[0])))
        raise ValueError(
            f"{shown(folder)} holds the splits {splits}: name the one to read, as in {example!r}"
        )


def _data_files(folder: str, storage: Storage) -> set[str] | None:
    file = stat(join(folder, "state.json"), storage)
    if (entries := _value(file, "_data_files")) is None:
        return None
    if not all(isinstance(entry, dict) and isinstance(entry.get("filename"), str) for entry in entries):
        raise ValueError(f"{file} is damaged: an entry of _data_files has no filename")
    return {entry["filename"] for entry in entries}


def _value(file: File | None, key: str) -> list[Any] | None:
    """A list in a JSON file. None if there is no such file, or if it is another program's."""
    content = file.read(0, 1 << 26) if file else b""
    if f'"{key}"'.encode() not in content:
        return None
    try:
        return list(json.loads(content)[key])
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{file} is damaged: {error}") from None
