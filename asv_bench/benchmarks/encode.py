"""The encoder as a user calls it."""

import random
from concurrent.futures import ThreadPoolExecutor

from tests.support import vocabularies

from .common import CORPORA, VOCABULARIES, WORST, Once, load, touch_memory, worst_text


class RealText:
    params = (VOCABULARIES, list(CORPORA))
    param_names = ("vocabulary", "corpus")

    def setup(self, name, corpus):
        self.encoding, self.texts = load(name), CORPORA[corpus]()
        self.short = [text[i : i + 200] for text in self.texts for i in range(0, len(text), 200)]


class FirstPass(Once, RealText):
    def setup(self, name, corpus):
        super().setup(name, corpus)
        touch_memory(1 << 26)

    def time_flat(self, *_):
        self.encoding.encode_flat(self.texts, num_threads=1)

    def time_short_calls(self, *_):
        for text in self.short:
            self.encoding.encode_ordinary(text)


class WarmPass(RealText):
    def setup(self, name, corpus):
        super().setup(name, corpus)
        self.time_flat()

    def time_flat(self, *_):
        self.encoding.encode_flat(self.texts, num_threads=1)

    def time_count(self, *_):
        for text in self.texts:
            self.encoding.count(text)


class ManyThreads(Once):
    """Threads share one cache, so more of them should neither merge more words nor spend more CPU time."""

    params = ([1, 2, 8, 64],)
    param_names = ("threads",)

    def setup(self, threads):
        self.encoding = load("o200k_base")
        self.texts = [text for corpus in CORPORA.values() for text in corpus()]
        touch_memory()

    def time_flat(self, threads):
        self.encoding.encode_flat(self.texts, num_threads=threads)

    def track_misses(self, threads):
        self.time_flat(threads)
        return self.encoding.cache_info().misses

    track_misses.unit = "words"

    def time_python_threads(self, threads):
        with ThreadPoolExecutor(threads) as pool:
            shares = [self.texts[first::threads] for first in range(threads)]
            list(pool.map(lambda share: [self.encoding.encode_to_numpy(text) for text in share], shares))


class Start:
    params = (VOCABULARIES,)
    param_names = ("vocabulary",)

    def timeraw_import_load_encode(self, name):
        return (
            f"import fastbpe; fastbpe.load({str(vocabularies.path(name))!r}).encode('Hello')",
            "import numpy",
        )


class HugeDocument(Once):
    params = ([1, 2],)
    param_names = ("threads",)

    def setup(self, threads):
        text = "".join(CORPORA["code"]()).encode("ascii", "ignore").decode()  # a byte a character
        self.encoding, self.text = load("o200k_base"), text * (100_000_000 // len(text))

    def time_100_megabytes(self, threads):
        self.encoding.encode_flat([self.text], num_threads=threads)

    def peakmem_100_megabytes(self, threads):
        self.encoding.encode_flat([self.text], num_threads=threads)

    def peakmem_count(self, _):
        self.encoding.count(self.text)


class FullCache(Once):
    """Each pass spells one word in fifty anew, so new words never stop coming and the cache evicts."""

    params = ([1, 10], [1, 8])
    param_names = ("passes", "threads")

    def setup(self, passes, threads):
        rng, words = random.Random(0), "".join(CORPORA["code"]()).split(" ")
        self.encoding = load("o200k_base", cache_bytes=1 << 22)
        self.texts = [
            " ".join(
                word + "".join(rng.choices("etaoinsh", k=4)) if word and rng.random() < 0.02 else word
                for word in words
            )
            for _ in range(passes)
        ]

    def time_passes(self, _, threads):
        self.encoding.encode_flat(self.texts, num_threads=threads)


class WorstCases(Once):
    """Ten times the size should take ten times as long."""

    params = (["gpt2", "o200k_base"], list(WORST), [1, 10])
    param_names = ("vocabulary", "text", "megabytes")

    def setup(self, name, kind, megabytes):
        self.encoding, self.text = load(name), worst_text(kind, megabytes * 1_000_000)

    def time_encode(self, *_):
        self.encoding.encode_flat([self.text], num_threads=1)
