"""What the steps around the kernel cost. Each class has a case without its step, to compare with."""

import fastbpe
from fastbpe._encoding import encoding_internals, from_vocabulary
from tests.support import vocabularies

from .common import CORPORA


class AddedTokenSearch:
    """DeepSeek has over a thousand added tokens; pythia's are runs of spaces, which code is full of."""

    params = (["deepseek", "pythia"], ["english", "code", "chinese"], [False, True])
    param_names = ("vocabulary", "corpus", "search")

    def setup(self, name, corpus, search):
        vocabulary = encoding_internals(fastbpe.load(vocabularies.path(name))).vocabulary
        self.encoding = from_vocabulary(vocabulary if search else vocabulary._replace(added=()))
        self.texts = CORPORA[corpus]()
        self.time_encode()

    def time_encode(self, *_):
        self.encoding.encode_flat(self.texts, num_threads=1, allowed_special="all")


class NormalizationCheck:
    params = (["english", "chinese", "multilingual"], ["str", "bytes"], [False, True])
    param_names = ("corpus", "form", "nfc")

    def setup(self, corpus, form, nfc):
        vocabulary = encoding_internals(fastbpe.load(vocabularies.path("pythia"))).vocabulary
        self.encoding = from_vocabulary(vocabulary if nfc else vocabulary._replace(normalizer=()))
        self.texts = [text if form == "str" else text.encode() for text in CORPORA[corpus]()]
        self.time_encode()

    def time_encode(self, *_):
        self.encoding.encode_flat(self.texts, num_threads=1)
