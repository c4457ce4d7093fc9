"""Races `fastbpe tokenize` against a tiktoken script and datatrove, on one JSON Lines file with gpt2.

Each contestant is a whole process, from start to exit. Their ids are compared.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))  # for `tests`; an installed fastbpe comes first

EOS = 50256
CONTESTANTS = ("fastbpe", "tiktoken", "datatrove")


def make_text(path, size, sources):
    """Writes the documents over and over, in a new order each time, and returns the distinct bytes."""
    from tests.support import samples

    if sources:
        lines = [line for source in sources for line in Path(source).read_bytes().splitlines() if line]
    else:
        files = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
        modules = (file.read_text("utf-8", "replace") for file in files if "site-packages" not in file.parts)
        code = samples._documents(line for module in modules for line in module.splitlines(keepends=True))
        documents = code + samples.english() + samples.translations()
        lines = [json.dumps({"text": text}, ensure_ascii=False).encode() for text in documents]
    lines, written, rng = list(dict.fromkeys(lines)), 0, random.Random(0)
    with open(path, "wb") as file:
        while written < size:
            rng.shuffle(lines)
            for line in lines:
                if written < size:
                    written += file.write(line + b"\n")
        file.flush()
        os.fsync(file.fileno())
    return min(written, sum(len(line) + 1 for line in lines))


def _encode_line(line):
    import numpy as np

    from tests.support import vocabularies

    ids = vocabularies.tiktoken_oracle("gpt2").encode_ordinary(json.loads(line)["text"])
    ids.append(EOS)
    return np.array(ids, np.uint16)


def with_tiktoken(text, output):
    """What people write: a pool of processes maps over the documents, and the parent writes their ids."""
    from tests.support import vocabularies

    vocabularies.tiktoken_oracle("gpt2")  # once, before the fork
    pool = multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0)))
    with pool, open(text, "rb") as lines, open(Path(output, "train.bin"), "wb") as file:
        for ids in pool.imap(_encode_line, lines, chunksize=16):
            file.write(ids)


def with_datatrove(text, output):
    """Its reader and its tokenizer step, with no shuffle. tokenizers spreads each batch over the cores."""
    from tests.support import vocabularies
    from tests.support.shard_oracles import datatrove

    reader = datatrove("pipeline.readers.jsonl").JsonlReader(str(text.parent), glob_pattern=text.name)
    step = datatrove("pipeline.tokens.tokenizer").DocumentTokenizer(
        str(output), str(vocabularies.path("gpt2")), eos_token="<|endoftext|>", shuffle_documents=False
    )
    step.run(reader.run())


def timed(name, text, output):
    """Seconds, the peak memory of the largest process in MiB, and a hash of the ids."""
    from tests.support import vocabularies

    output.mkdir()
    command = [__file__, "--contestant", name, text, output]
    if name == "fastbpe":
        command = ["-m", "fastbpe", "tokenize", "-e", vocabularies.path("gpt2"), text, "-o", output]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start, status
    if status:
        sys.exit(f"{name} failed")
    digest = hashlib.sha256()
    for path in sorted(path for path in output.iterdir() if path.suffix in (".bin", ".ds")):
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    shutil.rmtree(output)
    return seconds, usage.ru_maxrss / 1024, digest.hexdigest()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1000, help="of the input, in MB (default: 1000)")
    parser.add_argument("--text", nargs="+", help="JSON Lines to draw on (default: the tests' real text)")
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--repeat", type=int, default=3, help="runs of fastbpe; the median counts")
    parser.add_argument("--contestant", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contestant:
        name, text, output = args.contestant
        return {"tiktoken": with_tiktoken, "datatrove": with_datatrove}[name](Path(text), Path(output))
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.jsonl")
        with multiprocessing.Pool(1) as pool:  # a child's peak memory starts at its parent's
            distinct = pool.apply(make_text, (text, args.size * 1e6, args.text))
        size = text.stat().st_size
        print(f"{size / 1e6:.0f} MB, {distinct / 1e6:.1f} MB distinct, {len(os.sched_getaffinity(0))} cores")
        first = None
        for name in args.only:
            runs = [
                timed(name, text, Path(folder, name)) for _ in range(args.repeat if name == "fastbpe" else 1)
            ]
            seconds, memory, digest = result = sorted(runs)[len(runs) // 2]
            first = first or result
            figures = f"{seconds:7.2f} s {size / seconds / 1e6:7.1f} MB/s {memory:6.0f} MiB"
            same = "same ids" if digest == first[2] else "OTHER IDS"
            print(f"{name:10} {figures} {seconds / first[0]:6.1f}x  {same}", flush=True)


if __name__ == "__main__":
    main()
