"""One rank of a real gloo job: python -m tests.support.torch_ranks FOLDER RANK START_METHOD.

Its first run trains unbroken and then stops midway; its second resumes. Every step is a collective, so
a rank with fewer batches than the other would time out.
"""

import datetime
import json
import sys
from itertools import islice
from pathlib import Path

import torch
from torch import distributed

from fastbpe import Corpus
from fastbpe.torch import PackedDataset

STEPS, STOP = 41, 15


def train(loader):
    for batch in loader:
        distributed.barrier()
        yield batch["input_ids"].tolist()


def main(folder, rank, start_method):
    from torchdata.stateful_dataloader import StatefulDataLoader

    from tests.support.encodings import small

    def new_loader():
        return StatefulDataLoader(
            dataset, batch_size=None, num_workers=2, multiprocessing_context=start_method
        )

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
    print(json.dumps(result))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
