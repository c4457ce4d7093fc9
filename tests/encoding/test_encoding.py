"""Encoding's own methods, the special-token rule, and the ids that other tokenizers have got wrong."""

import json

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Tokenizer

import fastbpe
from tests.support import samples, vocabularies
from tests.support.encodings import from_bytes, real, small

GENERAL = r" ?\p{L}+|\s+|[^\s\p{L}]+"


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("cl100k_base", "\U000323b0's", [172, 110, 236, 108, 6, 82]),
        ("llama3", " jeho", [101503]),
        ("smollm2", "!\x04!", [10095]),
        ("gpt2", "a\t'sfu 'd", [64, 197, 338, 20942, 705, 67]),
        ("modernbert", "a   [MASK] b", [66, 50284, 270]),
        ("cl100k_base", "x\ud800y", [87, 5809, 88]),
    ],
    ids=ascii,
)
def test_known_ids_from_every_method(name, text, ids):
    encoding, options = real(name), {"allowed_special": "all"}
    assert encoding.encode(text, **options) == encoding.encode_to_numpy(text, **options).tolist() == ids
    assert (
        encoding.encode_batch([text], **options)
        == [encoding.encode_with_offsets(text, **options)[0]]
        == [ids]
    )
    assert encoding.encode_flat([text], **options).ids.tolist() == ids
    assert encoding.count(text, **options) == len(ids)


@pytest.mark.parametrize("name", ["cl100k_base", "o200k_base", "llama3", "qwen2"])
def test_marks_contractions_and_white_space(name):
    oracle = vocabularies.tiktoken_oracle(name)
    for text in ["cafe\u0301s किताब", "it'ſt IT'ST", "a\x85\x85b\xa0\xa0c\x1c\x1cd \x1c"]:
        assert real(name).encode(text) == oracle.encode(text)


@pytest.mark.parametrize(
    "make", [lambda: real("gpt2"), lambda: real("pythia"), lambda: small(pattern=GENERAL)]
)
def test_surrogates_are_repaired_before_anything_else(make):
    encoding = make()
    broken, clean = "\ud83d\ude00 \ud87e\udc00 \udc00\ud800", "😀 \U0002f800 \ufffd\ufffd"
    assert encoding.encode(broken) == encoding.encode_flat([broken]).ids.tolist() == encoding.encode(clean)


def test_every_fixture_is_on_the_fast_path():
    assert {real(name).path for name in vocabularies.NAMES} == {"fast"}
    assert small(pattern=GENERAL).path == "general"


def test_the_general_path_uses_the_cache():
    encoding = small(b"ab", pattern=GENERAL)
    encoding.encode(" abcab" * 1000)
    hits = encoding.cache_info().hits
    assert encoding.encode(" abcab" * 1000) == [32, 256, 99, 256] * 1000
    assert encoding.cache_info().hits >= hits + 1000


@pytest.mark.parametrize("char", " 7\na")
@pytest.mark.parametrize(
    "pattern", [vocabularies.PATTERNS["cl100k_base"], vocabularies.PATTERNS["llama3"] + "|x"]
)
def test_a_million_of_one_character(char, pattern):
    encoding, text = small(char.encode() * 2, pattern=pattern), char * 1_000_000
    ids = encoding.encode_to_numpy(text)
    assert len(ids) == (666_667 if char == "7" else 500_000)
    assert encoding.decode(ids) == text


def test_special_ids_may_leave_gaps_and_be_shared():
    encoding = small(specials={"<a>": 1000, "<b>": 1000, "<a><": 300})
    assert encoding.encode("<b><a><a>", allowed_special="all") == [1000, 300, 97, 62]  # the longer wins
    assert encoding.encode("<a><", allowed_special={"<a>"}, disallowed_special=()) == [1000, 60]
    assert (encoding.n_vocab, encoding.decode([1000])) == (1001, "<a>")
    with pytest.raises(KeyError, match="999"):
        encoding.decode([999])


@pytest.mark.parametrize(
    ("specials", "cause"), [({"": 256}, "empty"), ({"a": -1}, "negative"), ({"a": 2**40}, "limit")]
)
def test_bad_special_tokens_are_refused(specials, cause):
    with pytest.raises(fastbpe.VocabularyError, match=cause):
        small(specials=specials)


@pytest.mark.parametrize(
    "make", [lambda: real("pythia"), lambda: small(pattern=GENERAL, specials={"<|endoftext|>": 256})]
)
@pytest.mark.parametrize("text", ["a<|endoftext|>b", "e\u0301<|endoftext|>\u0338"])
def test_the_special_token_rule(make, text):
    encoding = make()
    for refusing in (
        encoding.encode,
        encoding.encode_to_numpy,
        lambda text: encoding.encode_batch(["", text]),
    ):
        with pytest.raises(ValueError, match=r"disallowed special token '<\|endoftext\|>'"):
            refusing(text)
    plain = encoding.encode_ordinary(text)
    assert encoding.eot_token not in plain
    assert encoding.encode_flat([text]).ids.tolist() == encoding.encode_with_offsets(text)[0] == plain
    assert encoding.count(text) == len(plain)
    assert encoding.eot_token in encoding.encode_flat([text], allowed_special={"<|endoftext|>"}).ids


def test_added_tokens_that_are_not_special_always_match():
    deepseek = real("deepseek")
    assert (
        deepseek.encode_ordinary("<think>")
        == deepseek.encode("<think>")
        == [deepseek.encode_single_token("<think>")]
    )
    assert "<think>" not in deepseek.special_tokens_set


def test_a_flat_batch_mixes_documents_of_every_route():
    texts = ["plain", "", "e\u0301 rewritten", "[SEP]\u0338 staged", "é", "a [MASK]e\u0301", "last"]
    oracle = Tokenizer.from_file(str(vocabularies.path("modernbert")))
    for given in (texts, iter(texts), [text.encode() for text in texts], pa.array(texts)):
        flat = real("modernbert").encode_flat(given, allowed_special="all", add_special_tokens=True)
        assert [ids.tolist() for ids in flat] == [found.ids for found in oracle.encode_batch(texts)]


def test_the_general_path_over_many_groups_of_documents(monkeypatch):
    monkeypatch.setattr("fastbpe._encoding.step_runner._GROUP_CHARACTERS", 5000)
    texts = ["", *samples.english()[:6], "", *samples.chinese()[:3], ""]
    pattern = vocabularies.PATTERNS["o200k_base"]
    fast, general = (
        small(b"th", b" a", pattern=pattern + more).encode_flat(texts, eos=0) for more in ("", "|x")
    )
    assert np.array_equal(fast.ids, general.ids)
    assert np.array_equal(fast.offsets, general.offsets)


def test_flat_result():
    flat = real("gpt2").encode_flat(["hello world", "", "!"], bos=0, eos="<|endoftext|>")
    assert (flat.ids.dtype, flat.offsets.dtype) == (np.uint32, np.int64)
    assert flat.offsets.tolist() == [0, 4, 6, 9]
    assert [ids.tolist() for ids in flat] == [[0, 31373, 995, 50256], [0, 50256], [0, 0, 50256]]
    assert (len(flat), flat[-1].tolist(), flat[np.int64(1)].tolist()) == (3, [0, 0, 50256], [0, 50256])
    with pytest.raises(IndexError):
        flat[3]
    assert real("gpt2").encode_flat([]).offsets.tolist() == [0]


def test_the_template_is_added_only_on_request_and_never_doubled():
    mistral = real("mistral_sp")
    assert mistral.encode("a") == [264]
    assert mistral.encode_to_numpy("a", add_special_tokens=True).tolist() == [1, 264]
    for options in ({"eos": "</s>"}, {"bos": 1, "eos": 2}):
        assert mistral.encode_flat(["a"], add_special_tokens=True, **options).ids.tolist() == [1, 264, 2]


def test_stored_truncation_and_padding_are_not_applied():
    oracle = Tokenizer.from_file(str(vocabularies.path("gpt2")))
    oracle.enable_truncation(2)
    oracle.enable_padding(length=8)
    document = oracle.to_str()
    assert isinstance(json.loads(document)["model"]["merges"][0], list)  # the file itself has "a b"
    assert from_bytes(document.encode()).encode("one two three") == [505, 734, 1115]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"texts": "one text"}, TypeError, "list"),
        ({"texts": ["a", None]}, TypeError, "1"),
        ({"texts": [b"a", b"e\xcc\x81\xff"]}, ValueError, "document 1.* 3"),
        ({"bos": 60000}, ValueError, "bos 60000"),
        ({"bos": -1}, ValueError, "bos -1"),
        ({"eos": "<nope>"}, ValueError, "eos '<nope>'"),
        ({"eos": True}, TypeError, "eos"),
        ({"num_threads": 0}, ValueError, "num_threads"),
        ({"num_threads": 1.5}, TypeError, "num_threads"),
        ({"allowed_special": "<|endoftext|>"}, TypeError, "allowed_special"),
    ],
)
@pytest.mark.parametrize("name", ["gpt2", "pythia"])
def test_bad_arguments_are_named(name, options, error, message):
    with pytest.raises(error, match=message):
        real(name).encode_flat(**{"texts": ["a"]} | options)


@pytest.mark.parametrize("make", [lambda: real("roberta"), lambda: small(pattern=GENERAL)])
@pytest.mark.parametrize("template", [False, True])
def test_count_with_a_limit(make, template):
    encoding, text = make(), "one two 三"
    count = len(encoding.encode(text, add_special_tokens=template))
    for limit in [*range(count + 2), 10**30]:
        assert encoding.count(text, limit=limit, add_special_tokens=template) == min(count, limit + 1)
    with pytest.raises(ValueError, match="limit"):
        encoding.count(text, limit=-1)


@pytest.mark.parametrize("pattern", [vocabularies.PATTERNS["gpt2"], GENERAL])
def test_count_stops_early(pattern):
    encoding = small(pattern=pattern)
    assert encoding.count(" word" * 200_000, limit=10) == 11
    assert sum(encoding.cache_info()[:2]) < 20_000
