"""Ids back to text, beside tiktoken."""

import fastbpe
from tests.support import samples, vocabularies


class Decode:
    params = (["english", "chinese"], ["list", "array", "tiktoken"])
    param_names = ("corpus", "given")

    def setup(self, corpus, given):
        encoding = fastbpe.load(vocabularies.path("cl100k_base"))
        flat = encoding.encode_flat(getattr(samples, corpus)())
        self.decode = (
            vocabularies.tiktoken_oracle("cl100k_base").decode if given == "tiktoken" else encoding.decode
        )
        self.whole = flat.ids if given == "array" else flat.ids.tolist()
        self.documents = [ids if given == "array" else ids.tolist() for ids in flat]
        self.decode([0])

    def time_whole(self, corpus, given):
        self.decode(self.whole)

    def time_documents(self, corpus, given):
        for ids in self.documents:
            self.decode(ids)


class Stream:
    def setup(self):
        self.encoding = fastbpe.load(vocabularies.path("cl100k_base"))
        self.ids = self.encoding.encode("".join(samples.chinese()[:5]))

    def time_push(self):
        stream = self.encoding.decode_stream()
        for token in self.ids:
            stream.push(token)
