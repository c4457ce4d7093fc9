"""Rows with PyTorch's samplers and loaders, and with transformers' Trainer."""

import numpy as np
import pytest
import torch
import transformers
from torch.utils.data import DataLoader, DistributedSampler, Subset

from fastbpe import Rows
from tests.support.foreign_shards import write_shard

DOCUMENTS = [list(range(first, first + 5)) for first in range(0, 100, 5)]


@pytest.fixture
def shards(tmp_path):
    write_shard(tmp_path / "shards" / "a", "datatrove", DOCUMENTS)
    return tmp_path / "shards"


def test_any_number_of_ranks_and_workers_resume_one_order(shards):
    rows = Rows(shards, seq_len=4, length=48)
    wanted = [
        row["input_ids"].tolist() for row in rows
    ]  # which leaves a file open for the workers to inherit

    def steps(done, ranks, batch_size, **options):
        rest = Subset(rows, range(done, len(rows)))
        samplers = [DistributedSampler(rest, ranks, rank, shuffle=False) for rank in range(ranks)]
        loaders = [DataLoader(rest, batch_size, sampler=sampler, **options) for sampler in samplers]
        for batches in zip(*loaders, strict=True):
            yield from torch.stack([batch["input_ids"] for batch in batches], 1).flatten(0, 1).tolist()

    assert list(steps(0, 2, 3, num_workers=2, multiprocessing_context="fork")) == wanted
    assert list(steps(12, 3, 4)) == wanted[12:]


def trainer(rows, folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=100, initializer_range=1.0, use_cache=False, **sizes)
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=len(rows),
        num_train_epochs=1,
        learning_rate=0,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    return transformers.Trainer(transformers.LlamaForCausalLM(config), arguments, train_dataset=rows)


@pytest.mark.filterwarnings("error:Trainer is reading")
@pytest.mark.parametrize("masked", [False, True])
def test_trainers_loss_is_that_of_predicting_each_next_id(shards, tmp_path, masked):
    """With masks, it is the loss of each document on its own."""
    run = trainer(Rows(shards, seq_len=10, labels="unshifted", mask_documents=masked), tmp_path)
    ids = torch.tensor(np.reshape(DOCUMENTS, (-1, 5 if masked else 10)))
    wanted = torch.nn.functional.cross_entropy(run.model(ids).logits[:, :-1].transpose(1, 2), ids[:, 1:])
    assert run.train().training_loss == pytest.approx(wanted.item(), rel=1e-5)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: Subset(rows, range(4))])
def test_labels_that_trainer_would_shift_again_are_told(shards, tmp_path, wrap):
    rows = wrap(Rows(shards, seq_len=10))
    with pytest.warns(UserWarning, match="pass labels='unshifted'"):
        trainer(rows, tmp_path).train()
