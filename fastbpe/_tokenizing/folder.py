"""The output folder, and the checkpoints that it holds until the manifest is written.

    DIR/.fastbpe/job.json       the vocabulary, settings and inputs; a run with different ones is refused
                 lock           exclusive while shards are written, shared while ranks write parts
                 progress.json  the checkpoint of a single-process job
                 shards/        shards being written, and NAME.json for each complete one
                 parts/         the same for the parts of a distributed job

Data reaches the disk before the JSON file that describes it, and that file is written atomically. A complete
shard moves into DIR without overwriting anything. So a run can be killed between any two steps.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from fastbpe._shards import manifest
from fastbpe._shards.manifest import Manifest, Record
from fastbpe._tokenizing.job import Job
from fastbpe._util.atomic import move_if_absent, sync, write_atomically
from fastbpe._util.errors import SAME_SOURCE

VERSION = 1  # of everything under .fastbpe
_TRASH = f"{manifest.WORK}-done"


def temporary(path: str) -> str:
    return f"{path}.{os.urandom(8).hex()}.tmp"


def load(path: str) -> Any:
    """None if there is no such file."""
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}): use an empty folder") from None


def store(path: str, value: Any, *, overwrite: bool = True, drafts: str | None = None) -> bool:
    data = json.dumps(value, indent=1).encode() + b"\n"
    return write_atomically(path, data, overwrite=overwrite, drafts=drafts)


class Folder:
    def __init__(self, path: str, job: Job) -> None:
        self.path, self._job = path, job
        self.work = os.path.join(path, manifest.WORK)
        self.shards, self.parts = os.path.join(self.work, "shards"), os.path.join(self.work, "parts")
        self.progress = os.path.join(self.work, "progress.json")
        self._head, self._times = job.head(), job.times()
        self._expected: dict[str, Record] | None = None  # the shards of a job that is being done again
        self._ours = False  # whether the job on record is this one

    @property
    def vocabulary(self) -> str:
        return str(self._head["vocabulary"]["name"])

    def finished(self) -> Manifest | None:
        """The manifest, if nothing is left to do.

        If shards have gone, or inputs have been touched, the job is done again and must come out the same.
        """
        found = manifest.read_in(self.path)
        if found is None:
            return None
        self._refuse_another(found)
        self._expected = {shard["name"]: shard for shard in found["shards"]}
        faults = dict(manifest.faults(self.path, found, checksums=False))
        for name, fault in faults.items():
            if fault.startswith("damaged"):
                raise ValueError(f"{os.path.join(self.path, name)} is {fault}; delete it and run again")
        written = os.stat(os.path.join(self.path, manifest.NAME)).st_mtime_ns
        return None if "missing" in faults.values() or self._job.touched_after(written) else found

    @contextmanager
    def locked(self, exclusive: bool) -> Iterator[bool]:
        """Yields whether the lock was acquired. A shared lock blocks. The OS releases a dead process's."""
        if not os.path.exists(self.work) and self._expected is None:
            self._refuse_foreign_files()
        with self._lock_file() as file:
            acquired = True
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
            except BlockingIOError:
                acquired = False
            except OSError as error:  # some cluster file systems are mounted without locks
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
                    raise
            yield acquired

    def _lock_file(self) -> IO[bytes]:
        os.makedirs(self.path, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                os.mkdir(self.work)
            try:
                return open(os.path.join(self.work, "lock"), "a+b")
            except FileNotFoundError:  # another rank has just cleared it away
                if os.path.islink(self.work):
                    raise

    def begin(self) -> None:
        """Records the job, or checks that the one on record is the same."""
        path = os.path.join(self.work, "job.json")
        os.makedirs(self.shards, exist_ok=True)
        if not os.path.exists(path):
            store(path, {"version": VERSION, **self._head, "times": self._times}, overwrite=False)
        saved = load(path)
        if saved.get("version") != VERSION:
            raise ValueError(f"another version of fastbpe began the job in {self.path}: finish it with that")
        self._refuse_another(saved)
        if self._expected is not None and saved["times"] != self._times:
            self._start_over()
            store(path, {**saved, "times": self._times})
        else:
            self._refuse_changes(saved["times"])
        self._ours = True

    def _start_over(self) -> None:
        """Forgets the progress. The shards in the folder will be compared with the new ones, and kept."""
        with suppress(FileNotFoundError):
            os.unlink(self.progress)
        for folder in filter(os.path.isdir, (self.parts, self.shards)):
            os.rename(folder, aside := temporary(folder))
            shutil.rmtree(aside, ignore_errors=True)
        os.mkdir(self.shards)

    def _refuse_foreign_files(self) -> None:
        names = sorted(os.listdir(self.path)) if os.path.exists(self.path) else []
        if manifest.WORK in names or manifest.read_in(self.path):  # another rank has just begun the job
            return
        for name in names:
            if name == manifest.NAME or manifest.SHARD_NAME.fullmatch(name):
                raise self._in_the_way(name)

    def _in_the_way(self, name: str) -> FileExistsError:
        problem = "not as this job would write it, and never overwritten: move it, or use another folder"
        return FileExistsError(errno.EEXIST, problem, os.path.join(self.path, name))

    def _refusal(self, difference: str) -> ValueError:
        return ValueError(f"{self.path} holds a job with {difference}: use another folder, or empty this one")

    def _refuse_another(self, saved: dict[str, Any]) -> None:
        ours = self._head
        if saved["vocabulary"]["fingerprint"] != ours["vocabulary"]["fingerprint"]:
            refusal = self._refusal(f"another vocabulary ({saved['vocabulary']['name']!r})")
            raise ValueError(f"{refusal}; or to carry on, {SAME_SOURCE}")
        ours["vocabulary"] = saved["vocabulary"]  # it may have been loaded under another name
        for key, value in ours["settings"].items():
            if saved["settings"].get(key) != value:
                was, now = (repr(setting)[:80] for setting in (saved["settings"].get(key), value))
                raise self._refusal(f"other settings ({key} was {was}, and is now {now})")
        before, files = saved["inputs"]["files"], ours["inputs"]["files"]
        if len(before) != len(files):
            raise self._refusal(f"other inputs ({len(before)} files, and now {len(files)})")
        for old, new in zip(before, files, strict=True):
            if old != new:
                was, now = (f"{file['name']!r} of {file['bytes']:,} bytes" for file in (old, new))
                raise self._refusal(f"other inputs ({was} is now {now})")
        if saved["inputs"]["sample"] != ours["inputs"]["sample"]:
            raise self._refusal("other inputs (their content has changed)")

    def _refuse_changes(self, times: list[int]) -> None:
        for file, was, now in zip(self._head["inputs"]["files"], times, self._job.times(), strict=True):
            if was != now:
                raise self._refusal(f"other inputs ({file['name']!r} has changed since it began)")

    def records(self) -> dict[str, Record]:
        """The whole shards by name, in order."""
        names = sorted((name for name in os.listdir(self.shards) if name.endswith(".json")), key=_natural)
        return {name.removesuffix(".json"): load(os.path.join(self.shards, name)) for name in names}

    def publish(self, record: Record) -> None:
        """Moves a whole shard's files into the folder, if they are not there yet. The ids come last."""
        if self._expected is not None and self._expected.get(record["name"]) != _listed(record):
            raise self._refusal(f"other inputs (they give another {record['name']})")
        for file in reversed(record["files"]):
            source, target = os.path.join(self.shards, file["name"]), os.path.join(self.path, file["name"])
            if os.path.exists(source) and not move_if_absent(source, target):
                if not os.path.isfile(target) or manifest.describe_file(target) != file:
                    raise self._in_the_way(file["name"])
                os.unlink(source)
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.shards, f"{record['name']}.ends"))

    def finish(self, skipped: int) -> Manifest:
        """Writes the manifest, and clears the work away."""
        self._refuse_changes(self._times)
        shards = [_listed(record) for record in self.records().values()]
        result, path = manifest.assemble(self._head, shards, skipped), os.path.join(self.path, manifest.NAME)
        for name, fault in manifest.faults(self.path, result, checksums=False):
            if fault != "not in the manifest":
                self._start_over()
                raise ValueError(f"{os.path.join(self.path, name)} is {fault}: run again to write it anew")
        sync(self.path)
        if self._expected is not None:
            if manifest.read_in(self.path) != result:
                raise self._refusal("other inputs (they give other shards)")
            os.utime(path)
        elif not store(path, result, overwrite=False, drafts=self.work):
            raise self._in_the_way(manifest.NAME)
        self.clear()
        return result

    def clear(self) -> None:
        """Removes the checkpoints. They are renamed first, so that a kill cannot leave half of them."""
        trash = os.path.join(self.path, _TRASH)
        shutil.rmtree(trash, ignore_errors=True)
        try:
            os.rename(self.work, trash)
        except FileNotFoundError:
            return
        except OSError:  # another rank is clearing too
            trash = self.work
        shutil.rmtree(trash, ignore_errors=True)

    def discard_if_empty(self) -> None:
        """After an error, forgets a job that saved no progress, so that a corrected one is not refused."""
        parts = os.listdir(self.parts) if os.path.isdir(self.parts) else []
        begun = os.path.exists(self.progress) or any(name.endswith(".json") for name in parts)
        begun = begun or any(map(manifest.SHARD_NAME.fullmatch, os.listdir(self.path)))
        if self._ours and (self._expected is not None or not begun):
            self.clear()


def _natural(name: str) -> tuple[str, int, str]:
    return name[0], len(name), name


def _listed(record: Record) -> Record:
    return {"name": record["name"], "split": record["name"].partition("_")[0], **record}
