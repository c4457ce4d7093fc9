"""Text to shards, and shards to batches. ../tokenize_race.py races the whole command against others."""

import gzip
import json
import shutil
import tempfile
import time
from pathlib import Path

import fastbpe
from fastbpe._documents.compression import compression_module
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


class SerialShare(_WithText):
    def setup(self):
        super().setup()
        fastbpe.tokenize(self.encoding, [{"text": "It imports once."}], self.folder / "first")

    def track_cpu_of_the_calling_thread(self):
        """It puts the blocks in order and copies their ids, so its share bounds the gain from more cores."""
        own, whole = time.thread_time(), time.process_time()
        fastbpe.tokenize(self.encoding, self.text, self.folder / "shards", num_threads=2)
        return (time.thread_time() - own) / (time.process_time() - whole)

    track_cpu_of_the_calling_thread.unit = "share"


class Compressed(_WithText):
    params = (["gzip", "zstd"],)
    param_names = ("compression",)

    def setup(self, compression):
        super().setup()
        compress = gzip.compress if compression == "gzip" else compression_module("zstd", "a test").compress
        self.text.write_bytes(compress(self.text.read_bytes(), 3))

    def time_tokenize(self, compression):
        with tempfile.TemporaryDirectory(dir=self.folder) as output:
            fastbpe.tokenize(self.encoding, self.text, output)


class SmallFiles:
    """10,000 files of 2,000 characters. More threads must not be slower."""

    params = (["txt", "jsonl"], [1, 2, 16])
    param_names = ("suffix", "threads")

    def setup(self, suffix, threads):
        self.folder = Path(tempfile.mkdtemp())
        self.encoding, text = fastbpe.load(vocabularies.path("gpt2")), "".join(samples.english())
        for number in range(10_000):
            part = text[(start := number * 2000 % (len(text) - 2000)) : start + 2000]
            content = part if suffix == "txt" else json.dumps({"text": part})
            (self.folder / f"{number}.{suffix}").write_bytes(content.encode())

    def teardown(self, *_):
        shutil.rmtree(self.folder)

    def time_tokenize(self, suffix, threads):
        with tempfile.TemporaryDirectory() as output:
            fastbpe.tokenize(self.encoding, self.folder, output, num_threads=threads)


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
