"""Runs one target under libFuzzer, for so many seconds of CPU time, or replays the files that it saved.

python scripts/instrument.py fuzz -m tests.fuzz records --seconds 600
python -m tests.fuzz records --replay build/fuzz/found/records-crash-...
"""

import argparse
import importlib
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.fuzz import TARGETS
from tests.fuzz.mutations import mutate


def fuzz(name, seconds, folder):
    import atheris

    # Python's own branches guide the fuzzer too, so all of the package is imported while atheris watches.
    with atheris.instrument_imports(include=["fastbpe"], enable_loader_override=False):
        target = importlib.import_module(f"tests.fuzz.{name}")
        seeds = target.seeds(folder)
        for seed in seeds:
            target.run(seed, folder)
    corpus = Path("corpus", name)
    for made in (corpus, Path("found")):
        made.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    runs, start = 0, time.process_time()

    def run(data):
        nonlocal runs
        runs += 1
        target.run(data, folder)
        if time.process_time() - start > seconds:
            print(f"{name}: no fault in {runs} inputs", flush=True)
            os._exit(0)  # libFuzzer counts only wall time, and takes any other exit for a crash

    def change(data, most, seed):
        return atheris.Mutate(data, most) if seed % 2 else mutate(data, random.Random(seed))[:most]

    longest = 2 * max(map(len, seeds))
    options = [f"-max_len={longest}", "-timeout=300", "-rss_limit_mb=4096", "-malloc_limit_mb=1024"]
    options += [f"-artifact_prefix=found/{name}-", "-report_slow_units=60", str(corpus)]
    atheris.Setup([sys.argv[0], *options], run, custom_mutator=change)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--replay", nargs="+", type=Path)
    args = parser.parse_args()
    if args.replay:
        with tempfile.TemporaryDirectory() as folder:
            for file in args.replay:
                importlib.import_module(f"tests.fuzz.{args.target}").run(file.read_bytes(), Path(folder))
    else:
        folder = Path("files", args.target).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        fuzz(args.target, args.seconds, folder)


main()
