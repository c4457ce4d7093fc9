"""Data is split among ranks and workers once, whatever lies between the files and the loader."""

import warnings
from itertools import chain

import datasets
import pytest
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from fastbpe import Corpus, Packer
from fastbpe.torch import PackedDataset
from tests.support.documents import write
from tests.support.row_texts import ONE_EACH, TEXTS, texts_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork.*:DeprecationWarning"
)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.jsonl", TEXTS)


@pytest.fixture
def on_two_ranks(monkeypatch):
    """Gives all that two ranks read, sorted."""

    def on_two_ranks(read):
        monkeypatch.setenv("WORLD_SIZE", "2")
        found = []
        for rank in range(2):
            monkeypatch.setenv("RANK", str(rank))
            found += read(rank)
        return sorted(found)

    return on_two_ranks


def loaded(dataset, workers=2):
    return DataLoader(dataset, batch_size=None, num_workers=workers)


def stream_of(texts, shards=4):
    return datasets.Dataset.from_dict({"input_ids": texts}).to_iterable_dataset(shards)


def stream_around(corpus):
    def rows():
        yield from ({"input_ids": text} for text in corpus)

    return datasets.IterableDataset.from_generator(rows)


class SplitsItself(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        return iter(TEXTS[worker.id :: worker.num_workers])


# For a path and a rank: the source, and what the user says of it.
SOURCES = {
    "a generator around a corpus": lambda path, _: ((text for text in Corpus(path)), {}),
    "with its ranks": lambda path, rank: (filter(None, Corpus(path, rank=rank, world_size=2)), {}),
    "split by the corpus": lambda path, _: (filter(None, Corpus(path)), {"rank": 0, "world_size": 1}),
    "with other texts": lambda path, _: (chain(filter(TEXTS[50].__gt__, Corpus(path)), TEXTS[50:]), {}),
    "a generator around a stream": lambda *_: ((row for row in stream_of(TEXTS)), {}),
    "a dataset that splits itself": lambda *_: (SplitsItself(), {}),
    "a stream around a corpus": lambda path, _: (stream_around(Corpus(path)), {}),
    "that, split by node": lambda path, r: (split_dataset_by_node(stream_around(Corpus(path)), r, 2), {}),
    "a stream's shard": lambda _, rank: (stream_of(TEXTS).shard(2, rank), {"presharded": True}),
}


@pytest.mark.filterwarnings("ignore:PackedDataset splits its source")
@pytest.mark.parametrize("kind", SOURCES)
def test_a_packed_dataset_reads_each_document_once(path, on_two_ranks, kind):
    def read(rank):
        source, said = SOURCES[kind](path, rank)
        return texts_of(loaded(PackedDataset(source, **said, **ONE_EACH)))

    assert on_two_ranks(read) == TEXTS


def test_a_plain_packer_leaves_the_split_to_the_corpus_inside(path, on_two_ranks):
    assert on_two_ranks(lambda _: texts_of(Packer(filter(None, Corpus(path)), **ONE_EACH))) == TEXTS


def test_datasets_around_a_corpus_reads_each_document_once(path, tmp_path, on_two_ranks):
    def texts(dataset, workers):
        return [row["input_ids"] for row in loaded(dataset, workers)]

    def rows():
        yield from ({"input_ids": text} for text in Corpus(path))

    def cached(rank):
        dataset = datasets.Dataset.from_generator(rows, cache_dir=str(tmp_path / "cache"))
        return texts(dataset.shard(2, rank), 0)

    stream = stream_around(Corpus(path))
    assert on_two_ranks(lambda rank: texts(split_dataset_by_node(stream, rank, 2), 2)) == TEXTS
    with pytest.warns(UserWarning, match="only this rank's share"):
        assert on_two_ranks(lambda _: texts(stream, 0)) == TEXTS
    with pytest.warns(UserWarning, match="all documents"):
        assert on_two_ranks(cached) == TEXTS


def test_the_user_is_asked_about_a_source_that_may_be_a_share(path):
    ranks, stream = {"rank": 1, "world_size": 2}, stream_of(TEXTS)
    for source in (stream.shard(2, 1), datasets.Dataset.from_dict({"input_ids": TEXTS}), iter(TEXTS)):
        with pytest.warns(UserWarning, match="presharded=True"):
            PackedDataset(source, **ranks, **ONE_EACH)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        PackedDataset(stream, **ONE_EACH)
        PackedDataset(stream, presharded=False, **ranks, **ONE_EACH)
        for source in (TEXTS, Corpus(path), split_dataset_by_node(stream, 1, 2)):
            PackedDataset(source, **ranks, **ONE_EACH)


def test_splits_that_cannot_be_reconciled_are_refused(path):
    source = filter(None, Corpus(path, rank=0, world_size=2))
    with pytest.raises(ValueError, match=r"split twice: .*\(0, 2\).*\(1, 4\)"):
        list(PackedDataset(source, rank=1, world_size=4, presharded=False, **ONE_EACH))
    with path.open() as file, pytest.raises(ValueError, match="cannot share an open file"):
        list(loaded(PackedDataset(file, **ONE_EACH)))


def test_workers_do_not_touch_a_streams_shared_epoch():
    def in_epoch(epoch):
        stream = shuffled()
        stream.set_epoch(epoch)
        return [row["input_ids"] for row in stream]

    def shuffled():
        return stream_of(TEXTS[:8]).shuffle(seed=0, buffer_size=4)

    stream = shuffled()
    texts = texts_of(loaded(PackedDataset(stream, steps=48, **ONE_EACH)))
    for worker in range(2):
        assert texts[worker::2] == [
            t for epoch in range(6) for t in in_epoch(epoch)[(worker + epoch) % 2 :: 2]
        ]
    assert stream.epoch == 0
