"""Two real gloo ranks: python -m tests.support.torch_ranks FOLDER writes FOLDER/START_METHOD-RANK.json.

A first job trains unbroken and then stops midway; a second resumes. Every step is a collective, so a rank
with fewer batches than the other would time out.
"""

import datetime
import json
import multiprocessing
import sys
from itertools import islice
from pathlib import Path

import torch
from torch import distributed
from torchdata.stateful_dataloader import StatefulDataLoader

from fastbpe import Corpus
from fastbpe.torch import PackedDataset
from tests.support.encodings import small

STEPS, STOP = 41, 15
# A fork server's workers get a pickle and no process group, as spawned ones do, but import torch only once.
START_METHODS = ("fork", "forkserver")


def train(loader):
    for batch in loader:
        distributed.barrier()
        yield batch["input_ids"].tolist()


def run_rank(rank, folder, start_method):
    def new_loader():
        return StatefulDataLoader(
            dataset, batch_size=None, num_workers=2, multiprocessing_context=start_method
        )

    multiprocessing.set_forkserver_preload(["fastbpe.torch", "torchdata.stateful_dataloader"])
    # Made before the process group exists, and with no RANK in the environment.
    options = {"batch_size": 2, "seq_len": 8, "labels": "unshifted", "steps": STEPS}
    dataset = PackedDataset(Corpus(folder / "a.jsonl.gz", shuffle=True), encoding=small(), **options)
    distributed.init_process_group(
        "gloo", f"file://{folder}/{start_method}", datetime.timedelta(seconds=600), world_size=2, rank=rank
    )
    checkpoint, loader = folder / f"{rank}.pt", new_loader()
    if checkpoint.exists():
        loader.load_state_dict(torch.load(checkpoint))
        result = {"resumed": list(train(loader))}
    else:
        result = {"unbroken": list(train(new_loader())), "stopped": list(islice(train(loader), STOP))}
        torch.save(loader.state_dict(), checkpoint)
    (folder / f"{start_method}-{rank}.json").write_text(json.dumps(result))
    distributed.destroy_process_group()


if __name__ == "__main__":
    for method in START_METHODS:
        torch.multiprocessing.start_processes(run_rank, (Path(sys.argv[1]), method), 2, start_method="fork")
