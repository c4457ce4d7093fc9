"""Offsets and what is built on them, each beside the same call without them."""

import fastbpe

from .common import CORPORA, load
from .packing import SHAPE, drain


def cut(corpus, size):
    text = "".join(CORPORA[corpus]())[:1_000_000]
    return [text[start : start + size] for start in range(0, len(text), size)]


class Offsets:
    """RoBERTa trims its spans, ModernBERT normalizes, and Mistral puts a space first."""

    params = (["cl100k_base", "roberta", "modernbert", "mistral_sp"], [200, 20_000], [False, True])
    param_names = ("vocabulary", "characters", "spans")

    def setup(self, name, characters, spans):
        self.encoding, self.texts = load(name), cut("english", characters)
        self.time_flat(name, characters, spans)

    def time_calls(self, name, characters, spans):
        encode = self.encoding.encode_with_offsets if spans else self.encoding.encode_ordinary
        for text in self.texts:
            encode(text)

    def time_flat(self, name, characters, spans):
        self.encoding.encode_flat(self.texts, num_threads=1, spans=spans)


class Split:
    params = (["english", "chinese"], [None, "sentence", "paragraph"])
    param_names = ("corpus", "prefer")

    def setup(self, corpus, prefer):
        self.encoding, (self.text,) = load("cl100k_base"), cut(corpus, 1_000_000)
        self.time_split(corpus, prefer)

    def time_split(self, corpus, prefer):
        self.encoding.split(self.text, 512, overlap=64, prefer=prefer, graphemes=prefer is not None)


class Truncate:
    def setup(self):
        self.encoding, (self.text,) = load("cl100k_base"), cut("english", 1_000_000)
        self.time_truncate()

    def time_truncate(self):
        self.encoding.truncate(self.text, 4096)


class SpanMasks:
    params = ([None, "spans"],)
    param_names = ("mask_field",)

    def setup(self, mask_field):
        self.encoding = load("cl100k_base")
        self.records = [{"text": text, "spans": [[100, 700], [1000, 1900]]} for text in cut("english", 2000)]
        self.time_pack(mask_field)

    def time_pack(self, mask_field):
        options = {"field": "text", "mask_field": mask_field, "num_threads": 1}
        drain(fastbpe.Packer(self.records, encoding=self.encoding, **options, **SHAPE))


class Padded:
    def setup(self):
        self.encoding, texts = load("cl100k_base"), cut("english", 2000)
        self.batches = [texts[start : start + 32] for start in range(0, len(texts), 32)]
        self.time_padded()

    def time_padded(self):
        for texts in self.batches:
            self.encoding.encode_padded(texts, num_threads=1)


class Lookups:
    def setup(self):
        self.encoding = load("cl100k_base")
        self.ids = self.encoding.encode(cut("english", 100_000)[0])
        self.tokens = self.encoding.id_to_token(self.ids)
        self.time_token_to_id()

    def time_id_to_token(self):
        self.encoding.id_to_token(self.ids)

    def time_token_to_id(self):
        self.encoding.token_to_id(self.tokens)

    def time_with_tokens(self):
        self.encoding.with_tokens(["<|user|>", "<|end|>"]).encode("<|user|>", allowed_special="all")
