"""GPT-2's tokens under other models' pre-tokenizers: two with a scanner, and the rest with an automaton."""

from fastbpe._encoding import encoding_internals, from_vocabulary
from fastbpe._regex import automaton
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.steps import ByteLevel, Split
from tests.support import chains, encodings

from .common import CORPORA

FAMILIES = {"gpt2": (ByteLevel(),), "kimi": (Split(patterns.KIMI), chains.SPELL), **chains.FAMILIES}
HARD = {"digits": "1", "spaces": " ", "breaks": " \n", "words": "a "}


def encoding_of(family):
    gpt2 = encoding_internals(encodings.real("gpt2")).vocabulary
    return from_vocabulary(gpt2._replace(pre_tokenizer=FAMILIES[family]))


class Encode:
    params = (list(FAMILIES), ["english", "chinese"])
    param_names = ("family", "corpus")

    def setup(self, family, corpus):
        self.encoding, self.texts = encoding_of(family), CORPORA[corpus]()
        self.time_encode()

    def time_encode(self, *_):
        self.encoding.encode_flat(self.texts, num_threads=1)


class SplitHardText:
    """A MiB of one short string, on which these patterns look far ahead."""

    params = (["cohere2", "jais2", "exaone"], list(HARD))
    param_names = ("family", "text")

    def setup(self, family, text):
        self.splits = encoding_internals(encoding_of(family)).router.plan.scanner
        self.data = HARD[text].encode() * ((1 << 20) // len(HARD[text]))

    def time_split(self, *_):
        self.splits.marks(self.data)


class Compile:
    params = (["bloom", "cohere2", "jais2"],)
    param_names = ("family",)

    def time_compile(self, family):
        automaton.compile_splits.__wrapped__(FAMILIES[family][:-1])
