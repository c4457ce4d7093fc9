"""Real gloo jobs on loopback: python -m tests.support.gloo_jobs FOLDER writes FOLDER/JOB-RANK.json.

Importing torch and transformers takes longer than the jobs do, so one process imports them and forks
the ranks of every job.
"""

import datetime
import json
import multiprocessing
import os
import sys
from itertools import islice
from pathlib import Path

import datasets
import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator, DataLoaderConfiguration
from torch import distributed
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from fastbpe import Corpus
from fastbpe.torch import PackedDataset
from tests.support.encodings import small

STEPS, STOP = 12, 4


def rows_of(input_ids):
    return [bytes(row).decode() for row in input_ids.tolist()]


def one_row_each(source, **options):
    """With one id a byte, each document of eight digits is one row."""
    shape = {"batch_size": 2, "seq_len": 8, "labels": "unshifted"}
    return PackedDataset(source, encoding=small(), **shape | options)


def refusal(action):
    try:
        action()
    except (ValueError, RuntimeError) as error:
        return str(error)


class Numbers(IterableDataset):
    def __init__(self, corpus):
        self.corpus = corpus

    def __iter__(self):
        return map(int, self.corpus)


def with_accelerate(corpus):
    def prepared(dataset, batch_size=None, num_workers=0, **configuration):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration))
        return accelerator.prepare(DataLoader(dataset, batch_size=batch_size, num_workers=num_workers))

    def read(loader):
        return [rows_of(batch["input_ids"]) for batch in loader]

    def numbers():
        yield from ({"number": int(text)} for text in corpus)

    stepped = prepared(one_row_each(corpus, steps=15))
    stream = datasets.IterableDataset.from_generator(numbers)
    return {
        "plain": read(prepared(one_row_each(corpus))),
        "workers": read(prepared(one_row_each(corpus), num_workers=2)),
        "generator": read(prepared(one_row_each((text for text in corpus), presharded=False))),
        "not split by us": read(prepared(one_row_each(corpus, rank=0, world_size=1))),
        "global": read(prepared(one_row_each(corpus, order="global"))),
        "global, not prepared": read(one_row_each(corpus, order="global")),
        "padded": read(prepared(one_row_each(corpus, batch_size=3, drop_last=False, pad=32))),
        "length": len(stepped),
        "resumed": read(Accelerator(cpu=True).skip_first_batches(stepped, 12)),
        "unbroken": read(stepped),
        "corpus": [batch.tolist() for batch in prepared(Numbers(corpus), 2)],
        "corpus on each rank": [b.tolist() for b in prepared(Numbers(corpus), 2, dispatch_batches=False)],
        "corpus in a stream": [batch["number"].tolist() for batch in prepared(stream, 2, num_workers=2)],
        "flattened": refusal(lambda: read(prepared(one_row_each(corpus, flatten=True)))),
        "presharded": refusal(lambda: read(prepared(one_row_each(corpus, presharded=True)))),
        "stateful": refusal(lambda: prepared(one_row_each(corpus), use_stateful_dataloader=True)),
    }


def with_trainer(corpus, output):
    def train(steps, checkpoint=None, labels="unshifted", order=None, **arguments):
        sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
        model, seen = LlamaForCausalLM(LlamaConfig(vocab_size=256, **sizes)), []
        model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: seen.append(rows_of(ids[0])))
        arguments = {"save_strategy": "no", "num_train_epochs": 1, "disable_tqdm": True, **arguments}
        arguments = TrainingArguments(output, use_cpu=True, per_device_train_batch_size=2, **arguments)
        dataset = one_row_each(corpus, steps=steps, labels=labels, order=order)
        Trainer(model, arguments, train_dataset=dataset).train(checkpoint)
        return seen

    return {
        "plain": train(10),
        "global": train(10, order="global", dataloader_num_workers=2),
        "workers": train(10, dataloader_num_workers=2),
        "on each rank": train(10, accelerator_config={"dispatch_batches": False}),
        "unbroken": train(16, save_strategy="steps", save_steps=6, gradient_accumulation_steps=2),
        "resumed": train(16, str(output / "checkpoint-6"), gradient_accumulation_steps=2),
        "shifted": refusal(lambda: train(10, labels="shifted")),
    }


def with_distributed_checkpoint(corpus, folder):
    first, second = one_row_each(corpus, steps=9), one_row_each(corpus, steps=9)
    batches = iter(first)
    list(islice(batches, 4))
    dcp.save({"data": first}, checkpoint_id=folder)
    dcp.load({"data": second}, checkpoint_id=folder)
    return {
        "unbroken": [rows_of(batch["input_ids"]) for batch in batches],
        "resumed": [rows_of(batch["input_ids"]) for batch in second],
    }


def frameworks(folder):
    corpus = Corpus(folder / "numbers.jsonl", shuffle=True)
    return {
        "accelerate": with_accelerate(corpus),
        "trainer": with_trainer(corpus, folder / "trainer"),
        "checkpoint": with_distributed_checkpoint(corpus, folder / "checkpoint"),
    }


def trained(source, steps, load=None, save=None):
    """Trains a bigram model on six rows a step, with a worker. Gives this rank's rows, and the weights."""
    torch.manual_seed(0)
    model, rows = torch.nn.Embedding(256, 256), []
    shape = {"batch_size": 6 // distributed.get_world_size(), "seq_len": 8}
    dataset = PackedDataset(source, encoding=small(), eos=0, order="global", steps=steps, **shape)
    loader = StatefulDataLoader(dataset, batch_size=None, num_workers=1)
    if load:
        dcp.load({"model": model, "data": loader}, checkpoint_id=load)
    parallel, optimizer = DistributedDataParallel(model), torch.optim.SGD(model.parameters(), 1.0)
    for batch in loader:
        optimizer.zero_grad()
        cross_entropy(parallel(batch["input_ids"]).flatten(0, 1), batch["labels"].flatten()).backward()
        optimizer.step()
        rows.append(batch["input_ids"].tolist())
        if save and len(rows) == STOP:
            dcp.save({"model": model, "data": loader}, checkpoint_id=save)
    return {"rows": rows, "weights": model.weight[ord("0"), 48:58].tolist()}


def elastic(folder):
    """Two ranks train without a break and save on the way. Any other number resumes."""
    found = {}
    for name in ("numbers.jsonl", "shards"):
        use = "save" if distributed.get_world_size() == 2 else "load"
        found[name] = trained(Corpus(folder / name, shuffle=True), STEPS, **{use: folder / f"{name}.saved"})
    return found


def run_rank(job, folder, rank, world_size):
    name = f"{job.__name__}{world_size}"
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size), OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=300)
    distributed.init_process_group("gloo", f"file://{folder}/{name}", timeout, world_size, rank)
    (folder / f"{name}-{rank}.json").write_text(json.dumps(job(folder)))
    distributed.barrier()
    distributed.destroy_process_group()


def launch(job, folder, world_size):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(job, folder, r, world_size)) for r in range(world_size)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * world_size


if __name__ == "__main__":
    launch(frameworks, Path(sys.argv[1]), 2)
    for ranks in (2, 1, 3):
        launch(elastic, Path(sys.argv[1]), ranks)
