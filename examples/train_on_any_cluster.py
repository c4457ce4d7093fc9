"""Trains a tiny model on a mix of text files, and resumes on another number of processes.

    torchrun --nproc-per-node 2 examples/train_on_any_cluster.py web=0.7 code=0.3 --steps 50 --checkpoint run
    torchrun --nproc-per-node 3 examples/train_on_any_cluster.py web=0.5 code=0.5 --steps 99 --checkpoint run

`web` and `code` are files, folders or globs, and the numbers are their shares of the tokens. The second run
goes on where the first stopped, in each source. It needs torch and transformers.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from train_from_text import SEQ_LEN, tiny_model

import fastbpe
from fastbpe.torch import PackedDataset


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sources", nargs="+", metavar="PATH=WEIGHT", help="the documents are under 'text'")
    parser.add_argument("--encoding", default="gpt2")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=2, help="rows for each process")
    parser.add_argument("--checkpoint", type=Path, help="saved every 50 steps and at the last")
    args = parser.parse_args(arguments)

    weights = {path: float(weight) for path, weight in (source.rsplit("=", 1) for source in args.sources)}
    mix = fastbpe.Mix({path: fastbpe.Corpus(path, shuffle=True) for path in weights}, weights=weights)
    encoding = fastbpe.load(args.encoding)
    data = PackedDataset(
        mix,
        order="global",
        encoding=encoding,
        eos=encoding.eos_id,
        batch_size=args.batch_size,
        seq_len=SEQ_LEN,
        labels="unshifted",
        steps=args.steps,
    )
    model = tiny_model(encoding.n_vocab)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    parts = {"model": model, "optimizer": optimizer, "data": data}
    if args.checkpoint and args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint).items():
            parts[name].load_state_dict(state)

    if "RANK" in os.environ:  # under torchrun
        distributed.init_process_group("gloo")
        model = DistributedDataParallel(model)
    leads = not distributed.is_initialized() or distributed.get_rank() == 0

    for step, batch in enumerate(data, data.stats["batches"] + 1):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not leads:
            continue
        print(f"step {step} loss {loss.item():.4f}")
        # The data's state is the same on every rank, so one copy is enough.
        if args.checkpoint and (step % 50 == 0 or step == args.steps):
            partial = args.checkpoint.with_suffix(".partial")
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(args.checkpoint)

    if leads:
        print(data.source_stats)
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
