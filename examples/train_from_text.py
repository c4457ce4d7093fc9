"""Trains a tiny transformers model on the CPU, straight from JSON Lines.

    python examples/train_from_text.py 'data/*.jsonl' --steps 100 --checkpoint run.pt

Stop it and run it again, and it goes on with the very batch that was next.
It needs torch, torchdata and transformers.
"""

import argparse
from pathlib import Path

import torch
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM

import fastbpe
from fastbpe.torch import PackedDataset

SEQ_LEN = 64


def tiny_model(vocab_size):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=vocab_size,
        hidden_size=16,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
        use_cache=False,  # only then does transformers keep apart the documents that position_ids mark
    )
    return LlamaForCausalLM(config)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", help="files, folders or globs; the documents are under 'text'")
    parser.add_argument("--encoding", default="gpt2")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, help="saved every 50 steps and at the last")
    args = parser.parse_args(arguments)

    encoding = fastbpe.load(args.encoding)
    dataset = PackedDataset(
        fastbpe.Corpus(args.files, shuffle=True),
        encoding=encoding,
        bos=encoding.eos_id,  # so that the model learns to begin a document after the separator
        eos=encoding.eos_id,
        batch_size=2,
        seq_len=SEQ_LEN,
        labels="unshifted",
        strategy="best_fit",
        steps=args.steps,
    )
    loader = StatefulDataLoader(dataset, batch_size=None, num_workers=args.workers)
    model = tiny_model(encoding.n_vocab)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    done = 0
    if args.checkpoint and args.checkpoint.exists():
        checkpoint = torch.load(args.checkpoint)
        done = checkpoint["step"]
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])

    for step, batch in enumerate(loader, done + 1):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step} loss {loss.item():.4f}")
        if args.checkpoint and (step % 50 == 0 or step == args.steps):
            partial = args.checkpoint.with_suffix(".partial")
            torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, partial)
            partial.replace(args.checkpoint)


if __name__ == "__main__":
    main()
