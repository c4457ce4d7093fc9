"""Rows against megatron-core's GPTDataset on the same shards, and Rows over a trillion tokens.

megatron-core pins much of an environment, so install it in one of its own. Without it, its cases are skipped.
"""

import importlib.util
import random
import shutil
import tempfile
import timeit
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import fastbpe
from fastbpe._shards.shard_formats import SHARD_FORMATS
from tests.support import samples, vocabularies

EOS, SEQ_LEN = 50256, 2048


def _megatron(folder, mask_documents):
    """One epoch from its own builder, at its fastest: memory-mapped, and with no attention mask."""
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=SEQ_LEN,
        blend=([str(path.with_suffix("")) for path in sorted(folder.glob("*.bin"))], None),
        split="1,0,0",
        tokenizer=SimpleNamespace(eod=EOS, eos=EOS, vocab_size=EOS + 1, unique_identifiers="gpt2"),
        reset_position_ids=mask_documents,
        eod_mask_loss=mask_documents,
        reset_attention_mask=False,
        create_attention_mask=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config).build()[0]


def _write_index(path, ends):
    files = SHARD_FORMATS["megatron"].companions("uint16", "", len(ends), ends[-1], lambda: iter([ends]))
    path.write_bytes(b"".join(map(bytes, files[".idx"]())))


class ShuffledRows:
    """Rows of 2,048 from 50M tokens of prose and code, in the page cache. Neither side's start is timed.

    A hundred shards are more than Rows keeps open.
    """

    params = (["fastbpe", "megatron-core"], [1, 100], [False, True])
    param_names = ("library", "shards", "mask_documents")
    timeout = 300

    def setup_cache(self):
        encoding = fastbpe.load(vocabularies.path("gpt2"))
        texts = samples.english() + samples.code("*.py")
        documents = [np.append(encoding.encode_ordinary(text), EOS).astype("<u2") for text in texts]
        documents *= -(-50_000_000 // sum(map(len, documents)))
        for shards in self.params[1]:
            Path(str(shards)).mkdir()
            for number in range(shards):
                np.concatenate(documents[number::shards]).tofile(f"{shards}/{number}.bin")
                ends = np.cumsum(list(map(len, documents[number::shards])))
                _write_index(Path(f"{shards}/{number}.idx"), ends)
        return Path.cwd()

    def setup(self, folder, library, shards, mask_documents):
        if library == "fastbpe":
            paths = f"{folder}/{shards}/*.bin"  # megatron-core leaves its index files in the folder
            self.rows = fastbpe.Rows(paths, seq_len=SEQ_LEN, mask_documents=mask_documents)
        elif importlib.util.find_spec("megatron"):
            self.rows = _megatron(folder / str(shards), mask_documents)
        else:
            raise NotImplementedError("megatron-core is not installed")

    def track_tokens_per_second(self, *_):
        def read():
            for index in range(5000):
                self.rows[index]

        return 5000 * SEQ_LEN / min(timeit.repeat(read, number=1, repeat=3))

    track_tokens_per_second.unit = "tokens/s"


class TrillionTokens:
    """A thousand sparse Megatron shards of 10**9 tokens, with no manifest, so that each is opened."""

    def setup(self):
        self.folder = Path(tempfile.mkdtemp())
        for number in range(1000):
            with open(self.folder / f"{number}.bin", "wb") as file:
                file.truncate(2 * 10**9)
            _write_index(self.folder / f"{number}.idx", np.arange(1, 1001) * 10**6)

    def teardown(self):
        shutil.rmtree(self.folder)

    def time_open_and_read_100_rows(self):
        rows = fastbpe.Rows(self.folder, seq_len=4096, mask_documents=True)
        for index in random.Random(0).sample(range(len(rows)), 100):
            rows[index]

    peakmem_open_and_read_100_rows = time_open_and_read_100_rows
