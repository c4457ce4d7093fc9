"""Fine-tunes a tiny model on a JSON Lines file of messages, packed into rows.

    python examples/fine_tune_chat.py [chats.jsonl]

It needs torch, transformers, accelerate and datasets. Without a file, it writes one of sums.
"""

import json
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import fastbpe


def write_sums(path):
    with open(path, "w") as file:
        for n in range(24):
            messages = []
            for step in range(1, 2 + n % 2):
                messages.append({"role": "user", "content": f"What is {n} + {step}?"})
                messages.append({"role": "assistant", "content": f"It is {n + step}."})
            print(json.dumps({"messages": messages}), file=file)
    return path


@torch.no_grad()
def mean_loss(model, rows):
    total = count = 0
    for row in rows:
        batch = {key: torch.tensor(row[key])[None] for key in ("input_ids", "labels", "position_ids")}
        labels = int((batch["labels"] != -100).sum())
        # With a cache, transformers would not look at position_ids for the bounds of conversations.
        total += model(**batch, use_cache=False).loss.item() * labels
        count += labels
    return total / count


def one_row_each(chat, path):
    with open(path, encoding="utf-8") as file:
        for line in file:
            ids, mask = chat.encode(json.loads(line))
            labels = ids.copy()
            labels[~mask] = -100
            yield {"input_ids": ids, "labels": labels, "position_ids": range(len(ids))}


path = sys.argv[1] if sys.argv[1:] else write_sums("sums.jsonl")
chat = fastbpe.Chat("HuggingFaceTB/SmolLM2-135M-Instruct")
rows = chat.dataset(path, seq_len=2048 if sys.argv[1:] else 128, overlong="raise")
print(f"{rows.stats['documents']} conversations in {len(rows)} rows")

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=chat.encoding.n_vocab, **sizes))
arguments = TrainingArguments(
    "fine-tuned", per_device_train_batch_size=1, num_train_epochs=1, learning_rate=0.05, save_strategy="no"
)
Trainer(model, arguments, train_dataset=rows).train()

model = model.cpu().eval()
packed, unpacked = mean_loss(model, rows), mean_loss(model, one_row_each(chat, path))
print(f"packed loss {packed:.5f}, unpacked loss {unpacked:.5f}")
assert abs(packed - unpacked) < 1e-4
