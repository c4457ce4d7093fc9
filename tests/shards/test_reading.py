"""Shards through Corpus and Packer, and through the other tools' own code."""

import json
import os
import pickle
import random
import shutil
import struct
from itertools import islice, pairwise
from pathlib import Path

import fsspec
import numpy as np
import pytest

import fastbpe
from fastbpe._corpus.corpus import corpus_internals
from fastbpe._documents.reader import Options
from fastbpe._shards import manifest, reader, shard_formats
from tests.support import encodings, vocabularies
from tests.support.foreign_shards import by_llmc, by_megatron
from tests.support.packing_reference import plain
from tests.support.shard_oracles import datatrove, megatron
from tests.support.shards import (
    EOS,
    FORMATS,
    as_stored,
    content,
    data_files,
    documents,
    expected,
    read_back,
    tokenize,
    write_lines,
)

FROZEN = Path(__file__).parents[1] / "data" / "shards-version-1"


def joined(lists):
    return [item for inner in lists for item in inner]


@pytest.mark.parametrize(("name", "eos"), [("gpt2", EOS), ("cl100k_base", 100257)])
def test_megatron_reads_ours_and_would_write_the_same(text, out, tmp_path, name, eos):
    tokenize(text, out, name, shard_size=70_000)
    found = []
    for path in data_files(out):
        dataset = megatron().IndexedDataset(str(path.with_suffix("")))
        shard = [dataset[i].tolist() for i in range(len(dataset))]
        dtype = megatron().DType.optimal_dtype(encodings.real(name).n_vocab)
        by_megatron(tmp_path / "theirs", [[ids] for ids in shard], dtype)
        for suffix in (".bin", ".idx"):
            assert path.with_suffix(suffix).read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()
        found += shard
    assert found == as_stored(expected(name), "megatron", eos)


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.int64, np.int16, np.uint8])
@pytest.mark.parametrize("multimodal", [False, True])
def test_we_read_megatrons(tmp_path, dtype, multimodal):
    sequences = [[[]], [[1, 2], [3], [], [4]], [], [[5]], [[6, 7]], [[]], []]
    by_megatron(tmp_path / "web_text_document", sequences, dtype, multimodal)
    for name in ("", "*", "*.idx", "web_text_document", "web_text_document.bin", "web_text_document.idx"):
        assert read_back(tmp_path / name) == [[], [1, 2, 3, 4], [], [5], [6, 7], [], []]


@pytest.mark.parametrize(("name", "eos", "width"), [("gpt2", EOS, 2), ("cl100k_base", 100257, 4)])
def test_datatrove_reads_ours(text, out, name, eos, width):
    tokenize(text, out, name, format="datatrove", shard_size=70_000)
    dataset = datatrove("utils.dataset").DatatroveFolderDataset(str(out), 0, "*.ds", token_size=width)
    wanted, found = as_stored(expected(name), "datatrove", eos), []
    for file in dataset.files:
        whole = type(file)(str(out / file.file_path), len(file) - 1, width, return_positions=True)[0]
        ids, starts = whole["input_ids"].tolist(), np.flatnonzero(whole["positions"] == 0).tolist()
        found += [ids[start:stop] for start, stop in pairwise([*starts, len(ids)])]
    assert found == wanted


def test_datatroves_tokenizer_writes_the_same_and_we_read_it(tmp_path, out):
    texts = [text for text in documents()[:40] if "<|endoftext|>" not in text]
    vocabulary, theirs = str(vocabularies.path("gpt2")), tmp_path / "theirs"
    step = datatrove("pipeline.tokens.tokenizer").DocumentTokenizer(
        str(theirs), vocabulary, eos_token="<|endoftext|>", shuffle_documents=False, save_loss_metadata=True
    )
    step.run(datatrove("data").Document(text, "id") for text in texts)
    tokenize(write_lines(tmp_path / "text.jsonl", texts), out, format="datatrove")
    for suffix in (".ds", ".ds.index", ".ds.metadata"):
        data = (theirs / f"00000_unshuffled{suffix}").read_bytes().replace(vocabulary.encode(), b"gpt2")
        assert (out / f"train_000000{suffix}").read_bytes() == data
    assert read_back(theirs) == read_back(theirs / "*") == read_back(out)


@pytest.mark.parametrize("metadata", [False, True])
@pytest.mark.parametrize("width", [2, 4])
def test_we_find_the_width_of_datatroves_ids(tmp_path, width, metadata):
    make = datatrove("pipeline.tokens.tokenizer").TokenizedFile
    file = make(str(tmp_path), "a.ds", token_size=width, save_final_metadata=metadata)
    for ids in (wanted := [[1, 2**16 - 3 + width], [], [3], []]):
        file.write(ids, None)
    file.close()
    assert read_back(tmp_path) == wanted


def test_the_count_for_people_is_datatroves():
    import humanize

    for tokens in (1, 12, 999, 1000, 12_345, 123_456, 1_234_567, 10**9, 5 * 10**12):
        assert shard_formats._abbreviated(tokens) == humanize.metric(tokens, unit="T")


def test_llmc_and_nanogpt_shards_of_others(tmp_path):
    by_llmc(tmp_path / "a.bin", [EOS, 1, 2, EOS, EOS, 3])
    by_llmc(tmp_path / "b.bin", [4, 128000, 70_000], "<u4")
    np.array([1, 2, EOS, EOS, 3, EOS], "<u2").tofile(tmp_path / "c.bin")
    (tmp_path / "meta.pkl").write_text("")
    wanted = [[EOS, 1, 2], [EOS], [EOS, 3], [4], [128000, 70_000], [1, 2, EOS], [EOS], [3, EOS]]
    assert read_back(tmp_path) == read_back(tmp_path / "*") == wanted


def test_a_delimiter_that_does_not_show_must_be_given(tmp_path):
    np.array([5, 0, 6, 7, 0, 8], "<u2").tofile(tmp_path / "train.bin")
    with pytest.raises(ValueError, match="give that id as the separator"):
        read_back(tmp_path)
    assert read_back(tmp_path, separator=0) == [[5, 0], [6, 7, 0], [8]]
    with pytest.raises(ValueError, match="does not start with llm"):
        read_back(tmp_path, format="llmc")
    write_lines(tmp_path / "text.jsonl", ["text"])
    assert list(fastbpe.Corpus(tmp_path)) == ["text"]


@pytest.mark.parametrize(("dtype", "delimiter"), [("<u4", 100257), ("<u4", EOS), ("<i8", 100257)])
def test_bare_ids_wider_than_uint16(tmp_path, dtype, delimiter):
    wanted = [[*range(1000, 1020), delimiter], [delimiter], [70_000, 3, delimiter]]
    np.array(joined(wanted), dtype).tofile(tmp_path / "train.bin")
    assert read_back(tmp_path, separator=delimiter) == wanted


def test_a_separator_that_cannot_be_among_the_ids_is_refused(tmp_path):
    np.arange(1000, 1100, dtype="<u2").tofile(tmp_path / "train.bin")
    with pytest.raises(ValueError, match=r"train\.bin holds uint16 ids, so the separator 100257 cannot"):
        read_back(tmp_path, separator=100257)


def test_other_files_under_a_shards_name_are_refused(tmp_path):
    (tmp_path / "a.bin").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with open(tmp_path / "b.bin", "wb") as file:
        np.save(file, np.arange(100, dtype="<u2"))
    for name, cause in ("a.bin", "Git LFS pointer"), ("b.bin", r"\.npy file"):
        with pytest.raises(ValueError, match=f"{name} is not a shard of ids.*{cause}"):
            read_back(tmp_path / name, separator=0)


@pytest.mark.parametrize("format", FORMATS)
def test_a_shard_that_shrinks_while_it_is_read_is_an_error(text, out, monkeypatch, format):
    tokenize(text, out, format=format)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 1000)
    documents = iter(fastbpe.Corpus(out))
    next(documents)
    os.truncate(data_files(out)[0], 4096)
    with pytest.raises(ValueError, match=r"train.* has changed since it was listed"):
        list(documents)


def test_a_wrong_guess_of_a_shards_format_loses_nothing(tmp_path):
    by_llmc(tmp_path / "a.bin", [128000, 1], "<u4")
    np.array([1, EOS] * 50 + [EOS], "<u2").tofile(tmp_path / "b.bin")
    by_megatron(tmp_path / "c", [[[number] * 3] for number in range(200)], np.int64)
    corpus = corpus_internals(fastbpe.Corpus(tmp_path))
    assert [shard.is_as_named() for shard in corpus.readers] == [True, False, False]
    for shard in corpus.readers:
        shard.trust_name()
    blocks = [block for unit in corpus.units(50) for block in unit.blocks()]
    assert [ids.tolist() for block in blocks for ids in block.documents()] == read_back(tmp_path)


@pytest.mark.parametrize("seed", range(12))
def test_any_ranges_give_each_document_once(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    run = rng.choice([1, 2, 5, 100])
    for name in ("shard.RUN", "indexed.RUN", "shard._FIRST_SCAN", "arrays._PROBE"):
        monkeypatch.setattr(f"fastbpe._shards.{name}", run)
    monkeypatch.setattr(reader, "BLOCK_BYTES", rng.choice([2, 16, 1000]))
    bare = [[rng.randrange(9)] * rng.choice([0, 0, 1, rng.randrange(20)]) for _ in range(rng.randint(1, 30))]
    wanted = {"m.bin": bare, "d.ds": bare, "l.bin": as_stored(bare, "llmc"), "n.bin": as_stored(bare, "")}
    by_megatron(tmp_path / "m", [[ids[:2], ids[2:]] for ids in bare], np.int32)
    np.array(joined(bare), "<u2").tofile(tmp_path / "d.ds")
    np.cumsum(list(map(len, bare))).astype("<u8").tofile(tmp_path / "d.ds.index")
    by_llmc(tmp_path / "l.bin", joined(wanted["l.bin"]))
    np.array(joined(wanted["n.bin"]), "<u2").tofile(tmp_path / "n.bin")
    for name, ids in wanted.items():
        (shard,) = corpus_internals(fastbpe.Corpus(tmp_path / name)).readers
        for _ in range(10):
            end = shard.tokens + 1
            cuts = sorted({0, end, *rng.choices(range(end), k=rng.randrange(12))})
            blocks = [block for cut in pairwise(cuts) for block in shard.read(*cut, Options())]
            assert [document.tolist() for block in blocks for document in block.documents()] == ids


def test_offsets_past_four_gigabytes(tmp_path):
    """The ids are a hole in a sparse file, but for the last document's."""
    lengths = [2**31 - 1, 2**31 - 1, 2**31 - 1, 3]
    ends = np.cumsum(lengths)
    pieces = shard_formats.Megatron().companions(
        "uint16", "", 4, ends[-1], lambda: iter([ends[:1], ends[1:]])
    )
    (tmp_path / "big.idx").write_bytes(b"".join(map(bytes, pieces[".idx"]())))
    with open(tmp_path / "big.bin", "wb") as file:
        file.seek(2 * ends[-2])
        file.write(struct.pack("<3H", 7, 8, 9))
    dataset = megatron().IndexedDataset(str(tmp_path / "big"))  # its arrays are valid only while it lives
    assert dataset[3].tolist() == [7, 8, 9]
    (shard,) = corpus_internals(fastbpe.Corpus(tmp_path)).readers
    assert [block.data.tolist() for block in shard.read(int(ends[-2]), 2**40, Options())] == [[7, 8, 9]]
    (tmp_path / "big.bin").unlink()


@pytest.mark.parametrize("format", FORMATS)
def test_batches_from_shards_are_those_from_the_text(text, out, format):
    tokenize(text, out, format=format, shard_size=60_000)
    options = {"encoding": encodings.real("gpt2"), "batch_size": 4, "seq_len": 2000, "mask_documents": True}
    wanted = plain(fastbpe.Packer(documents(), eos=EOS, **options))
    assert plain(fastbpe.Packer(fastbpe.Corpus(out), eos=EOS, **options)) == wanted
    with pytest.raises(ValueError, match="another vocabulary"):
        fastbpe.Packer(fastbpe.Corpus(out), **{**options, "encoding": encodings.real("roberta")})


def test_shuffled_ranks_share_the_documents_and_resume(text, out):
    tokenize(text, out, shard_size=60_000)
    wanted = as_stored(expected(), "megatron")
    shares = joined(read_back(out, shuffle=True, rank=rank, world_size=3) for rank in range(3))
    assert shares != wanted
    assert sorted(shares) == sorted(wanted)

    def packer():
        corpus = pickle.loads(pickle.dumps(fastbpe.Corpus(out, shuffle=True, seed=1)))
        return fastbpe.Packer(corpus, batch_size=2, seq_len=4000)

    first, second = packer(), packer()
    start = plain(islice(first, 7))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert start + plain(second) == plain(packer())


def test_a_folder_stands_for_its_training_shards(text, out, tmp_path):
    tokenize(text, out, shard_size=60_000, validation=0.3)
    (out / "log.txt").write_text("not data")
    train, val = read_back(out), read_back(out / "val*")
    assert val
    assert train == read_back(out / "train*")
    assert sorted(train + val) == sorted(as_stored(expected(), "megatron"))
    with pytest.raises(ValueError, match="holds text or ids"):
        fastbpe.Corpus(tmp_path)
    with pytest.raises(ValueError, match="a megatron shard, not a llmc one"):
        fastbpe.Corpus(out, format="llmc")

    memory = fsspec.filesystem("memory")
    memory.pipe({f"/{tmp_path.name}/{name}": data for name, data in content(out).items()})
    assert read_back(f"memory://{tmp_path.name}") == train
    assert read_back(f"memory://{tmp_path.name}/val*") == val
    memory.rm(f"/{tmp_path.name}", recursive=True)


def test_a_folder_that_is_not_whole_is_refused(text, out):
    tokenize(text, out, shard_size=60_000, rank=0, world_size=2)
    with pytest.raises(ValueError, match="has not finished"):
        fastbpe.Corpus(out)
    tokenize(text, out, shard_size=60_000)
    (out / "train_000001.bin").write_bytes(b"\0\0")
    with pytest.raises(ValueError, match=r"train_000001\.bin is damaged: 2 bytes instead of"):
        fastbpe.Corpus(out)
    (out / "train_000001.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"train_000001\.bin is in the manifest"):
        fastbpe.Corpus(out)


@pytest.mark.parametrize("format", FORMATS)
def test_damage_to_an_index_or_a_length_is_never_misread_as_other_ids(tmp_path, out, format):
    tokenize(write_lines(tmp_path / "text.jsonl", ["a b c", "", "d e", "f"]), out, format=format)
    (out / "manifest.json").unlink()
    wanted, refusals = joined(read_back(out)), 0
    for path in [path for path in out.iterdir() if path.suffix != ".metadata"]:
        data = path.read_bytes()
        changes = [data[:-1], data[:-2], data[:-8], data + b"\0\0"]
        if path.suffix in (".idx", ".index"):
            changes += [
                data[:n] + bytes([data[n] ^ bit]) + data[n + 1 :]
                for n in range(len(data))
                for bit in (1, 128)
            ]
        for changed in changes:
            path.write_bytes(changed)
            try:
                assert joined(read_back(out)) == wanted
            except ValueError as error:
                assert "train" in str(error)
                refusals += 1
        path.write_bytes(data)
    assert refusals > 40


def test_negative_ids_are_refused(tmp_path):
    by_megatron(tmp_path / "a", [[[1, -100]]], np.int32)
    with pytest.raises(ValueError, match="id number 1 is -100"):
        read_back(tmp_path)


def test_a_frozen_folder_of_version_1(tmp_path, out):
    shutil.copytree(FROZEN, out)
    assert read_back(out) == [[104, 105, 256], [256]]
    assert list(manifest.faults(out, manifest.expect_in(out), checksums=True)) == []
    text = write_lines(tmp_path / "text.jsonl", ["hi", ""])
    fastbpe.tokenize(encodings.small(specials={"<end>": 256}), text, tmp_path / "new", eos=256)
    written, frozen = content(tmp_path / "new"), content(FROZEN)
    described = json.loads(written.pop("manifest.json"))
    del described["vocabulary"]["meaning"]  # optional, and newer than the frozen folder
    assert described == json.loads(frozen.pop("manifest.json")) and written == frozen
    path = out / "manifest.json"
    path.write_text(path.read_text().replace('"fastbpe_manifest": 1', '"fastbpe_manifest": 2'))
    with pytest.raises(ValueError, match="has version 2, and this fastbpe reads version 1"):
        fastbpe.Corpus(out)
