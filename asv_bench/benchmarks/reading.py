"""Files to blocks of documents, without the encoder."""

from pathlib import Path
from tempfile import TemporaryDirectory

import fastbpe
from fastbpe._corpus.corpus import corpus_blocks
from tests.support.documents import write

from .common import CORPORA


class _Files:
    def teardown(self, *_):
        self.folder.cleanup()

    def time_read(self, *_):
        for _ in corpus_blocks(fastbpe.Corpus(self.folder.name)):
            pass


class LargeFile(_Files):
    params = (["jsonl", "jsonl.gz", "jsonl.zst", "csv", "parquet"], ["code", "chinese"])
    param_names = ("format", "corpus")

    def setup(self, format, corpus):
        self.folder = TemporaryDirectory()
        texts = CORPORA[corpus]()
        copies = range(1 + 4_000_000 // sum(map(len, texts)))
        documents = [f"{copy} {text}" for copy in copies for text in texts]
        write(Path(self.folder.name, f"a.{format}"), documents, rows=1000)


class SmallFiles(_Files):
    params = (["txt", "jsonl"],)
    param_names = ("format",)

    def setup(self, format):
        self.folder = TemporaryDirectory()
        for number in range(2000):
            text = f"document {number} " * 40
            Path(self.folder.name, f"{number}.{format}").write_text(
                text if format == "txt" else f'{{"text": "{text}"}}'
            )
