"""Text to shards, and shards to batches. ../tokenize_race.py races the whole command against others."""

import json
import shutil
import tempfile
from pathlib import Path

import fastbpe
from tests.support import samples, vocabularies


class _WithText:
    timeout = 300

    def setup(self, *_):
        self.folder = Path(tempfile.mkdtemp())
        self.encoding = fastbpe.load(vocabularies.path("gpt2"))
        documents = samples.code("*.py") + samples.english() + samples.translations()
        lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents).encode()
        self.text = self.folder / "text.jsonl"
        with self.text.open("wb") as file:
            while file.tell() < 100_000_000:
                file.write(lines)

    def teardown(self, *_):
        shutil.rmtree(self.folder)


class Tokenize(_WithText):
    """100 MB of JSON Lines, of which about a tenth is distinct."""

    params = (["megatron", "llmc"], [1, 2])
    param_names = ("format", "threads")

    def time_tokenize(self, format, threads):
        with tempfile.TemporaryDirectory(dir=self.folder) as output:
            fastbpe.tokenize(self.encoding, self.text, output, format=format, num_threads=threads)

    peakmem_tokenize = time_tokenize


class ReadBack(_WithText):
    params = ([False, True],)
    param_names = ("shuffle",)

    def setup(self, shuffle):
        super().setup()
        fastbpe.tokenize(self.encoding, self.text, self.folder / "shards")

    def time_pack(self, shuffle):
        corpus = fastbpe.Corpus(self.folder / "shards", shuffle=shuffle)
        for _ in fastbpe.Packer(corpus, batch_size=16, seq_len=2048):
            pass
