"""The global order, which every rank has to pass over whole."""

import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fastbpe
from tests.support import vocabularies
from tests.support.documents import write

from .packing import SHAPE, drain, fastest, real_text

FILES = 64


class Stream:
    """About 100 MB of English and code in 64 zstd files."""

    timeout = 300

    def setup(self, *_):
        self.folder = TemporaryDirectory()
        self.encoding = fastbpe.load(vocabularies.path("gpt2"))
        texts, rng = real_text(), random.Random(0)
        # No file has a text twice, which would make it decompress faster than real data does.
        self.files = [
            write(Path(self.folder.name, f"{number}.jsonl.zst"), rng.sample(texts, len(texts) // 3))
            for number in range(FILES)
        ]

    def teardown(self, *_):
        self.folder.cleanup()

    def packer(self, source, **options):
        """Without prefetching and with one encoding thread, so all the work is on one core."""
        options.update(order="global", rank=5, world_size=64, prefetch=0, num_threads=1, drop_last=False)
        return fastbpe.Packer(source, encoding=self.encoding, eos=self.encoding.eos_id, **SHAPE, **options)


class OneRankOf64(Stream):
    params = (["corpus", "mix"], ["concat", "best_fit"])
    param_names = ("source", "strategy")

    def setup(self, source, strategy):
        super().setup()
        self.source = fastbpe.Corpus(self.files, shuffle=True)
        if source == "mix":
            parts = {str(n): fastbpe.Corpus(self.files[n::4], shuffle=True) for n in range(4)}
            self.source = fastbpe.Mix(parts, weights=dict.fromkeys(parts, 1))

    def track_nanoseconds_per_token(self, source, strategy):
        """Of the whole stream. The target is 25 or less: 40 million tokens a second."""
        packer = self.packer(self.source, strategy=strategy)
        return 1e9 * fastest(lambda: drain(packer), rounds=3)[0] / packer.stats["tokens"]

    track_nanoseconds_per_token.unit = "ns"

    def peakmem_pass(self, source, strategy):
        drain(self.packer(self.source, strategy=strategy))


class SkipShards(Stream):
    def setup(self):
        super().setup()
        fastbpe.tokenize(self.encoding, self.files, output := Path(self.folder.name, "shards"))
        self.source = fastbpe.Corpus(output, shuffle=True)

    def track_nanoseconds_per_token(self):
        times = []
        for _ in range(3):
            packer, start = self.packer(self.source), time.perf_counter()
            packer.skip(1000)
            times.append(time.perf_counter() - start)
        return 1e9 * np.min(times) / packer.stats["tokens"]

    track_nanoseconds_per_token.unit = "ns"
