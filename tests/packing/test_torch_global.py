"""PackedDataset in the global order: one sequence of rows and one state, for any ranks and workers."""

from itertools import islice

import pytest
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from fastbpe import Corpus, Mix, Packer
from fastbpe.torch import PackedDataset
from tests.support.documents import write
from tests.support.row_texts import ONE_EACH, TEXTS, texts_of

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create",
    "ignore:.*fork.*:DeprecationWarning",
    "ignore:.set_vital",
    "ignore:torch.distributed is disabled",
)


@pytest.fixture(params=["corpus", "mix", "generator"])
def new(request, tmp_path):
    """Makes a dataset, or a Packer, with six rows in a step."""
    path = write(tmp_path / "a.jsonl", TEXTS)

    def new(rank=0, world_size=1, kind=PackedDataset, **options):
        source = Corpus(path, shuffle=True)
        if request.param == "mix":
            source = Mix({"a": source, "b": ["abcdefgh", "ijklmnop"]}, weights={"a": 3, "b": 1})
        elif request.param == "generator":
            source, options = (
                filter(None, source),
                options | ({} if kind is Packer else {"presharded": False}),
            )
        options = ONE_EACH | {"batch_size": 6 // world_size, "steps": 12} | options
        return kind(source, order="global", rank=rank, world_size=world_size, **options)

    return new


def stateful(dataset, workers, state=None):
    loader = StatefulDataLoader(dataset, batch_size=None, num_workers=workers)
    loader.load_state_dict(state or {})
    return loader


def in_order(ranks):
    return texts_of(batch for step in zip(*ranks, strict=True) for batch in step)


def test_rows_and_provenance_do_not_depend_on_ranks_or_workers(new):
    whole = list(new(kind=Packer, provenance=True))
    ranks = [list(DataLoader(new(r, 2, provenance=True), None, num_workers=1 + r)) for r in range(2)]
    assert in_order(ranks) == texts_of(whole)
    for rank in range(2):
        packer = new(rank, 2, kind=Packer, provenance=True)
        assert [batch["provenance"] for batch in ranks[rank]] == [batch["provenance"] for batch in packer]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loaders_state_resumes_on_other_ranks_batch_sizes_and_workers(new, workers):
    rows, loader = texts_of(new(kind=Packer)), stateful(new(1, 2), workers)
    list(islice(loader, 3))
    state = loader.state_dict()
    assert in_order([stateful(new(rank, 3), workers, state) for rank in range(3)]) == rows[18:]
    assert texts_of(stateful(new(batch_size=5), workers, state)) == rows[18 : 18 + 9 * 5]
    other = new()
    other.load_state_dict(state)
    assert texts_of(DataLoader(other, None, num_workers=1)) == rows[18:]


@pytest.mark.parametrize("workers", [None, 0, 2])
def test_a_state_goes_through_distributed_checkpoint(new, tmp_path, workers):
    first, second = (d if workers is None else stateful(d, workers) for d in (new(1, 2), new()))
    list(islice(first, 5))
    dcp.save({"data": first}, checkpoint_id=tmp_path / "saved")
    dcp.load({"data": second}, checkpoint_id=tmp_path / "saved")
    assert texts_of(second) == texts_of(new(kind=Packer))[30:]


def test_all_ranks_have_the_same_state_and_counts(new):
    first, second = new(0, 2), new(1, 2)
    for _ in zip(first, second, strict=True):
        assert (first.state_dict(), first.source_stats) == (second.state_dict(), second.source_stats)
    assert first.stats["batches"] == 12


def test_a_skip_reaches_the_workers(tmp_path):
    dataset = PackedDataset(Corpus(write(tmp_path / "a.jsonl", TEXTS)), order="global", **ONE_EACH)
    dataset.skip(90)
    assert texts_of(DataLoader(dataset, None, num_workers=2)) == TEXTS[90:]


def test_a_source_that_is_one_ranks_share_is_refused():
    with pytest.raises(ValueError, match="cannot be presharded"):
        PackedDataset(TEXTS, order="global", presharded=True, **ONE_EACH)
