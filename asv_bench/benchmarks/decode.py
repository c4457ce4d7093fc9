"""Ids back to text, beside tiktoken and tokenizers."""

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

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


class ServedStream:
    """Special tokens are skipped. tokenizers has no stop strings, so it does less."""

    params = (["english", "chinese"], ["fastbpe", "tokenizers"])
    param_names = ("corpus", "library")

    def setup(self, corpus, library):
        path = str(vocabularies.path("smollm2"))
        self.encoding, self.tokenizer = fastbpe.load(path), Tokenizer.from_file(path)
        self.ids = self.encoding.encode_ordinary("".join(getattr(samples, corpus)()))[:20_000]
        self.time_push(corpus, library)

    def time_push(self, corpus, library):
        if library == "tokenizers":
            stream, tokenizer = DecodeStream(skip_special_tokens=True), self.tokenizer
            for token in self.ids:
                stream.step(tokenizer, token)
        else:
            stream = self.encoding.decode_stream(
                skip_special=True, stop=["\n\nUser:", "</answer>", " THE END"]
            )
            for token in self.ids:
                stream.push(token)
            assert not stream.stopped
