"""Ids and files to batches, each beside what it is held against."""

import json
import time
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastbpe
from tests.support import samples, vocabularies

SHAPE = {"batch_size": 8, "seq_len": 2048}
SIZE = SHAPE["batch_size"] * SHAPE["seq_len"]
LAYOUTS = {
    "plain": {},
    "flattened": {"mask_documents": True, "flatten": True},
    "unshifted": {"labels": "unshifted"},
    "best_fit": {"strategy": "best_fit"},
}


def drain(batches):
    deque(batches, maxlen=0)


def fastest(*functions, rounds=5):
    """The best time of each, taken in turns so that noise hits them alike."""
    times = np.zeros((rounds, len(functions)))
    for index in np.ndindex(times.shape):
        start = time.perf_counter()
        functions[index[1]]()
        times[index] = time.perf_counter() - start
    return times.min(axis=0).tolist()


def list_batches(documents):
    """The usual batcher: it pools Python lists, and makes arrays of their fronts."""
    inputs, labels = [], []
    for ids in documents:
        inputs.extend(ids[:-1])
        labels.extend(ids[1:])
        while len(inputs) >= SIZE:
            yield np.array(inputs[:SIZE], np.int64), np.array(labels[:SIZE], np.int64)
            inputs, labels = inputs[SIZE:], labels[SIZE:]


def real_text():
    """About 5 MB."""
    return samples.english() + samples.code("*.py")


def save(path, texts):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": texts}), path, compression="none", row_group_size=1000)
    else:
        path.write_text(
            "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts), "utf-8"
        )
    return path


class PackIds:
    params = (list(LAYOUTS), ["arrays", "lists"])
    param_names = ("layout", "documents")

    def setup(self, layout, documents):
        flat = fastbpe.load(vocabularies.path("gpt2")).encode_flat(real_text())
        self.lists = [ids.tolist() for ids in flat]
        self.documents = list(flat) if documents == "arrays" else self.lists
        self.tokens = len(flat.ids)

    def time_pack(self, layout, documents):
        drain(fastbpe.Packer(self.documents, **SHAPE, **LAYOUTS[layout]))

    def track_nanoseconds_per_token(self, layout, documents):
        """The target is 5 or less: 200 million tokens a second."""
        return 1e9 * fastest(lambda: self.time_pack(layout, documents))[0] / self.tokens

    track_nanoseconds_per_token.unit = "ns"


class PackIdsBaselines:
    def setup(self):
        self.ours = PackIds()
        self.ours.setup("plain", "arrays")
        self.output = [
            array for batch in fastbpe.Packer(self.ours.documents, **SHAPE) for array in batch.values()
        ]

    def share_of(self, baseline):
        ours, theirs = fastest(lambda: self.ours.time_pack("plain", "arrays"), baseline)
        return ours / theirs

    def track_time_over_a_copy_of_the_output(self):
        return self.share_of(lambda: drain(map(np.copy, self.output)))

    def track_time_over_a_list_batcher(self):
        """The target is 0.05 or less."""
        return self.share_of(lambda: drain(list_batches(self.ours.lists)))

    track_time_over_a_copy_of_the_output.unit = track_time_over_a_list_batcher.unit = "ratio"


class Files:
    def setup(self, *_):
        self.folder = TemporaryDirectory()
        self.encoding = fastbpe.load(vocabularies.path("gpt2"))

    def teardown(self, *_):
        self.folder.cleanup()

    def pack(self, corpus, **options):
        drain(fastbpe.Packer(corpus, encoding=self.encoding, eos=self.encoding.eos_id, **SHAPE, **options))


class TextToBatches(Files):
    params = (["jsonl", "parquet"], [False, True], [1, 2])
    param_names = ("format", "shuffle", "threads")

    def setup(self, format, shuffle, threads):
        super().setup()
        self.texts = pa.array(texts := real_text() * 6)
        self.corpus = fastbpe.Corpus(save(Path(self.folder.name, f"a.{format}"), texts), shuffle=shuffle)

    def time_pack(self, format, shuffle, threads):
        self.pack(self.corpus, num_threads=threads)

    def track_time_over_encode_flat(self, format, shuffle, threads):
        """With as many encoding threads each. The target is 2 or less with one, and 1.43 with two."""
        ours, encoder = fastest(
            lambda: self.time_pack(format, shuffle, threads),
            lambda: self.encoding.encode_flat(self.texts, num_threads=threads),
        )
        return ours / encoder

    track_time_over_encode_flat.unit = "ratio"


class Memory(Files):
    params = (["jsonl", "parquet"], [60, 600])
    param_names = ("format", "megabytes")

    def setup(self, format, megabytes):
        super().setup()
        texts = real_text()
        first = save(Path(self.folder.name, f"0.{format}"), texts)
        for number in range(1, round(megabytes * 1e6 / sum(map(len, texts)))):
            first.with_stem(str(number)).hardlink_to(first)

    def peakmem_shuffled_best_fit(self, format, megabytes):
        self.pack(fastbpe.Corpus(self.folder.name, shuffle=True), strategy="best_fit")
