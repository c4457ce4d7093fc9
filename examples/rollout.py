"""Samples a group of multi-turn rollouts, and checks that a trainer would see what the sampler saw.

    python examples/rollout.py [model]

It needs torch and transformers. Without a model's Hub id or folder, it uses a tiny one with random weights.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import fastbpe

torch.manual_seed(0)
chat = fastbpe.Chat(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct")
if sys.argv[1:]:
    model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
else:
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=chat.encoding.n_vocab, eos_token_id=chat.encoding.eos_id, **sizes)
    model = LlamaForCausalLM(config).eval()

start = chat.trajectory([{"role": "user", "content": "Name a fruit."}])
for trajectory in [start.fork() for _ in range(2)]:
    sampled = []  # the log probability of each id, as the sampler had it
    for follow_up in ("Another one.", "Which is sweeter?", None):
        prompt = torch.tensor(trajectory.ids)[None]
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=12,
            do_sample=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        reply = output.sequences[0, prompt.shape[1] :]
        sampled += torch.cat(output.logits).log_softmax(-1)[range(len(reply)), reply].tolist()
        trajectory.add_reply(reply)
        if follow_up:
            trajectory.add_messages([{"role": "user", "content": follow_up}])

    ids, mask = torch.tensor(trajectory.ids), torch.tensor(trajectory.mask)
    with torch.no_grad():
        logits = model(ids[None]).logits[0, :-1]
    trained = logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]][mask[1:]]
    print(chat.encoding.decode(trajectory.ids), end="\n\n")
    print(f"{len(sampled)} sampled ids, with log probability {sum(sampled):.3f} and {trained.sum():.3f}")
    assert torch.allclose(trained, torch.tensor(sampled), atol=1e-3)
