"""Races `fastbpe tokenize` against gigatoken, a tiktoken script and datatrove, on one JSON Lines file.

Each contestant is a whole process, from start to exit, with gpt2. Runs alternate, and their ids are compared.
"encode_flat" is no contestant but the floor: that one call, on the same documents already in memory.
"""

import argparse
import json
import mmap
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))  # for `tests`; an installed fastbpe comes first

EOS = 50256
CONTESTANTS = ("fastbpe", "encode_flat", "gigatoken", "tiktoken", "datatrove")
SLOW = ("tiktoken", "datatrove")  # they run once


def make_text(path, size, sources):
    """Writes the documents over and over, in a new order each time, and returns the distinct bytes."""
    from tests.support import samples

    if sources:
        lines = [line for source in sources for line in Path(source).read_bytes().splitlines() if line]
    else:
        files = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
        modules = (file.read_text("utf-8", "replace") for file in files if "site-packages" not in file.parts)
        code = samples.documents(line for module in modules for line in module.splitlines(keepends=True))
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


def with_encode_flat(text, output, vocabulary):
    """Prints the seconds and the CPU seconds of the call alone."""
    import fastbpe

    documents, enc = list(fastbpe.Corpus(text)), fastbpe.load(vocabulary)
    touch_memory(2 * sum(map(len, documents)))
    start, cpu = time.perf_counter(), time.process_time()
    ids = enc.encode_flat(documents, eos=EOS).ids
    print(time.perf_counter() - start, time.process_time() - cpu)
    ids.astype("<u2").tofile(output / "train.bin")


def with_gigatoken(text, output, vocabulary):
    """It adds no delimiters, so it writes each document's length too."""
    import awkward
    import gigatoken

    ids = gigatoken.Tokenizer(vocabulary).encode_files(gigatoken.JsonlFileSource([text]))
    awkward.to_numpy(awkward.num(ids)).astype("<i8").tofile(output / "lengths")
    flat = awkward.to_numpy(awkward.flatten(ids))
    with open(output / "train.bin", "wb") as file:
        for start in range(0, len(flat), 1 << 19):
            file.write(flat[start : start + (1 << 19)].astype("<u2"))


def with_tiktoken(text, output, vocabulary):
    """What people write: a pool of processes maps over the documents, and the parent writes their ids."""
    from tests.support import vocabularies

    vocabularies.tiktoken_oracle("gpt2")  # once, before the fork
    pool = multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0)))
    with pool, open(text, "rb") as lines, open(Path(output, "train.bin"), "wb") as file:
        for ids in pool.imap(_encode_line, lines, chunksize=16):
            file.write(ids)


def with_datatrove(text, output, vocabulary):
    """Its reader and its tokenizer step, with no shuffle. tokenizers spreads each batch over the cores."""
    from tests.support.shard_oracles import datatrove

    reader = datatrove("pipeline.readers.jsonl").JsonlReader(str(text.parent), glob_pattern=text.name)
    step = datatrove("pipeline.tokens.tokenizer").DocumentTokenizer(
        str(output), vocabulary, eos_token="<|endoftext|>", shuffle_documents=False
    )
    step.run(reader.run())


def touch_memory(size):
    """In a virtual machine, the first touch of a page can cost more than encoding it."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        pages[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))


def checksum(output):
    import numpy as np
    import xxhash

    paths = sorted(path for path in output.iterdir() if path.suffix in (".bin", ".ds"))
    ids = np.concatenate([np.fromfile(path, "<u2") for path in paths])
    if (output / "lengths").exists():
        ids = np.insert(ids, np.cumsum(np.fromfile(output / "lengths", "<i8")), EOS)
    return xxhash.xxh128_hexdigest(ids)


def timed(name, text, output, vocabulary, python):
    """Seconds, CPU seconds, and the peak memory of the largest process in MiB."""
    command = [__file__, "--contestant", name, text, output, vocabulary]
    if name == "fastbpe":
        command = ["-m", "fastbpe", "tokenize", "-e", vocabulary, text, "-o", output]
    start = time.perf_counter()
    with subprocess.Popen([python, *command], stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
    times = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    if process.returncode:
        sys.exit(f"{name} failed")
    return *(map(float, printed.split()) if name == "encode_flat" else times), usage.ru_maxrss / 1024


def race(args, folder, aside):
    """`aside` runs a function in another process, since a child's peak memory starts at its parent's."""
    from tests.support import vocabularies

    if (text := args.file) is None:
        text = folder / "text.jsonl"
        print(f"{aside(make_text, (text, args.size * 1e6, args.text)) / 1e6:.1f} MB distinct")
    size, vocabulary = text.stat().st_size, str(vocabularies.path("gpt2"))
    print(f"{text.name}: {size / 1e6:.0f} MB, {len(os.sched_getaffinity(0))} cores")
    runs, checksums = {name: [] for name in args.only}, {}
    for number in range(args.repeat):
        for name in (name for name in args.only if not number or name not in SLOW):
            (output := folder / name).mkdir()
            aside(touch_memory, (int(args.touch * 1e9) + 1,))
            python = args.gigatoken_python if name == "gigatoken" else sys.executable
            runs[name].append(timed(name, text, output, vocabulary, python))
            checksums[name] = checksums.get(name) or aside(checksum, (output,))
            shutil.rmtree(output)
    medians = {name: list(map(statistics.median, zip(*found, strict=True))) for name, found in runs.items()}
    first = args.only[0]
    for name, (seconds, cpu, memory) in medians.items():
        times = f"{seconds:7.2f} s {seconds / medians[first][0]:5.2f}x"
        work = f"{cpu:7.2f} s of CPU {cpu / medians[first][1]:5.2f}x"
        same = "same ids" if checksums[name] == checksums[first] else "OTHER IDS"
        print(f"{name:11} {times} {size / seconds / 1e6:7.1f} MB/s {work} {memory:6.0f} MiB  {same}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--file", type=Path, help="the input as it is, which may be .gz or .zst (default: one is made)")
    add("--size", type=float, default=1000, help="of the input to make, in MB (default: 1000)")
    add("--text", nargs="+", help="JSON Lines to make it from (default: the tests' real text)")
    add("--only", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    add("--repeat", type=int, default=3, help="runs of each fast contestant; the median counts")
    add("--touch", type=float, default=4, help="GB of memory to touch and free before each run (default: 4)")
    add("--gigatoken-python", default=sys.executable, help="if it is installed in another environment")
    add("--contestant", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contestant:
        name, text, output, vocabulary = args.contestant
        return globals()[f"with_{name}"](Path(text), Path(output), vocabulary)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package does not compile itself each time
    with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(1) as pool:
        race(args, Path(folder), pool.apply)


if __name__ == "__main__":
    main()
