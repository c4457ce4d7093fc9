"""Words that were made to collide in the cache's hash, beside like words that merely miss."""

import fastbpe
from tests.support import collisions, vocabularies


class Collisions:
    params = ([15, 32], ["colliding", "ordinary"])
    param_names = ("word_bytes", "words")
    number = 1  # each timing gets a new cache, so that every word misses
    warmup_time = 0

    def setup(self, word_bytes, words):
        self.texts = [b"".join(collisions.words(word_bytes, 50_000, words == "colliding"))]
        self.encoding = fastbpe.load(vocabularies.path("cl100k_base"))

    def time_encode(self, word_bytes, words):
        self.encoding.encode_flat(self.texts, num_threads=1)
