"""Conversations in a Packer, in Chat.dataset and in ArrowEncoder."""

import json
import pickle
import random
from collections import Counter

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from torch.utils.data import DataLoader

import fastbpe
from fastbpe.torch import PackedDataset
from tests.support import chat_templates
from tests.support.chat_templates import assistant, user

SEQ_LEN = 96
OPTIONS = {"seq_len": SEQ_LEN, "labels": "unshifted"}


def records(count=300):
    """Some are too long, some have nothing to train on, and some have that only beyond a row's end."""
    rng, made = random.Random(0), []
    for number in range(count):
        messages = []
        for _ in range(rng.choice([1, 1, 2])):
            question, answer = ("Word " * rng.choice([1, 3, 9, 9, 80]) for _ in range(2))
            messages += [user(f"{number} {question}" + "<|im_end|>" * (number % 50 == 0)), assistant(answer)]
        made.append({"messages": messages[: 1 if number % 17 == 0 else None]})
    return made


def write(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def expected(chat, overlong="drop"):
    found = Counter()
    for ids, mask in map(chat.encode, records()):
        if mask[:SEQ_LEN].any() and (overlong == "truncate" or len(ids) <= SEQ_LEN):
            labels = [token if flag else -100 for token, flag in zip(ids.tolist(), mask, strict=True)]
            found[tuple(ids[:SEQ_LEN].tolist()), tuple(labels[:SEQ_LEN])] += 1
    return found


def conversations_in(batches):
    """Checks that every batch has a label."""
    found = Counter()
    for batch in batches:
        ids, labels, positions = (
            torch.as_tensor(batch[key]).flatten().tolist() for key in ("input_ids", "labels", "position_ids")
        )
        assert max(labels) >= 0
        starts = [index for index, position in enumerate(positions) if not position]
        pieces = [slice(*ends) for ends in zip(starts, [*starts[1:], None], strict=True)]
        found.update((tuple(ids[p]), tuple(labels[p])) for p in pieces if ids[p][0] == 1)
    return found


SOURCES = {
    "list": lambda path: records(),
    "iterator": lambda path: (record["messages"] for record in records()),
    "jsonl": lambda path: fastbpe.Corpus(write(path / "a.jsonl", records()), shuffle=True),
    "field": lambda path: fastbpe.Corpus(
        write(path / "a.jsonl", [{"a": {"b": r["messages"]}} for r in records()]), field="a.b"
    ),
    "parquet": lambda path: (
        pq.write_table(pa.Table.from_pylist(records()), path / "a.parquet") or fastbpe.Corpus(path)
    ),
    "csv": lambda path: (
        pd.DataFrame({"id": 1, "messages": [json.dumps(r["messages"]) for r in records()]}).to_csv(
            path / "a.csv"
        )
        or fastbpe.Corpus(path)
    ),
    "dataset": lambda path: datasets.Dataset.from_list(records()),
    "stream": lambda path: datasets.Dataset.from_list(records()).to_iterable_dataset(),
    "table": lambda path: pa.Table.from_pylist(records()),
    "frame": lambda path: pd.DataFrame(records()),
}


@pytest.mark.parametrize("order", ["sharded", "global"])
@pytest.mark.parametrize("kind", SOURCES)
def test_each_conversation_is_packed_once_and_whole_or_is_counted(chat, tmp_path, kind, order):
    packer = fastbpe.Packer(SOURCES[kind](tmp_path), encoding=chat, batch_size=1, order=order, **OPTIONS)
    assert conversations_in(packer) == (wanted := expected(chat))
    stats = packer.stats
    assert (stats["documents"], stats["dropped_documents"]) == (wanted.total(), 300 - wanted.total())
    assert stats["tokens"] + stats["dropped_tokens"] == sum(len(chat.encode(r)[0]) for r in records())


@pytest.mark.parametrize("order", ["sharded", "global"])
def test_a_cut_that_leaves_no_label_drops_the_conversation(chat, order):
    packer = fastbpe.Packer(
        records(), encoding=chat, batch_size=1, overlong="truncate", order=order, **OPTIONS
    )
    assert conversations_in(packer) == (wanted := expected(chat, "truncate"))
    assert packer.stats["truncated_documents"] == wanted.total() - expected(chat).total() > 0
    assert packer.stats["dropped_documents"] == 300 - wanted.total()
    shifted = fastbpe.Packer(
        records(), encoding=chat, batch_size=1, seq_len=40, overlong="truncate", order=order
    )
    assert min(batch["labels"].max() for batch in shifted) >= 0


@pytest.mark.parametrize("order", ["sharded", "global"])
@pytest.mark.parametrize("kind", ["jsonl", "dataset"])
def test_resuming(chat, tmp_path, kind, order):
    source = SOURCES[kind](tmp_path)

    def packer(chat=chat):
        return fastbpe.Packer(source, encoding=chat, batch_size=2, steps=150, order=order, **OPTIONS)

    first = packer()
    batches = iter(first)
    for _ in range(70):
        next(batches)
    state, resumed = json.loads(json.dumps(first.state_dict())), pickle.loads(pickle.dumps(packer()))
    resumed.load_state_dict(state)
    assert [b["labels"].tolist() for b in resumed] == [b["labels"].tolist() for b in batches]
    assert resumed.stats == first.stats
    for other in ({"train_on": "last"}, {"template_options": {"a": 1}}):
        with pytest.raises(ValueError, match=r"train_on was|chat template and options was"):
            packer(fastbpe.Chat(chat.encoding, **other)).load_state_dict(state)


def test_ranks_workers_and_mixes(chat, tmp_path):
    corpus = SOURCES["jsonl"](tmp_path)
    found = Counter()
    for rank in range(2):
        dataset = PackedDataset(corpus, encoding=chat, batch_size=1, rank=rank, world_size=2, **OPTIONS)
        found += conversations_in(DataLoader(dataset, batch_size=None, num_workers=2))
    assert found == expected(chat)

    mix = fastbpe.Mix({"a": corpus, "b": records()}, weights={"a": 3, "b": 1})
    packer = fastbpe.Packer(mix, encoding=chat, batch_size=4, steps=100, provenance=True, **OPTIONS)
    batches = list(packer)
    assert conversations_in(batches).keys() <= expected(chat).keys()
    pieces = [piece for batch in batches for piece in batch["provenance"]]
    assert {(piece["source"], piece["file"]) for piece in pieces} == {
        ("a", str(tmp_path / "a.jsonl")),
        ("b", None),
    }
    assert 2 < packer.source_stats["a"]["tokens"] / packer.source_stats["b"]["tokens"] < 4


def test_files_that_were_saved_on_windows_and_joined(chat, tmp_path):
    line = '\ufeff{"prompt": "é", "completion": "中\\ud800"}\r\n'
    (tmp_path / "a.jsonl").write_bytes(f"{line}\r\n{line}".encode())
    (row,) = chat.dataset(tmp_path / "a.jsonl", seq_len=SEQ_LEN)
    assert chat.encoding.decode([label for label in row["labels"] if label >= 0]) == "中\ufffd<|im_end|>" * 2


@pytest.mark.parametrize("order", ["sharded", "global"])
def test_a_malformed_conversation_is_a_bad_record(chat, tmp_path, order):
    good = {"prompt": "a", "completion": "b"}
    path = write(tmp_path / "a.jsonl", [good, good, {"messages": [{"role": "bot", "content": "a"}]}, good])
    options = {"encoding": chat, "batch_size": 1, "order": order, **OPTIONS}
    with pytest.raises(ValueError, match=r"a\.jsonl, line 3: message 0: its role must be"):
        list(fastbpe.Packer(fastbpe.Corpus(path), **options))
    packer = fastbpe.Packer(fastbpe.Corpus(path, on_error="skip"), **options)
    assert conversations_in(packer).total() == 3 and packer.stats["skipped_records"] == 1
    with pytest.warns(UserWarning, match="3 conversations packed; 1 skipped"):
        chat.dataset(path, seq_len=SEQ_LEN, on_error="skip")
    with pytest.raises(ValueError, match="document 1: expected 'messages'"):
        list(fastbpe.Packer([good, {"text": "a"}], **options))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"strategy": "concat"}, "it is packed whole"),
        ({"overlong": "split"}, "it is packed whole"),
        ({"overlong": "raise"}, "document 1 needs .* positions"),
        ({"eos": 2}, "template decides on special tokens"),
        ({"order": "global", "drop_last": False, "rank": 0, "world_size": 2}, "could get no label"),
    ],
)
def test_options_that_are_refused(chat, options, problem):
    source = [{"prompt": "a", "completion": "b " * count} for count in (1, 99)]
    with pytest.raises(ValueError, match=problem):
        list(fastbpe.Packer(source, encoding=chat, batch_size=1, **OPTIONS, **options))


@pytest.mark.parametrize("order", ["sharded", "global"])
def test_a_source_with_nothing_to_train_on_ends(chat, order):
    with pytest.raises(ValueError, match="no usable documents"):
        list(fastbpe.Packer([[user("a")]], encoding=chat, batch_size=1, steps=1, order=order, **OPTIONS))


def test_a_last_turn_without_a_stop_token_is_a_warning(chat, recwarn):
    glm = fastbpe.Chat(chat.encoding, template=chat_templates.template("glm4moe"))
    (row,) = glm.dataset([[user("a"), assistant("b"), user("")]], seq_len=SEQ_LEN)
    assert chat.encoding.decode([label for label in row["labels"] if label >= 0]).endswith("b<|user|>")
    assert not [warning for warning in recwarn if "stop token" in str(warning.message)]
    with pytest.warns(UserWarning, match="writes no stop token"):
        glm.dataset([[user("a"), assistant("b")]], seq_len=SEQ_LEN)


def test_tokenizing_ahead_of_time(chat, tmp_path):
    encode = pickle.loads(pickle.dumps(fastbpe.ArrowEncoder(chat, keep_text=False)))
    table = encode(pa.Table.from_pylist([record | {"id": 1} for record in records()]))
    assert table.column_names == ["id", "input_ids", "assistant_masks"]
    pq.write_table(table, tmp_path / "a.parquet")
    for source in (table, fastbpe.Corpus(tmp_path, field="input_ids")):
        packer = fastbpe.Packer(source, encoding=chat, mask_field="assistant_masks", batch_size=1, **OPTIONS)
        assert conversations_in(packer) == expected(chat)
    assert encode(pa.Table.from_pylist(records())[:0]).num_rows == 0
    with pytest.raises(ValueError, match="row 1 of the batch: the conversation has no messages"):
        encode(pa.table({"messages": [[user("a")], []]}))
    with pytest.raises(ValueError, match="messages"):
        encode(pa.table({"text": ["a"]}))


def test_the_dataset_says_what_it_left_out(chat, tmp_path):
    wanted = expected(chat)
    with pytest.warns(UserWarning, match=f"{wanted.total()} conv.* packed; {300 - wanted.total()} dropped"):
        rows = chat.dataset(write(tmp_path / "a.jsonl", records()), seq_len=SEQ_LEN)
    assert conversations_in(rows) == wanted and rows.stats["documents"] == wanted.total()
    assert all([p for n in row["seq_lengths"] for p in range(n)] == row["position_ids"] for row in rows)
    with pytest.raises(ValueError, match="no conversation is left to train on: 300 dropped"):
        chat.dataset(records(), seq_len=8)


@pytest.mark.parametrize("library", ["transformers", "trl"])
def test_a_trainers_packed_loss_is_the_unpacked_one(chat, tokenizer, tmp_path, library):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=chat.encoding.n_vocab, initializer_range=1.0, **sizes)
    model, source = transformers.LlamaForCausalLM(config), [{"prompt": "a", "completion": "b c"}] * 2
    source += [{"prompt": "d", "completion": "e " * 5}]
    total = count = 0
    for ids, mask in map(chat.encode, source):
        ids = torch.tensor(ids)[None]
        total += model(ids, labels=ids.masked_fill(~torch.tensor(mask), -100)).loss.item() * mask.sum()
        count += mask.sum()

    rows = chat.dataset(source, seq_len=80)
    options = {
        "output_dir": tmp_path,
        "num_train_epochs": 1,
        "use_cpu": True,
        "bf16": False,
        "save_strategy": "no",
    }
    if library == "trl":
        import trl

        trainer = trl.SFTTrainer(
            model, trl.SFTConfig(**options), train_dataset=rows, processing_class=tokenizer
        )
    else:
        trainer = transformers.Trainer(model, transformers.TrainingArguments(**options), train_dataset=rows)
    assert len(rows) == 2 and trainer.train().training_loss == pytest.approx(total / count, rel=1e-5)

    if library == "transformers":
        trainer = transformers.Trainer(model, trainer.args, train_dataset=rows, processing_class=tokenizer)
        with pytest.warns(UserWarning, match="attend to each other"):
            next(iter(trainer.get_train_dataloader()))
