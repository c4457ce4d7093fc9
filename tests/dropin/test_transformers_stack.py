"""pipeline, streamers, generate and TRL's trainers give the same with a patched tokenizer."""

import pytest
import torch
import trl
from datasets import Dataset
from transformers import LlamaConfig, LlamaForCausalLM, TextIteratorStreamer, pipeline, set_seed

import fastbpe
from tests.support.transformers_tokenizers import both, small

PROMPTS = ["hello é", "he said hell", "中", "a b c"]


def model():
    set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    # Its embedding is padded, so it can draw ids that the tokenizer lacks.
    return LlamaForCausalLM(LlamaConfig(vocab_size=272, eos_token_id=260, pad_token_id=260, **sizes))


def same(run):
    """What `run` gives with each tokenizer. Nothing may have gone to the original."""
    pair = both(small)
    ours, theirs = map(run, pair)
    assert ours == theirs
    assert fastbpe.patch_status(pair[0]) == ("fastbpe", "fastbpe", {})
    return ours


def test_pipeline():
    def run(tokenizer):
        tokenizer.padding_side = "left"
        generate = pipeline("text-generation", model=model(), tokenizer=tokenizer, max_new_tokens=12)
        return generate(PROMPTS, batch_size=2), generate([{"role": "user", "content": "hello"}])

    assert len(same(run)[0][0][0]["generated_text"]) > len(PROMPTS[0])


def test_a_streamer_and_stop_strings():
    def run(tokenizer):
        inputs = tokenizer(PROMPTS[0], return_tensors="pt")
        streamer = TextIteratorStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
        options = {"max_new_tokens": 60, "do_sample": True, "tokenizer": tokenizer}
        whole = model().generate(**inputs, **options, streamer=streamer)[0].tolist()
        letter = next(
            i for i in whole[inputs.input_ids.shape[1] + 3 :] if chr(i).isascii() and chr(i).isalpha()
        )
        stopped = model().generate(**inputs, **options, stop_strings=[chr(letter)])[0].tolist()
        assert stopped[-1] == letter and len(stopped) < len(whole)
        return list(streamer), stopped

    assert "".join(same(run)[0])


def chat(role, texts):
    return [[{"role": role, "content": text}] for text in texts]


TRAINERS = {
    "SFT": ({"prompt": chat("user", PROMPTS), "completion": chat("assistant", PROMPTS[::-1])}, {}),
    "DPO": ({"prompt": PROMPTS, "chosen": [" yes"] * 4, "rejected": [" hell no"] * 4}, {}),
    "GRPO": ({"prompt": chat("user", PROMPTS)}, {"num_generations": 2, "max_completion_length": 8}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRAINERS)
def test_trl(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")  # TRL then sends no telemetry

    def reward(completions, **_):
        return [float(sum(completion[0]["content"].encode())) for completion in completions]

    def run(tokenizer):
        columns, options = TRAINERS[name]
        config = getattr(trl, f"{name}Config")(
            tmp_path,
            max_steps=2,
            per_device_train_batch_size=2,
            use_cpu=True,
            bf16=False,
            save_strategy="no",
            gradient_checkpointing=False,
            learning_rate=0.1,
            disable_tqdm=True,
            **options,
        )
        more = {"DPO": {"ref_model": model()}, "GRPO": {"reward_funcs": reward}}.get(name, {})
        trainer = getattr(trl, f"{name}Trainer")(
            model(), args=config, train_dataset=Dataset.from_dict(columns), processing_class=tokenizer, **more
        )
        trainer.train()
        return trainer.model.lm_head.weight.tolist()

    assert not torch.equal(torch.tensor(same(run)), model().lm_head.weight)
