"""The output folder, and the checkpoints that it holds until the manifest is written.

    DIR/.fastbpe/job.json       the vocabulary, settings and inputs; a run with different ones is refused
                 lock           exclusive while shards are written, shared while ranks write parts
                 progress.json  the checkpoint of a job that writes its shards straight away
                 shards/        shards being written, and NAME.json for each complete one
                 parts/         the intermediate files of any other job

Data is stored before the JSON file that describes it, and that file is written atomically. A complete shard
moves into DIR without overwriting anything. So a run can be killed between any two steps.
"""

from __future__ import annotations

import errno
import json
from collections import Counter
from contextlib import AbstractContextManager, suppress
from typing import Any

from fastbpe._shards import manifest
from fastbpe._shards.checksums import describe_file
from fastbpe._shards.manifest import Manifest, Record
from fastbpe._shards.store import Store
from fastbpe._tokenizing.differences import Head, other_inputs, refusal, refuse_other_settings
from fastbpe._tokenizing.job import Job
from fastbpe._tokenizing.locks import lock

VERSION = 2  # of everything under .fastbpe. Version 1 is the same, with one segment in each part.
PROGRESS = "progress.json"
_JOB = "job.json"


class Folder:
    def __init__(self, store: Store, job: Job) -> None:
        self.store, self._job = store, job
        self.work = store / manifest.WORK
        self.shards, self.parts = self.work / "shards", self.work / "parts"
        self._head, self._versions = job.head(), job.inputs.versions()
        self._expected: dict[str, Record] | None = None  # the shards of a job that is being done again
        self._ours = False  # whether the job on record is this one
        self.work.refuse_links()

    @property
    def vocabulary(self) -> str:
        return str(self._head["vocabulary"]["name"])

    def _manifest(self) -> Manifest | None:
        return manifest.read_in(self.store.root, self.store.storage)

    def finished(self) -> Manifest | None:
        """The manifest, if nothing is left to do.

        If shards have gone, or inputs have been touched, the job is done again and must come out the same.
        """
        found = self._manifest()
        if found is None:
            return None
        if found == self._job.base:
            self._head["vocabulary"] = found["vocabulary"]
            return None
        self._refuse_another(found, "; to add files, give append=True (--append)")
        if self._job.base:
            return found
        self._expected = {shard["name"]: shard for shard in found["shards"]}
        faults = dict(manifest.faults(self.store, found, checksums=False))
        for name, fault in faults.items():
            if fault.startswith("damaged"):
                raise ValueError(f"{self.store / name} is {fault}; delete it and run again")
        touched = self._job.inputs.touched_after(self.store.modified(manifest.NAME))
        return None if touched or "missing" in faults.values() else found

    def locked(self, exclusive: bool) -> AbstractContextManager[bool]:
        if self._expected is None and not self.work.names():
            self._refuse_foreign_files()
        return lock(self.work, exclusive)

    def _saved(self) -> Head | None:
        """The job on record."""
        try:
            saved: Head = self.work.load(_JOB, _job_fault)
        except FileNotFoundError:
            return None
        if saved["version"] not in (1, VERSION):
            raise ValueError(f"another version of fastbpe began the job in {self.store}: finish it with that")
        return saved

    def begin(self) -> None:
        """Records the job, or checks that the one on record is the same."""
        ours = {"version": VERSION, **self._head, "times": self._versions, "remote": self.store.remote}
        self.shards.create()
        saved = self._saved()
        if saved and self._job.base and saved["inputs"] == self._job.base["inputs"]:
            self._start_over()  # the run before this one died between its manifest and clearing up
            self.work.save(_JOB, saved := ours)
        if saved is None:
            saved = ours if self.work.save(_JOB, ours, overwrite=False) else self._saved() or ours
        self._refuse_another(saved)
        if saved.get("remote", False) != self.store.remote:  # its parts are cut otherwise
            raise ValueError(f"the job in {self.store} was begun on another kind of storage: finish it there")
        changed = self._changed(saved["times"], self._versions)
        if changed and self._expected is None:
            raise changed
        if changed or not self._job.inputs.repeatable:
            self._start_over()
        if changed or saved["version"] != VERSION:
            self.work.save(_JOB, {**ours, **self._head})
        self._ours = True

    def _start_over(self) -> None:
        """Forgets the progress. The shards in the folder will be compared with the new ones, and kept."""
        self.work.remove(PROGRESS)
        self.parts.clear()
        self.shards.clear()
        self.shards.create()

    def _refuse_foreign_files(self) -> None:
        names, base = self.store.names(), self._job.base
        if manifest.WORK in names or self._manifest() != base:
            return  # another rank has just begun the job, or ended it
        listed = {manifest.NAME, *manifest.files_of(base)} if base else set()
        for name in names:
            if name not in listed and (name == manifest.NAME or manifest.SHARD_NAME.fullmatch(name)):
                raise self._in_the_way(name)

    def _in_the_way(self, name: str) -> FileExistsError:
        problem = "not as this job would write it, and never overwritten: move it, or use another folder"
        return FileExistsError(errno.EEXIST, problem, str(self.store / name))

    def _refuse_another(self, saved: Head, advice: str = "") -> None:
        refuse_other_settings(self.store, saved, self._head, self._job.encoding)
        self._head["vocabulary"] = saved["vocabulary"]  # it may have been loaded under another name
        if difference := other_inputs(saved["inputs"], self._head["inputs"]):
            raise ValueError(f"{refusal(self.store, f'other inputs ({difference})')}{advice}")

    def _changed(self, earlier: list[int | str], later: list[int | str]) -> ValueError | None:
        """The error to raise if the inputs' versions differ. 0 is unknown."""
        for reader, was, now in zip(self._job.inputs.readers, earlier, later, strict=False):
            if was and now and was != now:
                return refusal(self.store, f"other inputs ({reader.file.name!r} has changed since it began)")
        return None

    def records(self) -> dict[str, Record]:
        """The whole shards by name."""

        def load(name: str) -> Record:
            return dict(self.shards.load(f"{name}.json", lambda record: manifest.record_fault(record, name)))

        names = [name.removesuffix(".json") for name in self.shards.names() if name.endswith(".json")]
        return dict(zip(names, self.shards.map(load, names), strict=True))

    def publish(self, record: Record) -> None:
        """Moves a whole shard's files into the folder, if they are not there yet. The ids come last."""
        if self._expected is not None and self._expected.get(record["name"]) != _listed(record):
            raise refusal(self.store, f"other inputs (they give another {record['name']})")
        for entry in reversed(manifest.entries(record)):
            with suppress(FileNotFoundError):  # it has moved already; if it is lost, `finish` will tell
                if not self.shards.move(entry["name"], self.store):
                    there = self.store.file(entry["name"])
                    if there is None or describe_file(there) != entry:
                        raise self._in_the_way(entry["name"])
                    self.shards.remove(entry["name"])

    def finish(self, records: list[Record], left_out: Counter[str]) -> Manifest:
        """Writes the manifest, and clears the work away. `left_out` counts skipped and filtered records."""
        if changed := self._changed(self._versions, self._job.inputs.versions()):
            raise changed
        base = self._job.base or {}
        shards = sorted([*base.get("shards", ()), *map(_listed, records)], key=_natural)
        counts = ("skipped",) if self._job.inputs.options.where is None else ("skipped", "filtered")
        result = manifest.assemble(
            self._head, shards, {key: base.get(key, 0) + left_out[key] for key in counts}
        )
        found = self._manifest()
        if found not in (None, result, base):
            raise refusal(self.store, "other inputs (they give other shards)")
        for name, fault in manifest.faults(self.store, result, checksums=False):
            if fault != manifest.STRAY:
                self._start_over()
                raise ValueError(f"{self.store / name} is {fault}: run again to write it anew")
            if not self._job.inputs.repeatable:  # the iterable was longer in an earlier run
                raise self._in_the_way(name)
        self.store.sync()
        data = json.dumps(result, indent=1).encode() + b"\n"
        written = self.store.put(manifest.NAME, data, overwrite=found is not None, drafts=self.work)
        if not written and self._manifest() != result:
            raise self._in_the_way(manifest.NAME)
        self.work.clear()
        return result

    def tidy(self, done: Manifest) -> Manifest:
        """Clears away what is left of the job that wrote this manifest, and returns the manifest."""
        if (saved := self._saved()) and saved["inputs"] != done["inputs"]:
            raise ValueError(f"appending to {self.store} has not finished: run that command again")
        self.work.clear()
        return done

    def discard_if_empty(self) -> None:
        """After an error, forgets a job that saved no progress, so that a corrected one is not refused."""
        if not self._ours:
            return
        saved = PROGRESS in self.work.names() or any(name.endswith(".json") for name in self.parts.names())
        earlier = manifest.files_of(self._job.base) if self._job.base else {}
        published = any(
            manifest.SHARD_NAME.fullmatch(name) for name in set(self.store.names()) - set(earlier)
        )
        if self._expected is not None or not (published or (saved and self._job.inputs.repeatable)):
            self.work.clear()


def _job_fault(saved: Any) -> str | None:
    if fault := manifest.misshapen(saved, {"version": int}):
        return fault
    return (
        manifest.misshapen(saved, {**manifest.HEAD_SHAPE, "times": list})
        if saved["version"] <= VERSION
        else None
    )


def _natural(record: Record) -> tuple[str, int, str]:
    return record["split"], len(record["name"]), record["name"]


def _listed(record: Record) -> Record:
    return {"name": record["name"], "split": record["name"].partition("_")[0], **record}
