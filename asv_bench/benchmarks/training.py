"""Training, and encoding with what it makes. ../training.py compares it with other trainers."""

import fastbpe
from tests.support import samples

METHODS = ["bpe", "superbpe", "boundless", "bne"]


def texts():
    return samples.english() + samples.code() + samples.chinese() + samples.multilingual()


class Train:
    params = (METHODS,)
    param_names = ("method",)

    def setup(self, method):
        self.texts = texts()

    def time_read(self, method):
        fastbpe.Trainer(self.texts, method=method, num_threads=1)

    def time_train(self, method):
        fastbpe.train(self.texts, 8192, method=method, num_threads=1)

    def peakmem_train(self, method):
        self.time_train(method)


class Replay:
    params = (["batch", "one by one"],)
    param_names = ("way",)
    number = 1  # a trainer takes a merge only once
    repeat = (2, 5, 10.0)
    warmup_time = 0

    def setup(self, way):
        teacher, self.trainer = fastbpe.Trainer(texts()), fastbpe.Trainer(texts())
        teacher.train(256 + 2500)
        self.lists = [teacher.merges] if way == "batch" else [[merge] for merge in teacher.merges]

    def time_apply_merges(self, way):
        for merges in self.lists:
            self.trainer.apply_merges(merges)


class Trained:
    """On documents that training did not see."""

    params = (METHODS,)
    param_names = ("method",)

    def setup(self, method):
        self.encoding, self.unseen = fastbpe.train(texts()[::2], 8192, method=method), texts()[1::2]

    def time_encode(self, method):
        self.encoding.encode_flat(self.unseen, num_threads=1)

    def track_bytes_per_token(self, method):
        return sum(len(text.encode()) for text in self.unseen) / len(
            self.encoding.encode_flat(self.unseen).ids
        )

    track_bytes_per_token.unit = "bytes"
