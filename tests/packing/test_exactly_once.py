"""Whatever the set-up, the documents that come out are those that went in, or an error names the file.

FASTBPE_TEST_SEEDS=1000 runs a wider sweep.
"""

import os
import random
from collections import Counter
from contextlib import ExitStack

import pytest

from fastbpe._corpus import global_shuffle
from fastbpe._documents import cache, read_ahead
from tests.support import corpora
from tests.support.corpora import COMPRESSIONS, FORMATS, WRAPPERS, Reading, spread
from tests.support.packing_reference import use_small_blocks
from tests.support.shard_fixtures import no_waiting_for_the_disk
from tests.support.stores import KINDS, open_store

__all__ = ["no_waiting_for_the_disk"]
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(multi-threaded|worker processes|Too many dataloader|shuffled well)"
)
SEEDS = range(int(os.environ.get("FASTBPE_TEST_SEEDS", 24)))
PASSING = [503, 500, 429, "drop", "cut", "short", "stall"]
CHANGES = {
    "shrinks": lambda content: content[: content.rfind(b"\n", 0, len(content) // 2) + 1 or len(content) // 2],
    "is emptied": lambda content: b"",
    "grows": lambda content: content + content,
    "is rewritten": lambda content: content[len(content) // 2 :] + content[: len(content) // 2],
    "is edited": lambda content: content.replace(b"w", b"W"),  # as long as before, and often still valid
    "is deleted": None,
}


class Case:
    """A corpus on a store, and a cluster that reads it."""

    def __init__(self, seed, tmp_path, monkeypatch, stack, **choices):
        self.rng, self._monkeypatch = random.Random(seed), monkeypatch
        self.picks = picks = spread(
            seed,
            format=FORMATS,
            compression=COMPRESSIONS,
            storage=["local", *KINDS],
            cached=[False, False, True],
            shuffle=[False, True],
            ranks=[1, 2, 3],
            **choices,
        )
        print(picks)
        # Small corpora should span several requests, blocks and windows, or every resume is from the start.
        use_small_blocks(monkeypatch, 1 << 12)
        monkeypatch.setattr("fastbpe._shards.reader.BLOCK_BYTES", 1 << 12)
        monkeypatch.setattr(read_ahead, "_SHORT_RANGE", 1 << 13)
        monkeypatch.setattr(read_ahead, "_LONGEST", 1 << 15)
        monkeypatch.setattr(cache, "BLOCK", 1 << 15)
        monkeypatch.setattr(global_shuffle, "WINDOW_BYTES", 1 << 14)
        self.texts, self.folder = (
            corpora.random_texts(self.rng, self.rng.choice([5, 900, 1500])),
            tmp_path / "d",
        )
        options = corpora.save(self.folder, self.texts, picks["format"], picks["compression"], self.rng)
        options |= {"shuffle": picks["shuffle"], "seed": seed}
        url, self.store = str(self.folder), None
        if picks["storage"] != "local":
            self.store = open_store(picks["storage"], monkeypatch)
            stack.callback(self.store.close)
            url = self.store.put_folder(self.folder)
            options["storage_options"] = self.store.options
            options["cache_dir"] = tmp_path / "cache" if picks["cached"] else None
        self.reading = Reading(url, options, picks["wrapper"], picks.get("workers", 0))

    def each_rank(self):
        self._monkeypatch.setenv("WORLD_SIZE", str(self.picks["ranks"]))
        for rank in range(self.picks["ranks"]):
            self._monkeypatch.setenv("RANK", str(rank))
            yield rank


@pytest.fixture
def new_case(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield lambda seed, **choices: Case(seed, tmp_path, monkeypatch, stack, **choices)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_document_comes_out_once(new_case, seed):
    case = new_case(seed, wrapper=WRAPPERS, workers=[0, 0, 0, 2], stop=[0, 1, 2, 3, 5])
    seen = [text for _ in case.each_rank() for text in case.reading.texts(case.picks["stop"])]
    assert Counter(seen) == Counter(case.texts)


@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_a_fault_gives_every_document_or_an_error_that_names_the_file(new_case, seed, monkeypatch):
    case = new_case(seed, wrapper=WRAPPERS[:-1], lasting=[False, False, True])
    rng, store, lasting = case.rng, case.store, case.picks["lasting"]
    victim = rng.choice(sorted(path for path in case.folder.iterdir() if path.name != "manifest.json"))
    changes = [*CHANGES, "is edited", "is edited"]
    fault = rng.choice([*PASSING, *PASSING, 403, *changes] if store else changes)
    print(victim.name, fault)
    if fault == "stall":
        monkeypatch.setenv("FASTBPE_STORAGE_TIMEOUT", "0.5")
        monkeypatch.setenv("FASTBPE_STORAGE_RETRIES", "2" if lasting else "9")
    if fault not in CHANGES:
        times = 999 if lasting and fault != "short" else rng.randint(1, 2)
        store.fail(fault, times, after=rng.randrange(3), name=victim.name, method="GET")

    seen, change_at = [], rng.choice([0, 1, rng.randrange(len(case.texts))])
    try:
        loaders = [case.reading.loader() for _ in case.each_rank()]  # all list the files before a change
        for rank in case.each_rank():
            items = iter(loaders[rank])
            while True:
                if fault in CHANGES and len(seen) >= change_at:
                    change(victim, store, CHANGES[fault])
                    change_at = float("inf")
                if (item := next(items, None)) is None:
                    break
                seen += corpora.texts_in(item)
    except (OSError, ValueError) as error:
        assert victim.name in str(error)
        assert lasting or fault not in PASSING
        assert not Counter(seen) - Counter(case.texts)
    else:
        assert Counter(seen) == Counter(case.texts)


def change(path, store, edit):
    if store:
        store.put(path.name, edit(path.read_bytes())) if edit else store.delete(path.name)
    elif edit:
        later = path.stat().st_mtime + 1  # the clock of a file system may be coarse
        path.write_bytes(edit(path.read_bytes()))
        os.utime(path, (later, later))
    else:
        path.unlink()
