"""Packing texts: encoding, masks from spans, `datasets`, and the background thread."""

import json
import os
import random
import threading
import time
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastbpe import Corpus, Packer
from fastbpe._documents.block import Block, offsets_of
from fastbpe._packing.packer import packer_order
from fastbpe._packing.sources import Chunk
from tests.support import samples, vocabularies
from tests.support.documents import NAMES, TEXTS, write
from tests.support.encodings import real, small
from tests.support.packing_reference import pack, plain, use_small_blocks

EOS = 50256
SHAPE = {"batch_size": 2, "seq_len": 16, "mask_documents": True, "drop_last": False}
DOCUMENTS = [*TEXTS, "a <|endoftext|> b", *(text[:200] for text in samples.english()[:30])]


def expected(texts=DOCUMENTS):
    oracle = vocabularies.tiktoken_oracle("gpt2")
    return plain(pack([[*oracle.encode_ordinary(text), EOS] for text in texts], pad=EOS, **SHAPE))


def packed(source, **options):
    return plain(Packer(source, encoding=real("gpt2"), eos="<|endoftext|>", **SHAPE, **options))


@pytest.mark.parametrize("prefetch", [0, 2])
def test_texts_from_anywhere(tmp_path, monkeypatch, prefetch):
    use_small_blocks(monkeypatch)
    ids = real("gpt2").encode_flat(DOCUMENTS)
    sources = [DOCUMENTS, (text.encode() for text in DOCUMENTS), [{"input_ids": text} for text in DOCUMENTS]]
    sources += [pa.chunked_array([DOCUMENTS[:5], DOCUMENTS[5:]]), np.array(DOCUMENTS), ids]
    sources.append([ids[i] if i % 3 else text for i, text in enumerate(DOCUMENTS)])
    sources += [Corpus(write(tmp_path / name, DOCUMENTS)) for name in NAMES]
    batches = expected()
    for source in sources:
        assert packed(source, prefetch=prefetch) == batches


def test_hugging_face_datasets(tmp_path):
    import datasets

    ids = [row.tolist() for row in real("gpt2").encode_flat(DOCUMENTS)]
    dataset = datasets.Dataset.from_dict({"text": DOCUMENTS, "input_ids": ids})
    dataset.save_to_disk(tmp_path)
    transformed = dataset.with_transform(lambda rows: {"body": rows["text"]})
    batches = expected()
    assert packed(dataset) == packed(dataset, field="text") == packed(transformed, field="body") == batches
    assert packed(dataset.to_iterable_dataset(3), field="text") == packed(Corpus(tmp_path)) == batches
    shuffled = dataset.shuffle(seed=0).with_format("numpy")
    assert packed(shuffled) == expected([str(row["text"]) for row in shuffled])
    with pytest.raises(ValueError, match="no field 'body'; the fields are 'text', 'input_ids'"):
        packed(dataset, field="body")

    stream = dataset.to_iterable_dataset(3).shuffle(seed=0)
    stream.set_epoch(3)
    assert expected([row["text"] for row in stream]) == packed(stream)


def test_special_tokens_are_text_unless_allowed():
    def inputs(**options):
        packer = Packer(
            ["a<|endoftext|>"], encoding=real("gpt2"), batch_size=1, seq_len=1, labels="unshifted", **options
        )
        return [batch["input_ids"].item() for batch in packer]

    assert EOS not in inputs()
    assert inputs(allowed_special="all") == inputs(allowed_special={"<|endoftext|>"}) == [64, EOS]


def test_eos_keeps_the_templates_bos_and_is_not_doubled():
    records = [{"text": "Hello world", "spans": [[6, 11]]}]
    options = {"field": "text", "mask_field": "spans", "batch_size": 1, "seq_len": 4, "labels": "unshifted"}
    (batch,) = Packer(records, encoding=real("roberta"), eos="</s>", add_special_tokens=True, **options)
    assert batch["input_ids"].tolist() == [[0, 31414, 232, 2]]
    assert batch["labels"].tolist() == [[-100, -100, 232, 2]]


@pytest.mark.parametrize(
    ("stored", "options", "wanted"),
    [
        ([[1, 9], [9]], {"eos": 9}, [1, 9, 9]),
        ([[9, 1], [9]], {"eos": 9}, [1, 9, 9]),
        ([[1, 9], [9]], {"bos": 9}, [9, 1, 9]),
        ([[1, 9], [9]], {"bos": 9, "eos": 9}, [9, 1, 9, 9, 9]),
        ([[9, 1, 9]], {"eos": 9}, [9, 1, 9]),
        ([[8, 1], []], {"eos": 9}, [8, 1, 9, 9]),
        ([[8, 1, 9], [1]], {"bos": 8, "eos": 9}, [8, 1, 9, 8, 1, 9]),
    ],
)
def test_a_shards_delimiters_are_not_doubled(stored, options, wanted):
    block = Block(
        np.array([token for ids in stored for token in ids], np.uint16),
        offsets_of(np.array(list(map(len, stored)))),
    )
    encoder = packer_order(Packer([], **SHAPE, **options)).encoder
    assert encoder(Chunk(block, str, delimited=True)).ids.tolist() == wanted


def test_mistakes_with_texts(tmp_path):
    for name in ("bos", "eos", "pad"):
        for token in (EOS + 1, "<|end|>"):
            with pytest.raises(ValueError, match=name):
                Packer([], encoding=real("gpt2"), **SHAPE, **{name: token})
    for source in ([[1], [EOS + 1]], pa.array([[1], [-1]])):
        with pytest.raises(ValueError, match=r"document 1: id .* is not between 0 and 50256"):
            packed(source)
    for source in ([[1], b"a", b"\xff"], pa.array([b"", b"a", b"\xff"])):
        with pytest.raises(ValueError, match="document 2 is not valid UTF-8"):
            packed(source)
    with pytest.raises(ValueError, match="document 1 is null"):
        packed(pa.array(["a", None]))
    corpus = Corpus(write(tmp_path / "a.jsonl", ["short", "long " * 100]))
    with pytest.raises(TypeError, match="give the Packer an encoding"):
        Packer(corpus, **SHAPE)
    with pytest.raises(ValueError, match=r"the document in .*, line \d+ needs"):
        packed(corpus, overlong="raise")
    with pytest.raises(ValueError, match=r"a\.jsonl, line 1: no field 'spans'; the fields are 'id', 'text'"):
        packed(corpus, mask_field="spans")


@pytest.mark.parametrize("kind", ["list", "jsonl", "parquet", "table"])
def test_spans_choose_the_tokens_that_they_touch(tmp_path, kind):
    rng, oracle = random.Random(0), vocabularies.tiktoken_oracle("gpt2")
    records, documents, masks = [], [], []
    for text in DOCUMENTS:
        spans = [sorted(rng.choices(range(len(text) + 1), k=2)) for _ in range(rng.randrange(4))]
        flags = iter(
            [any(a <= i < b for a, b in spans) for i, char in enumerate(text) for _ in char.encode()]
        )
        ids = oracle.encode_ordinary(text)
        mask = [max([next(flags) for _ in oracle.decode_single_token_bytes(token)]) for token in ids]
        records.append({"text": text, "spans": spans})
        documents.append([*ids, EOS])
        masks.append(mask + (mask[-1:] or [0]))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    pq.write_table(table := pa.Table.from_pylist(records), tmp_path / "a.parquet")
    source = {"list": records, "table": table}.get(kind) or Corpus(tmp_path / f"a.{kind}")
    assert packed(source, field="text", mask_field="spans") == plain(
        pack(documents, masks=masks, pad=EOS, **SHAPE)
    )


@pytest.mark.parametrize("spans", [[[0, 6]], [[-1, 2]], [[3, 2]], [[0.0, 1.0]], [0, 5], None])
def test_bad_spans(spans):
    with pytest.raises(ValueError, match="document 0: bad mask"):
        packed([{"input_ids": "hello", "spans": spans}], mask_field="spans")


def test_skipped_records_are_counted(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a b c"}\nnot json\n{"text": 1}\n')
    packer = Packer(Corpus(tmp_path, on_error="skip", shuffle=True), encoding=real("gpt2"), **SHAPE)
    assert len(list(packer)) == 1
    assert (packer.stats["skipped_records"], packer.stats["documents"], packer.stats["tokens"]) == (2, 1, 2)


@pytest.mark.parametrize("seq_len", [512, 2048, 8192])
def test_best_fit_pads_real_text_by_under_one_percent(seq_len):
    # Documents as their authors bounded them: each top-level definition of the standard library.
    texts = "".join(samples.code("*.py")).split("\n\n\n")
    packer = Packer(
        texts, encoding=real("gpt2"), batch_size=1, seq_len=seq_len, strategy="best_fit", drop_last=False
    )
    batches = sum(1 for _ in packer)
    assert packer.stats["padding"] < 0.01 * batches * seq_len


def packer_threads():
    return [thread for thread in threading.enumerate() if thread.name == "fastbpe-packer"]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_the_thread_works_a_bounded_way_ahead_and_ends(monkeypatch):
    use_small_blocks(monkeypatch)
    before, read = set(packer_threads()), []

    def texts():
        for number in count():
            read.append(threading.current_thread().name)
            yield f"{number:600}"  # a chunk each

    batches = iter(Packer(texts(), encoding=small(), batch_size=1, seq_len=599, prefetch=5))
    next(batches)
    wait_for(lambda: len(read) >= 6)
    time.sleep(0.05)
    assert read == ["fastbpe-packer"] * 6
    del batches
    wait_for(lambda: set(packer_threads()) <= before)


def test_an_error_comes_after_the_batches_before_it(monkeypatch):
    use_small_blocks(monkeypatch)

    def texts():
        yield from ["a" * 600] * 3
        raise KeyError("from the source")

    packer = Packer(texts(), encoding=small(), batch_size=1, seq_len=599)
    with pytest.raises(KeyError, match="from the source"):
        list(packer)
    assert packer.stats["batches"] == 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_iterator_refuses_to_hang_after_fork(monkeypatch):
    use_small_blocks(monkeypatch)
    packer = Packer(["a" * 600] * 50, encoding=small(), batch_size=1, seq_len=599)
    next(batches := iter(packer))
    if not (child := os.fork()):
        try:
            list(batches)
        except RuntimeError:
            os._exit(len(list(packer)))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 50
    assert len(list(batches)) == 49


def test_a_list_of_paths_is_not_packed_in_silence(tmp_path, recwarn):
    path = str(write(tmp_path / "a.jsonl", TEXTS))
    Packer([path, "a text", "\0", "\ud800", ""], encoding=small(), **SHAPE)
    assert not recwarn.list
    with pytest.warns(UserWarning, match=r"names are packed as text.*Corpus"):
        Packer([path], encoding=small(), **SHAPE)
