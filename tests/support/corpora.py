"""Random corpora on any store, and the ways in which a cluster reads one."""

import json
import pickle
import random
import warnings
from dataclasses import dataclass
from itertools import islice

import datasets
import numpy as np
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

import fastbpe
from fastbpe.torch import PackedDataset
from tests.support.documents import COMPRESSORS, jsonl, table, write
from tests.support.encodings import small
from tests.support.shards import FORMATS as SHARD_FORMATS

EOS, PAD = 256, 257
ENCODING = small(specials={"<eos>": EOS, "<pad>": PAD})  # an id for each byte
PACKING = {"encoding": ENCODING, "eos": EOS, "pad": PAD, "batch_size": 32, "seq_len": 256, "num_threads": 1}
PACKING |= {"strategy": "best_fit", "labels": "unshifted", "drop_last": False}  # documents stay whole

_TEXT = {
    "jsonl": jsonl,
    "json": lambda texts: json.dumps([{"text": text} for text in texts], indent=1),
    "csv": table,
    "tsv": lambda texts: table(texts, "\t"),
    "txt": "<|doc|>".join,
}
_OPTIONS = {"txt": {"separator": "<|doc|>"}, "csv": {"dialect": "excel"}, "tsv": {"dialect": "excel"}}
FORMATS = [*_TEXT, "parquet", "arrow", "arrows", *SHARD_FORMATS]
COMPRESSIONS = ["", "", "", *COMPRESSORS]
WRAPPERS = ["corpus", "packer", "dataset", "global", "generator", "datasets"]


def spread(seed, **choices):
    """One of each list of choices. Seeds in a row use all of a list before any of it comes again."""
    picks = {}
    for name, values in choices.items():
        turn, index = divmod(seed, len(values))
        picks[name] = random.Random(f"{name} {turn}").sample(values, len(values))[index]
    return picks


def random_texts(rng, count):
    words = ["word", "é", "中文", "😀", '"', ",", "\n", "\t", "\\", " ", "\u2028"]
    texts = [f"{number}:{''.join(rng.choices(words, k=rng.randrange(50)))}." for number in range(count)]
    return texts + texts[:2]  # equal documents are not repeats


def save(folder, texts, format, compression, rng):
    """Saves the texts in files of uneven sizes, and returns the options that Corpus needs."""
    folder.mkdir()
    if format in SHARD_FORMATS:
        source = write(folder.with_suffix(".jsonl"), texts)
        size = max(source.stat().st_size // 3, 10_000)
        fastbpe.tokenize(ENCODING, source, folder, format=format, eos=EOS, shard_size=size, num_threads=1)
        return {}
    cuts = [
        0,
        *sorted(rng.sample(range(1, len(texts)), min(rng.choice([0, 1, 2, 3, 3, 34]), len(texts) - 1))),
        len(texts),
    ]
    for number in range(len(cuts) - 1):
        part, path = texts[cuts[number] : cuts[number + 1]], folder / f"{number}.{format}"
        if format in _TEXT:
            content = COMPRESSORS.get(compression, bytes)(_TEXT[format](part).encode())
            path.with_name(path.name + compression).write_bytes(content)
        else:
            write(path, part, rows=rng.choice([50, 300, 5000]))
    return _OPTIONS.get(format, {})


def text_of(document):
    if isinstance(document, str):
        return document
    ids = np.asarray(document)
    return ids[ids < EOS].astype(np.uint8).tobytes().decode()


def texts_in(item):
    """The documents in a batch, or a document alone."""
    if not isinstance(item, dict):
        return [text_of(item)]
    ids = np.asarray(item["input_ids"]).ravel()
    return [text for text in map(text_of, np.split(ids, np.flatnonzero(ids >= EOS))) if text]


class _Wrapped(IterableDataset):
    """A user's own dataset around a Corpus."""

    def __init__(self, corpus):
        self.corpus = corpus

    def __iter__(self):
        return (text_of(document) for document in self.corpus)


def _rows(corpus):
    yield from ({"text": text_of(document)} for document in corpus)


@dataclass
class Reading:
    """How each rank reads. Ranks come from the environment, as under torchrun."""

    url: str
    options: dict
    wrapper: str
    workers: int

    def loader(self):
        corpus = pickle.loads(pickle.dumps(fastbpe.Corpus(self.url, **self.options)))
        if self.wrapper == "corpus":
            return DataLoader(_Wrapped(corpus), None, num_workers=self.workers) if self.workers else corpus
        if self.wrapper == "packer":
            return fastbpe.Packer(corpus, **PACKING)
        if self.wrapper == "dataset":
            dataset = PackedDataset(corpus, **PACKING)
        elif self.wrapper == "global":
            dataset = PackedDataset(corpus, order="global", **PACKING)
        elif self.wrapper == "generator":
            dataset = PackedDataset(_Wrapped(corpus), presharded=False, **PACKING)
        else:
            stream = datasets.IterableDataset.from_generator(_rows, gen_kwargs={"corpus": corpus})
            dataset = PackedDataset(stream, field="text", presharded=False, **PACKING)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torchdata's, about torch
            return StatefulDataLoader(dataset, batch_size=None, num_workers=self.workers)

    def texts(self, stop=None):
        """One rank's documents. With `stop`, new objects resume from a checkpoint after so many batches."""
        loader = self.loader()
        items = iter(loader)
        if stop is not None and self.wrapper != "corpus":
            first = list(islice(items, stop))
            yield from (text for batch in first for text in texts_in(batch))
            if len(first) == stop:
                state = pickle.dumps(loader.state_dict())
                loader = self.loader()
                loader.load_state_dict(pickle.loads(state))
                items = iter(loader)
        for item in items:
            yield from texts_in(item)
