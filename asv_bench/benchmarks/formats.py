"""Reading a vocabulary's file, apart from the tables that the engine then builds."""

from fastbpe import _formats
from tests.support import vocabularies


class Parse:
    params = (["gpt2", "deepseek", "o200k_base", "tekken", "mistral_sp"],)
    param_names = ("vocabulary",)

    def setup(self, name):
        self.data = vocabularies.path(name).read_bytes()

    def time_parse(self, name):
        _formats.read(self.data, name)
