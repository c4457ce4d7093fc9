"""Adds files to a finished folder. Its shards stay as they are, and the new ones follow them.

The manifest's `inputs.files` lists the files of all runs in order, and `inputs.sample` is that of the first
run. `inputs.appended` has a `version`, and the later `runs`, each with its number of `files` and `sample`.
"""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from fastbpe._documents.reader import Reader
from fastbpe._shards import manifest
from fastbpe._shards.manifest import Manifest
from fastbpe._shards.store import Store
from fastbpe._tokenizing.differences import refuse_other_settings
from fastbpe._tokenizing.inputs import Inputs, sample_of
from fastbpe._tokenizing.job import Job

VERSION = 1
_SHAPE = {"version": int, "runs": [{"files": int, "sample": int}]}

_Key = tuple[str, int]  # a file's name and size: the manifest holds no paths


def appended(store: Store, base: Manifest, job: Job) -> Job | None:
    """The job that adds those of the files which the folder lacks; None if there are none."""
    refuse_other_settings(store, base, job.head(), job.encoding)
    for name, fault in manifest.faults(store, base, checksums=False):
        if fault != manifest.STRAY:
            raise ValueError(f"{store / name} is {fault}: restore it before you append")
    before = base["inputs"]
    later = before.get("appended", {"version": VERSION, "runs": []})
    if manifest.misshapen(later, _SHAPE) or later["version"] != VERSION:
        raise ValueError(f"{store / manifest.NAME} lists appended files in a version that this fastbpe lacks")
    readers = _new(store, job.inputs.readers, list(_runs(before, later["runs"])))
    if not readers:
        return None
    if job.settings.shard_size is None:
        raise ValueError(
            f"{store} has one file for each split, and appending never rewrites a shard: "
            "append to a folder with a shard size, and convert that to nanogpt"
        )
    inputs = Inputs(readers, job.inputs.options)
    new = inputs.listed()
    runs = [*later["runs"], {"files": len(readers), "sample": new["sample"]}]
    listed = {**before, "files": before["files"] + new["files"], "appended": {**later, "runs": runs}}
    return replace(job, inputs=inputs, listed_inputs=listed, base=base)


def _runs(inputs: dict[str, Any], later: list[dict[str, int]]) -> Iterator[tuple[list[_Key], int]]:
    """The files and the sample of each run so far."""
    keys, start = [(file["name"], file["bytes"]) for file in inputs["files"]], 0
    first = {"files": len(keys) - sum(run["files"] for run in later), "sample": inputs["sample"]}
    for run in first, *later:
        yield keys[start : start + run["files"]], run["sample"]
        start += run["files"]


def _new(store: Store, readers: Sequence[Reader], runs: list[tuple[list[_Key], int]]) -> list[Reader]:
    """A file is new if no run had its name, or if all the earlier files of that name are given too."""
    left = {reader.number: reader for reader in readers}
    absent: set[str] = set()
    for keys, sample in runs:
        found = _matches(list(left.values()), keys)
        if len(found) == len(keys) and sample_of(found) != sample:
            # Where names and sizes repeat, the new files may come before the old ones.
            found = _matches(list(left.values())[::-1], keys[::-1])[::-1]
            if sample_of(found) != sample:
                raise _changed(store, found[0] if len(found) == 1 else None)
        elif 0 < len(found) < len(keys):
            warnings.warn(
                f"{len(found)} files, such as {found[0].file}, are taken to be in {store} already by name "
                "and size alone: their content is checked only if all the files of their run are given",
                stacklevel=4,
            )
        absent |= {name for name, _ in Counter(keys) - Counter(map(_key, found))}
        for reader in found:
            del left[reader.number]
    for reader in left.values():
        if reader.file.name in absent:
            raise _changed(store, reader)
    return list(left.values())


def _key(reader: Reader) -> _Key:
    return reader.file.name, reader.file.size


def _matches(readers: list[Reader], keys: list[_Key]) -> list[Reader]:
    """For each key, the first reader that has it and is not taken yet, if there is one."""
    candidates = defaultdict(list)
    for reader in reversed(readers):
        candidates[_key(reader)].append(reader)
    return [candidates[key].pop() for key in keys if candidates[key]]


def _changed(store: Store, reader: Reader | None) -> ValueError:
    return ValueError(
        f"{reader.file if reader else 'an input'} differs from the file of that name in {store}, and "
        "appending it could repeat documents: if it is another file, rename it or give the earlier one too"
    )
