"""Sources, arguments, messages and the command."""

import json
import signal
import weakref

import numpy as np
import pyarrow as pa
import pytest

import fastbpe
from fastbpe._cli import main
from fastbpe._encoding import encoding_internals
from fastbpe._training import counting
from fastbpe._training.learner import Learner
from fastbpe._training.ledger import Ledger
from fastbpe._vocabulary import patterns
from tests.support import samples

TEXTS = [*samples.english()[:10], "", "é中😀 " * 20]


@pytest.fixture
def jsonl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return "a.jsonl"


def test_every_kind_of_source(jsonl):
    def reused():
        buffer = bytearray()
        for text in TEXTS:
            buffer[:] = text.encode()
            yield buffer

    expected = encoding_internals(fastbpe.train(TEXTS, 500)).fingerprint
    for source in iter(TEXTS), map(str.encode, TEXTS), reused(), pa.array(TEXTS), fastbpe.Corpus(jsonl):
        assert encoding_internals(fastbpe.train(source, 500)).fingerprint == expected


def test_a_regex_of_ones_own_takes_the_general_path():
    general = fastbpe.Trainer(TEXTS, pattern=f"{patterns.GPT2}|x", special_tokens=["the"])
    fast = fastbpe.Trainer(TEXTS, pattern="gpt2", special_tokens=["the"])
    assert (general.train(500).path, fast.train(500).path) == ("general", "fast")
    assert general.merges == fast.merges


def test_documents_are_not_kept(monkeypatch):
    class Document(str):
        pass

    def documents():
        for number in range(300):
            alive[number] = text = Document("some words " * 50)
            assert len(alive) < 50
            yield text

    alive = weakref.WeakValueDictionary()
    monkeypatch.setattr(counting, "TASK", 2000)
    assert len(fastbpe.Trainer(documents(), num_threads=2)._words.counts) == 4


def test_special_tokens_come_last_and_are_not_learned_from():
    encoding = fastbpe.train(["<s>ab</s><s>ab\ud800"], 259, special_tokens=["<s>", "</s>", "<s>"])
    assert encoding.decode_tokens_bytes([256, 257, 258]) == [b"ab", b"<s>", b"</s>"]


def test_running_out_of_pairs_warns():
    with pytest.warns(
        UserWarning, match="ran out of pairs, so the vocabulary has 258 ids, not 100000"
    ) as caught:
        assert fastbpe.train(["abc"], 100_000).encode("abc") == [257]
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="that the limits allow"):
        fastbpe.Trainer(["abc"], min_frequency=2).train(300)


@pytest.mark.parametrize("method", ["bpe", "superbpe", "boundless", "bne"])
@pytest.mark.parametrize("texts", [[], ["", ""], ["<s>"]])
def test_an_empty_corpus(method, texts):
    with pytest.raises(ValueError, match="the corpus is empty"):
        fastbpe.train(texts, 300, method=method, special_tokens=["<s>"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"vocab_size": 255}, ValueError, "at least 256, for the 256 bytes, not 255"),
        ({"vocab_size": 256, "special_tokens": ["<s>"]}, ValueError, "at least 257.* and 1 special token,"),
        ({"vocab_size": 2**22 + 1}, ValueError, "at most 4194304"),
        ({"vocab_size": 300.0}, TypeError, "vocab_size must be an integer"),
        ({"method": "unigram"}, ValueError, "method must be one of"),
        ({"pattern": "o200"}, ValueError, "unknown pattern"),
        ({"pattern": "("}, ValueError, "regex"),
        ({"pattern": r"\w+", "method": "boundless"}, fastbpe.UnsupportedError, "known pattern"),
        ({"special_tokens": "<s>"}, TypeError, "a list of str"),
        ({"special_tokens": {"<s>": 0}}, TypeError, "not a mapping"),
        ({"special_tokens": [""]}, ValueError, "cannot be empty"),
        ({"min_frequency": -1}, ValueError, "min_frequency must be at least 0"),
        ({"max_token_bytes": 0}, ValueError, "max_token_bytes must be at least 1"),
        ({"max_parts": 3}, ValueError, "for the method bne"),
        ({"max_parts": 17, "method": "bne"}, ValueError, "at most 16"),
        ({"transition_size": 280}, ValueError, "for the method superbpe"),
        ({"transition_size": 301, "method": "superbpe"}, ValueError, "above the vocab_size"),
        ({"num_threads": 0}, ValueError, "num_threads"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_reading(options, error, message):
    texts = iter(["abc"])
    with pytest.raises(error, match=message):
        fastbpe.train(texts, **{"vocab_size": 300, **options})
    assert list(texts) == ["abc"]


@pytest.mark.parametrize("pattern", ["o200k", r"\w+"])
def test_a_wrong_document_is_named(pattern, monkeypatch):
    monkeypatch.setattr(counting, "TASK", 100)
    for texts, error, message in [
        ([*["a"] * 40, b"ab\xff", b"\xff"], ValueError, "document 40 is not valid UTF-8 at .*offset 2"),
        ([*["a"] * 40, {"text": "a"}], TypeError, "document 40 is dict"),
        ({"text": ["a", "b"]}, TypeError, "names of its fields"),
        ("one text", TypeError, "put it in a list"),
        (None, TypeError, "an iterable of texts"),
    ]:
        with pytest.raises(error, match=message):
            fastbpe.train(texts, 300, pattern=pattern)


@pytest.mark.parametrize(
    ("method", "merge", "error", "message"),
    [
        ("bpe", ("a", "b"), TypeError, "merge 1 must be a tuple of bytes"),
        ("bpe", (b"a", b"b", b"c"), ValueError, "merge 1 must join 2 tokens"),
        ("bpe", (b"a", b"bc"), ValueError, "merge 1 needs the token b'bc'"),
        ("bne", (b"a", b"", b"b"), ValueError, "merge 1 needs the token b''"),
        ("boundless", (b"a", b"", b"b"), ValueError, "merge 1 makes b'ab' in a second way"),
    ],
)
def test_a_wrong_merge_leaves_the_trainer_as_it_was(method, merge, error, message):
    trainer = fastbpe.Trainer(["abc"], method=method)
    with pytest.raises(error, match=message):
        trainer.apply_merges([(b"a", b"b"), merge])
    assert (trainer.merges, trainer.train(256).n_vocab) == ([], 256)


@pytest.mark.parametrize("method", ["bpe", "superbpe", "boundless", "bne"])
def test_training_goes_on_after_an_interruption(method, monkeypatch):
    def add(self, *arguments, real=Ledger.add, **options):
        result = real(self, *arguments, **options)
        if result in (300, 490):
            raise KeyboardInterrupt
        return result

    expected, trainer = fastbpe.train(TEXTS, 500, method=method), fastbpe.Trainer(TEXTS, method=method)
    monkeypatch.setattr(Ledger, "add", add)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            trainer.train(500)
    assert encoding_internals(trainer.train(500)).fingerprint == encoding_internals(expected).fingerprint


def test_signal_handlers_run_inside_a_long_compiled_step():
    ids = np.tile(np.arange(4, dtype=np.uint32), 1 << 20)
    calls, before = [], signal.signal(signal.SIGVTALRM, lambda *_: calls.append(None))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        Learner(ids, np.array([0, len(ids)]), np.ones(1, np.uint64), vocab_size=8)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert len(calls) > 2  # signals that wait for the call's end count as one


def test_progress_goes_to_standard_error_when_asked_for(capsys):
    fastbpe.train(TEXTS, 300)
    assert capsys.readouterr() == ("", "")
    fastbpe.train(TEXTS, 300, progress=True)
    out, err = capsys.readouterr()
    assert (out, "reading: 100%" in err, "merging: 100%" in err) == ("", True, True)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("-o v.json --special-token <s> --pattern gpt2", {"special_tokens": ["<s>"], "pattern": "gpt2"}),
        ("-o v.json --method superbpe --transition-size 300", {"method": "superbpe", "transition_size": 300}),
        ("-o v.fastbpe --method bne --max-parts 3 -j 1", {"method": "bne", "max_parts": 3}),
        (
            "-o v.fastbpe --method boundless --max-token-bytes 6",
            {"method": "boundless", "max_token_bytes": 6},
        ),
    ],
)
def test_the_command(arguments, options, jsonl, capsys, monkeypatch):
    monkeypatch.setenv("RANK", "1")  # a job's launcher must not halve the corpus
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert main(["train", jsonl, "--vocab-size", "500", *arguments.split()]) == 0
    output = arguments.split()[1]
    assert capsys.readouterr() == (f"{output}: 500 ids\n", "")
    assert fastbpe.load(output).encode(TEXTS[0]) == fastbpe.train(TEXTS, 500, **options).encode(TEXTS[0])


def test_the_command_reads_a_text_file_whole_and_extends(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_bytes(b"a\n\nb\n\n")
    (tmp_path / "b.txt").write_bytes(b"xy")
    assert main(["train", "a.txt", "--vocab-size", "300", "-o", "a.json"]) == 0
    assert (
        capsys.readouterr().err
        == "fastbpe: the corpus ran out of pairs, so the vocabulary has 257 ids, not 300\n"
    )
    assert main(["train", "b.txt", "--vocab-size", "258", "-o", "b.json", "--base", "a.json"]) == 0
    assert fastbpe.load("b.json").encode("\n\nxy") == [256, 257]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o v.bin", "cannot tell a format from 'v.bin'"),
        ("-o v.json --method bne", "only a .fastbpe file"),
        ("-o nowhere/v.json", "nowhere/v.json: No such file"),
        ("-o .", "Is a directory"),
        ("-o a.jsonl", "also an input"),
        ("-o v.json --vocab-size 10", "at least 256"),
    ],
)
def test_the_command_refuses_before_it_reads(arguments, message, jsonl, tmp_path, capsys):
    (tmp_path / jsonl).write_text("{broken")
    assert main(["train", jsonl, "--vocab-size", "500", *arguments.split()]) == 1
    err = capsys.readouterr().err
    assert (message in err, err.count("\n")) == (True, 1), err
    assert [path.name for path in tmp_path.iterdir()] == [jsonl]
