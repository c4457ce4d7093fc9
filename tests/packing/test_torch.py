import json
import multiprocessing
import os
import pickle
import runpy
import subprocess
import sys
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from fastbpe import Corpus, Packer, UnsupportedError
from fastbpe.torch import PackedDataset
from tests.support import samples, torch_ranks, vocabularies
from tests.support.documents import numbered, write
from tests.support.encodings import small
from tests.support.packing_reference import plain
from tests.support.row_texts import ONE_EACH, TEXTS, texts_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork.*:DeprecationWarning", "ignore:.set_vital"
)

ROOT = Path(__file__).parents[2]
EXAMPLE = str(ROOT / "examples" / "train_from_text.py")


def test_the_batches_are_the_packers_as_tensors():
    options = {"encoding": small(), "max_tokens": 20, "flatten": True, "mask_documents": True}
    batches = list(DataLoader(PackedDataset(TEXTS, **options), batch_size=None))
    assert plain(batches) == plain(Packer(TEXTS, **options))
    assert [key for key, value in batches[0].items() if not torch.is_tensor(value)] == ["max_seqlen"]


@pytest.mark.filterwarnings("ignore:PackedDataset splits its source")
@pytest.mark.parametrize(
    "kind", ["a.jsonl", "a.jsonl.zst", "a.parquet", "list", "dataset", "stream", "split"]
)
def test_each_document_is_read_once_by_ranks_and_workers(tmp_path, monkeypatch, kind):
    import datasets.distributed

    dataset = datasets.Dataset.from_dict({"input_ids": TEXTS})
    stream = dataset.to_iterable_dataset(1)
    shares = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        split = datasets.distributed.split_dataset_by_node(stream, rank, 2)
        sources = {"list": TEXTS, "dataset": dataset, "stream": stream, "split": split}
        source = sources[kind] if kind in sources else Corpus(write(tmp_path / kind, TEXTS, rows=1000))
        shares.append(texts_of(DataLoader(PackedDataset(source, **ONE_EACH), batch_size=None, num_workers=2)))
    assert sorted(shares[0] + shares[1]) == TEXTS
    assert abs(len(shares[0]) - len(shares[1])) <= 3


def test_a_fork_servers_worker_takes_its_parents_rank(monkeypatch):
    context = multiprocessing.get_context("forkserver")
    (early := context.Process(target=int)).start()  # the server keeps the environment of this moment
    early.join()
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    dataset = PackedDataset(TEXTS, **ONE_EACH)
    assert texts_of(DataLoader(dataset, None, num_workers=1, multiprocessing_context=context)) == TEXTS[1::2]


@pytest.mark.parametrize(("workers", "steps"), [(0, 7), (3, 7), (3, 2)])
def test_steps_are_exact_even_with_fewer_documents_than_readers(tmp_path, workers, steps):
    for rank, source in enumerate([TEXTS[:2], Corpus(write(tmp_path / "a.jsonl", TEXTS[:1]))]):
        dataset = PackedDataset(source, rank=rank, world_size=3, steps=steps, **ONE_EACH)
        loader = DataLoader(dataset, batch_size=None, num_workers=workers)
        assert len(list(loader)) == len(loader) == steps


@pytest.mark.parametrize("target", ["dataset", "corpus"])
def test_set_epoch_reaches_persistent_workers(tmp_path, target):
    path, orders = write(tmp_path / "a.jsonl", TEXTS), []
    corpus = Corpus(path, shuffle=True)
    dataset, other = PackedDataset(corpus, **ONE_EACH), PackedDataset(Corpus(path, shuffle=True), **ONE_EACH)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    for epoch in (0, 1, 0):
        (dataset if target == "dataset" else corpus).set_epoch(epoch)
        orders.append(texts_of(loader))
    other.set_epoch(1)
    assert orders[0] == orders[2] != orders[1] == texts_of(DataLoader(other, batch_size=None, num_workers=2))
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        dataset.state_dict()


@pytest.mark.parametrize(
    ("workers", "persistent", "target"),
    [
        (0, False, "dataset"),
        (2, False, "dataset"),
        (2, True, "dataset"),
        (0, False, "corpus"),
        (2, True, "corpus"),
    ],
)
def test_a_stateful_loader_resumes_within_and_between_epochs(tmp_path, workers, persistent, target):
    def train(state=None, first_epoch=0):
        corpus = Corpus(path, shuffle=True)
        dataset = PackedDataset(corpus, encoding=small(), batch_size=1, seq_len=100, drop_last=False)
        loader = StatefulDataLoader(
            dataset, batch_size=None, num_workers=workers, persistent_workers=persistent
        )
        if state:
            loader.load_state_dict(state)
        for epoch in range(first_epoch, 2):
            (dataset if target == "dataset" else corpus).set_epoch(epoch)
            for batch in loader:
                yield plain([batch]), loader.state_dict(), epoch
            yield [], loader.state_dict(), epoch + 1

    # The long document keeps one worker going after the other has ended.
    path = write(tmp_path / "a.jsonl", [*numbered(6), "é" * 50 + "\0" * 20, "x" * 400])
    log = list(train())
    end = next(i for i, (batch, *_) in enumerate(log) if not batch)
    for stop in (0, end - 2, end - 1, end, end + 2):
        resumed = [batch for batch, *_ in train(*log[stop][1:]) if batch]
        assert resumed == [batch for batch, *_ in log[stop + 1 :] if batch], stop


def test_one_processs_state_is_refused_by_workers():
    dataset = PackedDataset(TEXTS, **ONE_EACH)
    assert texts_of(islice(dataset, 3)) == TEXTS[:3]
    dataset.load_state_dict(dataset.state_dict())
    with pytest.raises(ValueError, match="workers was 1 and is 2"):
        list(DataLoader(dataset, batch_size=None, num_workers=2))
    assert texts_of(dataset) == TEXTS[3:]


def test_two_gloo_ranks_stop_and_resume(tmp_path):
    write(tmp_path / "a.jsonl.gz", TEXTS)
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", "tests.support.torch_ranks", tmp_path]
    subprocess.run(command, cwd=ROOT, env=loopback, check=True, timeout=900)
    first, second = (
        [json.loads((tmp_path / f"{method}-{rank}.json").read_text()) for rank in range(2)]
        for method in torch_ranks.START_METHODS
    )
    for before, after in zip(first, second, strict=True):
        assert (len(before["unbroken"]), len(before["stopped"])) == (torch_ranks.STEPS, torch_ranks.STOP)
        assert before["stopped"] + after["resumed"] == before["unbroken"]
    # 164 rows are one epoch and a part of the next.
    seen = Counter(bytes(row).decode() for rank in first for batch in rank["unbroken"] for row in batch)
    assert (sorted(seen), set(seen.values())) == (TEXTS, {1, 2})


def test_the_example_learns_and_resumes(tmp_path, capsys):
    def losses(*options):
        main([str(tmp_path / "a.jsonl"), "--encoding", str(vocabularies.path("gpt2")), *map(str, options)])
        return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]

    main = runpy.run_path(EXAMPLE)["main"]
    write(tmp_path / "a.jsonl", samples.english()[0].split("\n\n")[:4])
    unbroken = losses("--steps", 8)
    assert unbroken[-1] < unbroken[0] - 0.5
    resumed = [
        loss for steps in (3, 8) for loss in losses("--steps", steps, "--checkpoint", tmp_path / "run.pt")
    ]
    assert resumed == pytest.approx(unbroken, abs=1e-3)


@pytest.mark.parametrize("flatten", [False, True])
def test_a_packed_loss_is_that_of_the_documents_one_by_one(flatten):
    model = runpy.run_path(EXAMPLE)["tiny_model"](256).double()
    for weights in model.parameters():  # so that attending to another document would show
        torch.nn.init.normal_(weights)
    text = samples.english()[0].encode()
    documents = [list(text[start:stop]) for start, stop in pairwise([0, 30, 37, 60, 62, 100, 115])]
    options = {
        "batch_size": 2,
        "seq_len": 64,
        "labels": "unshifted",
        "strategy": "best_fit",
        "drop_last": False,
    }
    (batch,) = PackedDataset(documents, flatten=flatten, **options)
    alone = [
        model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() * (len(ids) - 1)
        for ids in documents
    ]
    expected = pytest.approx(sum(alone) / sum(len(ids) - 1 for ids in documents), rel=1e-5)
    assert model(**batch).loss.item() == expected
    assert model(batch["input_ids"], labels=batch["labels"]).loss.item() != expected


class Labelled(PackedDataset):
    def __init__(self, label, **options):
        super().__init__(TEXTS, **ONE_EACH, **options)
        self.label = label


def test_a_pickled_dataset_keeps_its_share_its_epoch_and_a_subclasses_attributes():
    dataset = Labelled("mine", rank=1, world_size=4)
    dataset.set_epoch(1)
    twin = pickle.loads(data := pickle.dumps(dataset))
    assert b"fastbpe._" not in data
    assert (twin.label, texts_of(twin)) == ("mine", TEXTS[2::4])
    twin.set_epoch(2)
    assert twin._shared.is_shared() and texts_of(dataset) == TEXTS[2::4] != texts_of(twin)
    with pytest.raises(UnsupportedError, match="PackedDataset has format 2"):
        twin.__setstate__(twin.__getstate__() | {"format": 2})


def test_a_frozen_pickle_of_format_1():
    dataset = pickle.loads((ROOT / "tests" / "data" / "dataset-format-1.pickle").read_bytes())
    assert [batch["input_ids"].tolist() for batch in dataset] == [[[3, 4]], [[7, 8]]]
