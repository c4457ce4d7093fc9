"""Runs a transformers tokenizer as it is, patched by fastbpe, and in the other libraries' stand-ins.

Each sample is a new process on one core, and makes one pass over text that it has not seen. Libraries take
turns, and the median counts. Figures are MB/s of text.
    text     tok(text), for each 2,000 characters
    short    tok(text), for each 200
    offsets  tok(text, return_offsets_mapping=True), for each 2,000
    padded   tok(texts, padding=True, truncation=True, max_length=512, return_tensors="np"), 32 texts a call
    decode   tok.batch_decode(rows, skip_special_tokens=True), 32 lists of ids a call
    chat     tok.apply_chat_template(messages), for six messages of 500 characters
    stream   one id a call, skipping special tokens. fastbpe's stream also looks for two stop strings.
A `!` marks a library whose results differ from the original's, and `-` one that cannot do the job.
`gain` is fastbpe over the original, and `lead` is fastbpe over the best other library.

It needs the tests' environment, and fastokens, gigatoken and snaptokens at the versions in peers.txt.
"""

import argparse
import gc
import os
import pickle
import statistics
import tempfile
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import tokenizers
from side_by_side import clock, isolated, read_documents
from transformers import AutoTokenizer

from tests.support import transformers_tokenizers, vocabularies

LIBRARIES = ["original", "fastbpe", "fastokens", "snaptokens", "gigatoken"]
JOBS = ["text", "short", "offsets", "padded", "decode", "chat", "stream"]
PADDED = {"padding": True, "truncation": True, "max_length": 512, "return_tensors": "np"}


def save(name: str, folder: str) -> bool:
    tokenizer = transformers_tokenizers.real(name)
    tokenizer.chat_template = tokenizer.chat_template or transformers_tokenizers.CHAT
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or min(tokenizer.get_added_vocab())
    tokenizer.model_max_length = 10**6
    return bool(tokenizer.save_pretrained(folder))


def load(library: str, folder: str) -> Any:
    if library == "gigatoken":
        return import_module(library).Tokenizer(AutoTokenizer.from_pretrained(folder)).as_hf()
    if library != "original":
        import_module(library).patch_transformers()
    return AutoTokenizer.from_pretrained(folder)


def groups(items: Any, size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def inputs(job: str, text: str, folder: str) -> list[Any]:
    """The argument of each call."""
    if job in ("decode", "stream"):
        rows = load("fastbpe", folder)(groups(text, 2000))["input_ids"]
        return groups(rows, 32) if job == "decode" else rows
    if job == "chat":
        roles = ["user", "assistant"]
        messages = [{"role": roles[i % 2], "content": part} for i, part in enumerate(groups(text, 500))]
        return groups(messages, 6)
    if job == "padded":  # of 1,000 and 2,000 characters, so that there is something to pad
        return groups([part for three in groups(text, 3000) for part in groups(three, 2000)], 32)
    return groups(text, 200 if job == "short" else 2000)


def streaming(library: str, tok: Any) -> Callable[[list[int]], str]:
    if library == "fastbpe":
        encoding = import_module(library).load(tok)

        def ours(ids: list[int]) -> str:
            stream = encoding.decode_stream(skip_special=True, stop=["<|stop|>", "\nObservation:"])
            return "".join([stream.push(i) for i in ids])

        return ours
    backend = tok._tokenizer

    def theirs(ids: list[int]) -> str:
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)  # which the patches replace
        return "".join([stream.step(backend, i) or "" for i in ids])

    return theirs


def caller(job: str, library: str, tok: Any) -> Callable[[Any], Any]:
    if job == "stream":
        return streaming(library, tok)
    return {
        "offsets": lambda text: tok(text, return_offsets_mapping=True)["offset_mapping"],
        "padded": lambda texts: tok(texts, **PADDED)["input_ids"],
        "decode": lambda rows: tok.batch_decode(rows, skip_special_tokens=True),
        "chat": lambda messages: tok.apply_chat_template(messages)["input_ids"],
    }.get(job, lambda text: tok(text)["input_ids"])


def measure(job: str, library: str, folder: str, calls: bytes) -> tuple[float, int] | None:
    """The seconds for all calls but the first, and a digest of some results."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    first, *arguments = pickle.loads(calls)
    try:
        call = caller(job, library, load(library, folder))
        call(first)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return None
    gc.disable()
    seconds = clock(lambda: sum(len(call(argument)) for argument in arguments))[1]
    results = [call(argument) for argument in arguments[::20]]
    if job == "stream":  # a stream holds back the start of a stop string
        results = [result[:1000] for result in results]
    return seconds, zlib.crc32(repr([np.asarray(result).tolist() for result in results]).encode())


def compare(job: str, folder: str, text: str, libraries: list[str], runs: int) -> str:
    arguments = isolated(600, inputs, job, text, folder)
    megabytes = len(text.encode()) / 1e6 * (1 - 1 / len(arguments))
    calls = pickle.dumps(arguments)
    samples: dict[str, list[tuple[float, int]]] = {library: [] for library in libraries}
    for run in range(runs):
        for library, found in samples.items():
            if found or not run:
                found += filter(None, [isolated(600, measure, job, library, folder, calls)])
    speeds = {
        name: megabytes / statistics.median(s[0] for s in found) for name, found in samples.items() if found
    }
    cells = [
        f"{name} {'!' * (found[0][1] != samples['original'][0][1])}{speeds[name]:.1f}"
        if found
        else f"{name} -"
        for name, found in samples.items()
    ]
    ours = speeds.pop("fastbpe")
    return (
        f"gain {ours / speeds['original']:5.1f}  lead {ours / max(speeds.values()):5.2f}  {'  '.join(cells)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", default=["english"], help="as for side_by_side.py")
    parser.add_argument("--vocabulary", nargs="+", default=["gpt2", "llama3"], choices=vocabularies.NAMES)
    parser.add_argument("--job", nargs="+", default=JOBS, choices=JOBS)
    parser.add_argument("--without", nargs="+", default=[], choices=LIBRARIES[2:])
    parser.add_argument("--characters", type=int, default=4_000_000, help="the most of each text to use")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    libraries = [library for library in LIBRARIES if library not in options.without]
    for name in options.vocabulary:
        with tempfile.TemporaryDirectory() as folder:
            if not isolated(600, save, name, folder):
                raise SystemExit(f"{name} could not be loaded")
            load("original", folder)  # so that each child need not import transformers' lazy modules
            for source in options.texts:
                text = "".join(isolated(600, read_documents, source))[: options.characters]
                for job in options.job:
                    row = compare(job, folder, text, libraries, options.runs)
                    print(f"{name:10} {os.path.basename(source):10} {job:7} {row}", flush=True)


if __name__ == "__main__":
    main()
