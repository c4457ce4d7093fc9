"""What training makes: it encodes the same by every route, and saves and loads back."""

import copy
import functools
import json
import pickle
import random
from pathlib import Path

import pytest
import tiktoken
import tokenizers

import fastbpe
from fastbpe._core.rules import Rules
from fastbpe._encoding import encoding_internals
from fastbpe._vocabulary import patterns
from tests.support import reference, samples, training_reference

METHODS = ["bpe", "superbpe", "boundless", "bne"]
END = "<|endoftext|>"
FROZEN = Path(__file__).parents[1] / "data" / "boundless-format-1.fastbpe"


def seen():
    return samples.english()[:40] + samples.code()[:30] + samples.chinese()[:4] + ["ha " * 500]


def unseen():
    rng = random.Random(0)
    tricky = [samples.tricky_text(rng) for _ in range(200)]
    return samples.english()[40:50] + samples.code()[30:40] + samples.chinese()[4:6] + tricky


@functools.cache
def trained(method):
    options = {"transition_size": 1000} if method == "superbpe" else {}
    trainer = fastbpe.Trainer(seen(), method=method, special_tokens=[END], **options)
    return trainer.train(2000), trainer.merges


def rows(encoding, texts, **options):
    return [ids.tolist() for ids in encoding.encode_flat(texts, **options)]


def test_each_method_makes_its_own_kind_of_token():
    for method in METHODS:
        encoding, merges = trained(method)
        assert (encoding.n_vocab, encoding.eot_token, encoding.path) == (2000, 1999, "fast")
        assert (b" of the" in encoding.token_byte_values()) == (method in ("superbpe", "boundless"))
        assert any(len(merge) == 4 for merge in merges) == (method == "bne")
    assert max(len(token.split()) for token in trained("superbpe")[0].token_byte_values()) == 4


@pytest.mark.parametrize("method", METHODS)
def test_every_kernel_encodes_as_the_merges_in_turn(method, kernel):
    encoding = copy.deepcopy(trained(method)[0])  # a new engine, on this kernel
    for text, expected in in_turn(method):
        assert encoding.encode(text) == expected


@functools.cache
def in_turn(method):
    texts = [samples.english()[45][:300], samples.chinese()[5][:40], "x" + "ha " * 30, " " * 150]
    scanner = "superbpe" if method == "superbpe" else "o200k"
    return [(text, training_reference.encode(text, scanner, trained(method)[1])) for text in texts]


@pytest.mark.parametrize("method", METHODS)
def test_a_safe_cut_keeps_the_ids(method):
    encoding, cuts = trained(method)[0], 0
    for text in (text[:400] for text in unseen()):
        cut, expected = len(text), encoding.encode(text)
        while cut := encoding_internals(encoding).router.engine.cut_before(text, max(cut - 1, 0), Rules()):
            assert encoding.encode(text[:cut]) + encoding.encode(text[cut:]) == expected, (text, cut)
            cuts += 1
    assert cuts > 300


@pytest.mark.parametrize("method", METHODS)
def test_every_route_gives_the_same_ids(method):
    encoding, texts = trained(method)[0], unseen()
    each = [encoding.encode(text) for text in texts]
    assert rows(encoding, texts, bos=END, eos=END) == [[1999, *ids, 1999] for ids in each]
    # Large enough for windows and threads. The special token keeps the documents apart.
    text, expected = (END.join(texts) + END) * 8, [i for ids in each for i in [*ids, 1999]] * 8
    assert rows(encoding, [text], allowed_special="all", num_threads=3) == [expected]
    assert encoding.count(text, allowed_special="all") == len(expected)
    assert encoding.count(text, allowed_special="all", limit=5000) == 5001
    plain = texts[0].encode("ascii", "ignore").decode()  # so that no token is part of a character
    ids, spans = encoding.encode_with_offsets(plain)
    assert [plain[start:end] for start, end in spans] == [encoding.decode([i]) for i in ids]
    assert list(ids) == encoding.encode(plain)
    assert encoding.decode(each[0]) == texts[0]
    prompts = fastbpe.PromptEncoder(encoding)
    for end in range(100, len(texts[1]), 37):
        assert prompts.encode(texts[1][:end]) == encoding.encode(texts[1][:end])


@pytest.mark.parametrize("method", ["boundless", "bne"])
@pytest.mark.parametrize("unit", [" ha", " "])
def test_long_runs(method, unit):
    encoding = trained(method)[0]
    ids = encoding.encode(unit * 200_000)
    assert encoding.decode(ids) == unit * 200_000
    assert ids[:1000] == training_reference.encode(unit * 600, "o200k", trained(method)[1])[:1] * 1000


@pytest.mark.parametrize("method", ["bpe", "superbpe"])
def test_tokenizers_and_tiktoken_give_the_same_ids(method, tmp_path):
    encoding, texts = trained(method)[0], [*unseen(), f"a{END} b"]
    expected = rows(encoding, texts, allowed_special="all")
    encoding.save(tmp_path / "a.json")
    oracle = tokenizers.Tokenizer.from_file(str(tmp_path / "a.json"))
    assert [oracle.encode(text).ids for text in texts] == expected
    loaded = fastbpe.load(tmp_path / "a.json")
    assert (loaded.path, loaded._pat_str) == ("fast", encoding._pat_str)
    assert rows(loaded, texts, allowed_special="all") == expected

    loaded.save(tmp_path / "a.tiktoken")
    ranks, specials = fastbpe.load_tiktoken_bpe(str(tmp_path / "a.tiktoken")), {END: 1999}
    oracle = tiktoken.Encoding("a", pat_str=encoding._pat_str, mergeable_ranks=ranks, special_tokens=specials)
    assert [oracle.encode(text, allowed_special="all") for text in texts] == expected
    pattern = "o200k" if method == "bpe" else method
    loaded = fastbpe.load(tmp_path / "a.tiktoken", pattern=pattern, special_tokens=specials)
    assert (loaded.path, rows(loaded, texts, allowed_special="all")) == ("fast", expected)


def test_superbpes_pattern_for_tiktoken_keeps_what_the_papers_leaves_between_matches():
    whole = tokenizers.pre_tokenizers.Split(tokenizers.Regex(patterns.SUPERBPE_WHOLE), "removed", invert=True)
    for text in unseen():
        assert [piece for piece, _ in whole.pre_tokenize_str(text)] == reference.split(text, "superbpe")
    ranks = {token: i for i, token in enumerate(training_reference.BYTES)}
    papers = fastbpe.Encoding("a", pat_str=patterns.SUPERBPE, mergeable_ranks=ranks, special_tokens={})
    assert papers.decode(papers.encode("a 12 b")) == "12"  # as in tiktoken


@pytest.mark.parametrize("method", METHODS)
def test_our_format_and_pickles_load_back(method, tmp_path):
    encoding = trained(method)[0]
    encoding.save(tmp_path / "a.fastbpe")
    for loaded in fastbpe.load(tmp_path / "a.fastbpe"), pickle.loads(pickle.dumps(encoding)):
        assert (loaded.path, encoding_internals(loaded).fingerprint, loaded.eot_token) == (
            "fast",
            encoding_internals(encoding).fingerprint,
            1999,
        )
        assert rows(loaded, unseen()) == rows(encoding, unseen())


@pytest.mark.parametrize("method", ["boundless", "bne"])
@pytest.mark.parametrize("name", ["a.json", "a.tiktoken"])
def test_other_formats_refuse_what_they_cannot_express(method, name, tmp_path):
    with pytest.raises(fastbpe.UnsupportedError, match=r"only a \.fastbpe file"):
        trained(method)[0].save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "first", "second"),
    [
        ("bne", [(b"a", b"b", b"c")], [(b"a", b"b"), (b"ab", b"c")]),
        ("boundless", [(b"a", b"", b"1")], [(b"a", b"1")]),
        ("bne", [(b"a", b"b"), (b"ab", b"c", b"d")], [(b"a", b"b"), (b"a", b"b", b"c", b"d")]),
    ],
)
def test_the_fingerprint_covers_the_merges(method, first, second):
    def fingerprint(merges):
        trainer = fastbpe.Trainer(["a"], method=method)
        trainer.apply_merges(merges)
        return encoding_internals(trainer.train(256 + len(merges))).fingerprint

    assert fingerprint(first) != fingerprint(second)


def test_version_1_of_our_format():
    encoding = fastbpe.load(FROZEN)
    ids = encoding.encode("to be or not to be<|end|>", allowed_special="all")
    assert b"/".join(encoding.decode_tokens_bytes(ids)) == b"to be or/ /n/o/t/ /to/ be/<|end|>"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("version", 2, "version 2"),
        ("pattern", None, "no 'pattern'"),
        ("pattern", r"\w+", "known pattern"),
        ("tokens", ["a", "a"], "tokens 0 and 1"),
        ("tokens", ["中"], "byte alphabet"),
        ("tokens", ["a"], "0x00 has no token"),
        ("merges", [[1, 2]], "merge 0 must be"),
        ("merges", [[1, 2, 10**30]], "merge 0 must be"),
        ("merges", [[1, 2, 256]], "not tokens 1 and 2 joined"),
        ("merges", [[1, 2, 3, 256]], "not its parts joined"),
        ("joins", [[1, 2, 256]], "already in use"),
        ("joins", [[1, 2, 3]], "not its parts joined"),
        ("joins", [7], "join 0 must be a list"),
        ("special_tokens", {"<s>": 3}, "has the id of"),
    ],
)
def test_a_damaged_file_is_refused(key, value, message, tmp_path):
    (tmp_path / "a.fastbpe").write_text(json.dumps({**json.loads(FROZEN.read_bytes()), key: value}))
    with pytest.raises(ValueError, match=message):
        fastbpe.load(tmp_path / "a.fastbpe")
