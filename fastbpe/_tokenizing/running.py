"""Chooses how a job runs, and holds the folder's lock meanwhile."""

from __future__ import annotations

from contextlib import ExitStack

from fastbpe._shards.manifest import Manifest
from fastbpe._tokenizing import single_process
from fastbpe._tokenizing.distributed import DistributedRun
from fastbpe._tokenizing.folder import Folder
from fastbpe._tokenizing.job import Job
from fastbpe._tokenizing.ray_tasks import connected


def run_whole_job(job: Job, folder: Folder, shown: bool, ray: str | None, task_cpus: int) -> Manifest:
    with folder.locked(exclusive=True) as acquired, ExitStack() as stack:
        if not acquired:
            raise BlockingIOError(f"another process is writing to {folder.store}")
        if done := folder.finished():
            return folder.tidy(done)
        folder.begin()
        try:
            # An object cannot be appended to, and a shuffle needs every document before the first shard.
            direct = ray is None and not folder.store.remote and job.settings.shuffle_seed is None
            if direct and not folder.parts.names():
                return folder.finish(*single_process.run(job, folder, shown))
            cluster = stack.enter_context(connected(ray, job.threads)) if ray else None
            run = DistributedRun(job, folder, shown, cluster, task_cpus)
            run.encode()
            return _assemble(run, folder)
        except (ValueError, TypeError, ImportError, ConnectionError):
            folder.discard_if_empty()
            raise


def run_as_rank(job: Job, folder: Folder, shown: bool, rank: int, size: int) -> Manifest | None:
    """Encodes this rank's parts, and writes the shards if no other part is missing.

    Ranks need not run at the same time, so none waits for another. Each checks for missing parts only after
    releasing its shared lock. If a rank finds none missing but cannot get the exclusive lock, then the holder
    has yet to check, and will finish the job itself.
    """
    run = DistributedRun(job, folder, shown)
    try:
        with folder.locked(exclusive=False):
            if done := folder.finished():
                return folder.tidy(done)
            folder.begin()
            run.encode(rank, size)
        if run.missing():
            return (done := folder.finished()) and folder.tidy(done)
        with folder.locked(exclusive=True) as acquired:
            if done := folder.finished():
                return folder.tidy(done)
            return _assemble(run, folder) if acquired else None
    except ValueError:
        with folder.locked(exclusive=True) as acquired:
            if acquired and not folder.store.remote:  # with no lock, other ranks may be at work
                folder.discard_if_empty()
        raise


def _assemble(run: DistributedRun, folder: Folder) -> Manifest:
    try:
        return folder.finish(*run.assemble())
    except FileNotFoundError:
        # With no lock, another process may have finished first and removed the parts.
        if done := folder.finished():
            return folder.tidy(done)
        raise
