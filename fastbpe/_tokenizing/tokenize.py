"""The tokenize function."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from fastbpe._corpus.corpus import Corpus, Path, corpus_internals, listed_paths
from fastbpe._corpus.listing import inputs_apart
from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._encoding.internals import Specials
from fastbpe._shards.manifest import Manifest
from fastbpe._shards.shard_formats import SHARD_FORMATS
from fastbpe._tokenizing import single_process
from fastbpe._tokenizing.distributed import DistributedRun
from fastbpe._tokenizing.folder import Folder
from fastbpe._tokenizing.job import Job, Settings
from fastbpe._tokenizing.ray_tasks import connected
from fastbpe._util.checks import check_choice, check_integer, check_ranks
from fastbpe._util.errors import SAME_SOURCE
from fastbpe._util.progress import byte_bar
from fastbpe._util.threads import default_threads


def tokenize(
    enc: Encoding,
    paths: Path | Iterable[Path] | Corpus,
    output: Path,
    *,
    format: Literal["megatron", "llmc", "nanogpt", "datatrove"] = "megatron",
    shard_size: int | None = None,
    validation: float = 0.0,
    bos: int | str | None = None,
    eos: int | str | None = None,
    allowed_special: Specials = (),
    add_special_tokens: bool = False,
    field: str = "text",
    input_format: str | None = None,
    separator: str | int | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    num_threads: int | None = None,
    ray: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    progress: bool = False,
) -> dict[str, Any] | None:
    """Encodes a corpus into shards in the folder `output`, or carries on with the same job there.

    Returns the manifest; or None to a rank that leaves the end of the job to another.

    Args:
        enc: The vocabulary to encode with.
        paths: What Corpus takes, with `field`, `input_format`, `separator` and `on_error`; or a Corpus.
        output: The folder for the shards and their manifest.
        format: Which trainer's files to write.
        shard_size: The most ids in a shard. The default is the format's.
        validation: The fraction of the documents that goes to validation shards.
        bos: An id or a special token to put before each document.
        eos: The delimiter, by default the vocabulary's own.
        allowed_special, add_special_tokens: As for `Encoding.encode_flat`.
        num_threads: By default, one for each core. On a Ray cluster it is for each task, and 1 by default.
        ray: The address of a Ray cluster to run on, or "local" to start one.
        rank, world_size: For processes that share the job. The last to finish writes the shards.
        progress: Show a bar on standard error.

    Example:
        enc = fastbpe.load("gpt2")
        manifest = fastbpe.tokenize(enc, "data/*.jsonl.zst", "shards", validation=0.001)
        print(manifest["documents"], manifest["tokens"])
    """
    check_encoding(enc, "enc")
    check_choice("format", format, tuple(SHARD_FORMATS))
    shard_format, ranks = SHARD_FORMATS[format], check_ranks(rank, world_size)
    if ray is not None and not (isinstance(ray, str) and ray):
        raise ValueError(f'ray must be the address of a cluster, or "local", not {ray!r}')
    if ray and ranks:
        raise ValueError("Ray shares out the work itself: give either ray, or rank and world_size")
    if shard_size is not None:
        shard_size = check_integer("shard_size", shard_size, 1, shard_format.largest_size)
    if not (isinstance(validation, numbers.Real) and 0 <= float(validation) < 1):
        raise ValueError(f"validation must be a fraction from 0 up to 1, not {validation!r}")
    if eos is None and (eos := enc.eos_id) is None:
        raise ValueError(
            f"the vocabulary {enc.name!r} does not say which token ends a document: give it as eos (--eos)"
        )
    threads = default_threads() if num_threads is None else check_integer("num_threads", num_threads, 1, 1024)
    if "://" in (output := os.fsdecode(output)) or not output:
        raise ValueError(f"the output must be a folder on a mounted file system, not {output!r}")
    output = os.path.abspath(os.path.expanduser(output))

    corpus = _corpus(enc, paths, output, field, input_format, separator, on_error)
    options = corpus_internals(corpus).options
    settings = Settings(
        format=format,
        dtype=shard_format.dtype(enc.n_vocab),
        shard_size=shard_size or shard_format.default_size,
        validation=float(validation),
        bos=None if bos is None else encoding_internals(enc).token_id(bos, "bos"),
        eos=encoding_internals(enc).token_id(eos, "eos"),
        allowed_special=_allowed(enc, allowed_special),
        add_special_tokens=bool(add_special_tokens),
        field=options.field,
        input_format=corpus_internals(corpus).format,
        separator=options.delimiter if options.separator is None else options.separator,
    )
    job = Job(enc, corpus, settings, threads)
    folder, bar = Folder(output, job), partial(byte_bar, bool(progress))
    if (done := folder.finished()) and not os.path.exists(folder.work):
        folder.clear()  # a run may have died while it did so
        return done
    if ranks and ranks[1] > 1:
        return _run_as_rank(job, folder, bar, *ranks)
    return _run_whole_job(job, folder, bar, ray, 1 if ray == "local" or num_threads is None else threads)


def _corpus(
    enc: Encoding, paths: Any, output: str, field: str, format: str | None, separator: Any, on_error: Any
) -> Corpus:
    if not isinstance(paths, Corpus):
        inputs = inputs_apart([os.fsdecode(path) for path in listed_paths(paths)], format, output)
        paths = Corpus(inputs, field=field, format=format, separator=separator, on_error=on_error)
    elif corpus_internals(paths).shuffle or corpus_internals(paths).weights or corpus_internals(paths).ranks:
        raise ValueError("shards keep the files' order: give shuffle, weights and rank when you read them")
    elif (field, format, separator, on_error) != ("text", None, None, "raise"):
        raise ValueError("a Corpus has its own field, format, separator and on_error: give them to it")
    for reader in corpus_internals(paths).readers:
        if reader.vocabulary not in (None, encoding_internals(enc).fingerprint):
            raise ValueError(
                f"{reader.file} holds the ids of another vocabulary than {enc.name}: {SAME_SOURCE}"
            )
    return paths  # type: ignore[no-any-return]


def _allowed(enc: Encoding, allowed: Specials) -> list[str]:
    encoding_internals(enc).select(allowed)  # checks the argument
    return sorted(enc.special_tokens_set if allowed == "all" else enc.special_tokens_set & set(allowed or ()))


def _run_whole_job(
    job: Job, folder: Folder, bar: Callable[..., Any], ray: str | None, task_cpus: int
) -> Manifest:
    with folder.locked(exclusive=True) as acquired, ExitStack() as stack:
        if not acquired:
            raise BlockingIOError(f"another process is writing to {folder.path}")
        if done := folder.finished():
            folder.clear()
            return done
        folder.begin()
        try:
            if ray is None and not os.path.isdir(folder.parts):
                return folder.finish(single_process.run(job, folder, bar))
            cluster = stack.enter_context(connected(ray, job.threads)) if ray else None
            run = DistributedRun(job, folder, bar, cluster, task_cpus)
            run.encode()
            return folder.finish(run.assemble())
        except (ValueError, ImportError, ConnectionError):
            folder.discard_if_empty()
            raise


def _run_as_rank(job: Job, folder: Folder, bar: Callable[..., Any], rank: int, size: int) -> Manifest | None:
    """Encodes this rank's parts, and writes the shards if no other part is missing.

    Ranks need not run at the same time, so none waits for another. Each checks for missing parts only after
    releasing its shared lock. If a rank finds none missing but cannot get the exclusive lock, then the holder
    has yet to check, and will finish the job itself.
    """
    run = DistributedRun(job, folder, bar)
    try:
        with folder.locked(exclusive=False):
            if done := folder.finished():
                folder.clear()
                return done
            folder.begin()
            run.encode(rank, size)
        if run.missing():
            return folder.finished()
        with folder.locked(exclusive=True) as acquired:
            if done := folder.finished():
                folder.clear()
                return done
            return folder.finish(run.assemble()) if acquired else None
    except ValueError:
        with folder.locked(exclusive=True) as acquired:
            if acquired:
                folder.discard_if_empty()
        raise
