"""The two layouts, against the libraries that they come from."""

import random
import sys
import types

import numpy as np
import pytest
from torchdata.nodes import IterableWrapper
from transformers import DataCollatorWithFlattening

from fastbpe import Packer
from tests.support.packing_reference import plain, random_documents, random_layout
from tests.support.wheels import wheel


@pytest.fixture
def optimus(monkeypatch):
    """optimus-dl's batcher module, without the framework that it registers itself with."""
    registry = types.SimpleNamespace(RegistryConfigStrict=object)
    transforms = types.SimpleNamespace(BaseTransform=object, MapperConfig=dict, ProcessMapperConfig=dict)
    transforms.register_transform = lambda *_: lambda cls: cls
    module = types.ModuleType("flat_tokens_batcher")
    monkeypatch.setitem(sys.modules, "optimus_dl.core.registry", registry)
    monkeypatch.setitem(sys.modules, "optimus_dl.modules.data.transforms", transforms)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with wheel("optimus-dl==0.2.6") as archive:
        exec(archive.read("optimus_dl/modules/data/transforms/flat_tokens_batcher.py"), module.__dict__)
    return module


def test_the_default_layout_is_that_of_optimus_dl(optimus):
    rng = random.Random(1)
    for _ in range(200):
        records, options = [{"input_ids": ids} for ids in random_documents(rng, 40)], random_layout(rng)
        oracle = optimus.FlatTokensBatcherNode(
            IterableWrapper(records), optimus.FlatTokensBatcherConfig(**options)
        )
        batches = plain(Packer(records, **options))
        assert batches
        assert batches == plain(oracle), options


def test_the_unshifted_layout_is_that_of_transformers():
    collate = DataCollatorWithFlattening(
        return_tensors="np", return_flash_attn_kwargs=True, return_seq_idx=True
    )
    rng = random.Random(2)
    for _ in range(100):
        records = [{"input_ids": ids} for ids in [*random_documents(rng, 10), [5]]]
        for record in records:
            record["mask"] = [rng.random() < 0.8 for _ in record["input_ids"]]
            record["labels"] = np.where(record["mask"], record["input_ids"], -100).tolist()
        size = sum(len(record["input_ids"]) for record in records)
        packer = Packer(records, max_tokens=size, flatten=True, labels="unshifted", mask_field="mask")
        filled = [record for record in records if record["input_ids"]]  # only newer collators skip the others
        assert plain(packer) == plain([collate(filled)])
