"""Threads, forks and a tiny cache on one Encoding: python -m tests.safety.soak SECONDS"""

import faulthandler
import gc
import os
import random
import resource
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastbpe
from tests.support import samples, vocabularies

BUDGET = 40_000
THREADS = 6
PATIENCE = 600  # seconds, after which a round counts as a deadlock


class Soak:
    def __init__(self):
        rng, oracle = random.Random(0), vocabularies.tiktoken_oracle("gpt2")
        real = samples.code()[:60] + samples.chinese()[:10] + samples.multilingual()[:20]
        self.texts = real + [samples.tricky_text(rng) for _ in range(60)] + ["ab" * 2000, "".join(real)]
        self.ids = [np.array(oracle.encode_ordinary(text), np.uint32) for text in self.texts]
        self.encoding = fastbpe.load(vocabularies.path("gpt2"), cache_bytes=BUDGET)
        for text in self.texts:  # the int object of an id is made once and kept, which is no leak
            self.encoding.encode_ordinary(text)

    def calls(self, seed, count):
        rng, encoding = random.Random(seed), self.encoding
        for _ in range(count):
            chosen = rng.choices(range(len(self.texts)), k=rng.choice((1, 1, 1, 10, 200)))
            texts, ids = [self.texts[i] for i in chosen], self.ids[chosen[0]]
            assert encoding.encode_ordinary(texts[0]) == ids.tolist()
            assert encoding.count(texts[0], limit=100) == min(len(ids), 101)
            assert encoding.decode(ids) == texts[0]
            flat = encoding.encode_flat(texts, num_threads=rng.randint(1, 4))
            assert np.array_equal(flat.ids, np.concatenate([self.ids[i] for i in chosen]))
            with pytest.raises(ValueError, match=f"document {len(texts)} is not valid"):
                encoding.encode_flat([*texts, b"\xff", *texts], num_threads=2)
            assert encoding.cache_info().bytes <= BUDGET

    def fork(self, seed):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            try:
                signal.alarm(PATIENCE)
                self.calls(seed, 2)
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    def round(self, number):
        """Returns what the process holds afterwards: bytes, Python's blocks, and threads."""
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        with ThreadPoolExecutor(THREADS) as pool:
            running = [pool.submit(self.calls, number * THREADS + i, 3) for i in range(THREADS)]
            for seed in range(2):
                self.fork(-2 * number - seed)
            for future in running:
                future.result()
        faulthandler.cancel_dump_traceback_later()
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        return resident, sys.getallocatedblocks(), len(os.listdir("/proc/self/task"))


def main(seconds):
    soak, end = Soak(), time.process_time() + seconds
    held = np.zeros((0, 3), np.int64)  # a list of tuples would itself grow by three blocks a round
    while len(held) < 6 or time.process_time() < end:
        held = np.vstack([held, soak.round(len(held))])
    # The pool of workers fills during the first half. Minima leave out what happens to linger.
    middle = len(held) // 2
    before, after = np.min(held[middle - 1 : middle + 1], axis=0), np.min(held[-2:], axis=0)
    resident, blocks, threads = (after - before).tolist()
    print(f"{len(held)} rounds; the second half added {resident} bytes, {blocks} blocks, {threads} threads")
    assert soak.encoding.cache_info().evictions
    assert resident < 16 << 20 and blocks < 500 and threads <= 0


if __name__ == "__main__":
    main(float(sys.argv[1]))
