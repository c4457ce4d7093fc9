"""Runs one target under libFuzzer, for so many seconds of CPU time, or replays the files that it saved.

python scripts/instrument.py fuzz -m tests.fuzz records --seconds 600
python -m tests.fuzz records --replay build/fuzz/found/records-crash-...
"""

import argparse
import importlib
import os
import random
import sys
import time
from pathlib import Path

from tests.fuzz import TARGETS
from tests.fuzz.mutations import mutate


def attempt(target, data, seeds, folder):
    """Runs the input, and a seed with changes that follow from it: libFuzzer's seldom leave JSON sound."""
    target.run(data, folder)
    rng = random.Random(data)
    changed = rng.choice(seeds)
    for _ in range(rng.randint(1, 4)):
        changed = mutate(changed, rng)
    target.run(changed, folder)


def fuzz(name, seconds, folder):
    import atheris

    # Python's own branches guide the fuzzer too, so all of the package is imported while atheris watches.
    with atheris.instrument_imports(include=["fastbpe"], enable_loader_override=False):
        target = importlib.import_module(f"tests.fuzz.{name}")
        seeds = target.seeds(folder)
        for number, seed in enumerate(seeds):
            assert target.run(seed, folder), f"seed {number} is sound, but was refused"
    corpus = Path("corpus", name)
    for made in (corpus, Path("found")):
        made.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    runs, start = 0, time.process_time()

    def run(data):
        nonlocal runs
        runs += 1
        attempt(target, data, seeds, folder)
        if time.process_time() - start > seconds:
            print(f"{name}: no fault in {2 * runs} inputs", flush=True)
            os._exit(0)  # libFuzzer counts only wall time, and takes any other exit for a crash

    longest = 2 * max(map(len, seeds))
    options = [f"-max_len={longest}", "-timeout=300", "-rss_limit_mb=4096", "-malloc_limit_mb=1024"]
    options += [f"-artifact_prefix=found/{name}-", "-report_slow_units=60", str(corpus)]
    atheris.Setup([sys.argv[0], *options], run)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--replay", nargs="+", type=Path)
    args = parser.parse_args()
    folder = Path("build/files", args.target).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if not args.replay:
        fuzz(args.target, args.seconds, folder)
    target = importlib.import_module(f"tests.fuzz.{args.target}")
    for file in args.replay:
        attempt(target, file.read_bytes(), target.seeds(folder), folder)


main()
