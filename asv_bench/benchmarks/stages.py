"""The kernel's stages, each on its own."""

from fastbpe._core.kernel_stages import KernelStages
from fastbpe._encoding import encoding_internals
from fastbpe._vocabulary.patterns import scanner_for
from tests.support import vocabularies

from .common import CORPORA, load


class Stage:
    params = (["gpt2", "o200k_base"], list(CORPORA))
    param_names = ("vocabulary", "corpus")

    def setup(self, name, corpus):
        scanner = scanner_for(vocabularies.PATTERNS[name], "tiktoken")
        self.stages = KernelStages(
            encoding_internals(load(name)).vocabulary.model, scanner, "".join(CORPORA[corpus]())
        )
        self.stages.probe()

    def time_split(self, *_):
        self.stages.split()

    def time_probe(self, *_):
        self.stages.probe()

    def time_merge(self, *_):
        self.stages.merge()
