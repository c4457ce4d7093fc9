"""Runs fastbpe and the other tokenizers on the same text, and checks that their ids agree.

Each sample is a new process, held to --cores CPUs. Libraries take turns, and the median counts.
    first   MB/s of one pass over all documents by a newly loaded encoder
    repeat  MB/s of the same pass again
    call    MB/s at one call, returning a list, for each 200 characters
    load    milliseconds to import, load the vocabulary and encode a sentence
    memory  MiB that the encoder still holds after its passes
A `!` marks a library whose ids are wrong, and `-` one that failed or ran out of time.
`lead` is fastbpe over the best other library with the right ids: above 1 is ahead.
"""

import argparse
import contextlib
import ctypes
import gc
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import entrants
import numpy as np
from benchmarks import common

from tests.support import vocabularies

UNITS = {"first": "MB/s", "repeat": "MB/s", "call": "MB/s", "load": "ms", "memory": "MiB"}


def isolated(timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result in a child process, or None. This process never imports a tokenizer."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(*arguments)))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(timeout) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


def convert(name: str, folder: Path) -> entrants.Files:
    import fastbpe

    original, pattern = vocabularies.path(name), vocabularies.PATTERNS.get(name)
    as_json, ranks = original, original if pattern else None
    if original.suffix == ".tiktoken":
        spelled = vocabularies.PATTERNS["llama3"] if name == "cl100k_base" else pattern  # as the Hub has it
        fastbpe.load(original, pattern=spelled, special_tokens={}).save(as_json := folder / f"{name}.json")
    elif pattern:
        plain = fastbpe.Encoding(
            name, pat_str=pattern, mergeable_ranks=vocabularies.ranks(name), special_tokens={}
        )
        plain.save(ranks := folder / f"{name}.tiktoken")
    return entrants.Files(name, original, as_json, ranks, pattern)


def read_documents(source: str) -> list[str]:
    import fastbpe

    if source in common.WORST:
        return [common.worst_text(source, 10_000_000)]
    return common.CORPORA[source]() if source in common.CORPORA else list(fastbpe.Corpus(source))


def resident_mebibytes() -> float:
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def clock(function: Callable[[], Any]) -> tuple[Any, float]:
    common.touch_memory()
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def digest(rows: Iterable[Any]) -> int:
    return zlib.crc32(np.concatenate([np.asarray(row, np.uint32) for row in rows]))


def measure(
    library: Any, files: entrants.Files, texts: list[str], cores: int, jobs: list[str]
) -> dict[str, float]:
    def start() -> entrants.Entrant:
        entrant = library(files, cores)
        entrant.single("One sentence."), entrant.batch(["Two", "more."])
        return entrant

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    gc.disable()
    before = resident_mebibytes()
    # New strings share no page with the parent, and take along whatever a library hangs on them.
    step = 200 if jobs == ["call"] else sys.maxsize
    texts = [text[i : i + step].encode().decode() for text in texts for i in range(0, len(text), step)]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    entrant, seconds = clock(start)
    if jobs == ["call"]:
        speed = megabytes / clock(lambda: sum(len(entrant.single(text)) for text in texts))[1]
        return {"call": speed, "ids": digest(map(entrant.single, texts[::20]))}
    figures = {"load": 1000 * seconds}
    result, seconds = clock(lambda: entrant.batch(texts))
    figures.update(first=megabytes / seconds, ids=digest(entrant.rows(result)))
    del result
    if "repeat" in jobs:
        figures["repeat"] = megabytes / clock(lambda: entrant.batch(texts))[1]
    texts.clear()
    return {**figures, "memory": resident_mebibytes() - before}


def compare(
    files: entrants.Files, texts: list[str], jobs: list[str], options: argparse.Namespace
) -> list[dict[str, Any]]:
    libraries = [library for library in entrants.able(files) if library.__name__ not in options.without]
    samples: dict[str, list[dict[str, float]]] = {library.__name__: [] for library in libraries}
    for run in range(options.runs):
        for library in libraries:
            found = samples[library.__name__]
            # One sample is enough of a library that failed, or is ten times behind.
            if run and not (found and 10 * found[0].get("first", 1) > samples["fastbpe"][0].get("first", 1)):
                continue
            found += filter(
                None, [isolated(options.timeout, measure, library, files, texts, options.cores, jobs)]
            )
    right = next(found[0]["ids"] for found in samples.values() if found)
    wrong = [name for name, found in samples.items() if any(sample["ids"] != right for sample in found)]
    rows = []
    for job in jobs:
        figures = {
            name: statistics.median(s[job] for s in found) if found else None
            for name, found in samples.items()
        }
        ours = figures["fastbpe"]
        others = [figure for name, figure in figures.items() if figure and name not in ["fastbpe", *wrong]]
        leads = [ours / other if UNITS[job] == "MB/s" else other / ours for other in others] if ours else []
        rows.append({"job": job, "figures": figures, "wrong": wrong, "lead": min(leads, default=None)})
    return rows


def show(row: dict[str, Any]) -> None:
    cells = [
        f"{name} {'!' * (name in row['wrong'])}{'-' if figure is None else round(figure)}"
        for name, figure in row["figures"].items()
    ]
    lead = f"{row['lead']:.2f}" if row["lead"] else "-"
    label = f"{row['vocabulary']:12} {row['text']:13} {row['job']:6} {UNITS[row['job']]:4}"
    print(f"{label}  lead {lead:>5}  {'  '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    samples = ", ".join([*common.CORPORA, *common.WORST])
    parser.add_argument(
        "texts", nargs="*", default=["code", "multilingual"], help=f"files or globs, or: {samples}"
    )
    parser.add_argument("--vocabulary", nargs="+", default=common.VOCABULARIES, choices=vocabularies.NAMES)
    parser.add_argument("--job", nargs="+", default=["first"], choices=list(UNITS))
    parser.add_argument("--without", nargs="+", default=[], help="libraries to leave out")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one sample")
    parser.add_argument("--json", type=Path, help="also appends each row to this file, for chart.py")
    options = parser.parse_args()
    groups = [job for job in options.job if job != "call"], [job for job in options.job if job == "call"]
    with tempfile.TemporaryDirectory() as folder:
        converted = [isolated(600, convert, name, Path(folder)) for name in options.vocabulary]
        for source in options.texts:
            texts = isolated(600, read_documents, source)
            if not texts or None in converted:
                raise SystemExit(f"no text in {source}" if not texts else "a vocabulary could not be loaded")
            for files in converted:
                for row in (row for jobs in groups if jobs for row in compare(files, texts, jobs, options)):
                    row.update(vocabulary=files.name, text=Path(source).name.partition(".")[0])
                    show(row)
                    if options.json:
                        with options.json.open("a") as out:
                            print(json.dumps(row), file=out)


if __name__ == "__main__":
    main()
