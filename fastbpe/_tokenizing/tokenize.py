"""The tokenize function."""

from __future__ import annotations

import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from fastbpe._corpus.corpus import Corpus, Path
from fastbpe._documents.storage import Storage
from fastbpe._documents.urls import is_web, shown
from fastbpe._encoding import Encoding, check_encoding, encoding_internals
from fastbpe._encoding.internals import Specials
from fastbpe._shards import manifest, origins
from fastbpe._shards.manifest import Manifest
from fastbpe._shards.shard_formats import SHARD_FORMATS
from fastbpe._shards.store import Store, open_store
from fastbpe._tokenizing.appending import appended
from fastbpe._tokenizing.folder import Folder
from fastbpe._tokenizing.job import Job, Settings
from fastbpe._tokenizing.running import run_as_rank, run_whole_job
from fastbpe._tokenizing.sources import Reading, inputs_of
from fastbpe._util.checks import check_choice, check_integer, check_ranks
from fastbpe._util.threads import default_threads


def tokenize(
    enc: Encoding,
    paths: Path | Corpus | Iterable[Any],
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
    dialect: Literal["excel", "backslash", "unquoted"] | None = None,
    where: Any = None,
    transform: Callable[[Any, Any], Any] | None = None,
    id_field: str | None = None,
    provenance: bool = False,
    validation_by: Literal["position", "id", "content"] = "position",
    shuffle: bool = False,
    seed: int = 0,
    append: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: Path | None = None,
) -> dict[str, Any] | None:
    """Encodes a corpus into shards in the folder `output`, or carries on with the same job there.

    Returns the manifest; or None to a rank that leaves the end of the job to another.

    Args:
        enc: The vocabulary to encode with.
        paths: What Corpus takes; a Corpus; or any iterable of texts, records or lists of ids.
        output: The folder for the shards and their manifest, as a path or an fsspec URL.
        format: Which trainer's files to write.
        shard_size: The most ids in a shard. The default is the format's.
        validation: The fraction of the documents that goes to validation shards.
        bos: An id or a special token to put before each document.
        eos: The delimiter, by default the vocabulary's own.
        allowed_special, add_special_tokens: As for `Encoding.encode_flat`.
        field, input_format, separator, on_error, dialect, cache_dir: As for Corpus.
        where, transform, id_field: As for Corpus, and for an iterable too.
        num_threads: By default, one for each core. On a Ray cluster it is for each task, and 1 by default.
        ray: The address of a Ray cluster to run on, or "local" to start one.
        rank, world_size: For processes that share the job. The last to finish writes the shards.
        progress: Show a bar on standard error.
        provenance: Store each document's file and record beside its shard. `id_field` does, with the id.
        validation_by: What decides whether a document is held out. With a hash of its "id" or its
            "content", it stays in its split whatever else the corpus holds.
        shuffle: Write the documents in a random order, over the whole corpus.
        seed: For `shuffle` and `transform`.
        append: Add to a finished folder those of the files that it lacks.
        storage_options: For the fsspec file systems of the output and the paths.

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
    check_choice("validation_by", validation_by, ("position", "id", "content"))
    seed, storage = check_integer("seed", seed, None), Storage(storage_options)
    if not (output := os.fsdecode(output)) or is_web(output):
        raise ValueError(
            f"the output must be a folder, or a URL that can be written to, not {shown(output)!r}"
        )
    store = open_store(output, storage)

    reading = Reading(
        field, input_format, separator, on_error, where, transform, id_field, dialect, cache_dir
    )
    inputs, input_format = inputs_of(enc, paths, reading, seed, store)
    options = inputs.options
    if validation_by == "id" and options.id_field is None:
        raise ValueError('validation_by="id" needs id_field (--id-field)')
    if not inputs.repeatable and (ray or append or (ranks and ranks[1] > 1)):
        raise ValueError("ray, ranks and append need files: an iterable can be read only once, and only here")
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
        input_format=input_format,
        separator=options.delimiter if options.separator is None else options.separator,
        validation_by=validation_by if validation else "position",
        shuffle_seed=seed if shuffle else None,
        origins=origins.VERSION if provenance or options.id_field is not None else None,
    )
    job = Job(enc, inputs, settings, threads, inputs.listed())
    if append and (base := manifest.read_in(store.root, storage)):
        if (more := appended(store, base, job)) is None:
            return Folder(store, job).tidy(base)
        job = more
    folder = Folder(store, job)
    if (result := folder.finished()) and not folder.work.names():
        folder.tidy(result)  # a run may have died while it did so
    elif ranks and ranks[1] > 1:
        result = run_as_rank(job, folder, bool(progress), *ranks)
    else:
        task_cpus = 1 if ray == "local" or num_threads is None else threads
        result = run_whole_job(job, folder, bool(progress), ray, task_cpus)
    if result is not None and validation:
        _warn_of_an_empty_split(store, result)
    return result


def _allowed(enc: Encoding, allowed: Specials) -> list[str]:
    encoding_internals(enc).select(allowed)  # checks the argument
    return sorted(enc.special_tokens_set if allowed == "all" else enc.special_tokens_set & set(allowed or ()))


def _warn_of_an_empty_split(store: Store, result: Manifest) -> None:
    for split, amount, advice in ("val", "none", "larger"), ("train", "all", "smaller"):
        if not any(shard["split"] == split for shard in result["shards"]):
            warnings.warn(
                f"validation={result['settings']['validation']} holds out {amount} of the "
                f"{result['documents']:,} documents, so {store} has no {split} file: "
                f"give a {advice} fraction, and an empty folder",
                stacklevel=3,
            )
            return
