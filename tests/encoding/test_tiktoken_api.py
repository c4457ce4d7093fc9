"""Encoding side by side with tiktoken's: the same results, and the same types of exception."""

import functools
import inspect
import random

import numpy as np
import pytest
import tiktoken

import fastbpe
from tests.support import encodings, samples, vocabularies

SPECIALS = {"<|endoftext|>": 50300, "<|a|>": 50302, "<|中|>": 60000}
TEXT = "héllo <|a|> wörld<|中|>\n\n 龘 <|endoftext|>"


@functools.cache
def both(pattern=vocabularies.PATTERNS["p50k_base"]):
    options = {
        "pat_str": pattern,
        "mergeable_ranks": vocabularies.ranks("p50k_base"),
        "special_tokens": SPECIALS,
    }
    return fastbpe.Encoding("p", **options), tiktoken.Encoding("p", **options)


def test_every_name_and_parameter_is_there():
    ours, theirs = both()
    names = {name for name in dir(theirs) if not name.startswith("__")} - {"_core_bpe"}
    for name in [*names, "__init__"]:
        mine, original = getattr(ours, name), getattr(theirs, name)
        if not callable(original):
            assert mine == original, name
            continue
        parameters = inspect.signature(mine).parameters
        for parameter in inspect.signature(original).parameters.values():
            assert parameters[parameter.name].kind == parameter.kind, name
    assert repr(ours) == repr(theirs)


RESULTS = [
    *(
        (method, text, options)
        for method, text in [("encode", TEXT), ("encode_to_numpy", TEXT), ("encode_batch", [TEXT, "", "a"])]
        for options in [
            {"allowed_special": "all"},
            {"disallowed_special": ()},
            {"allowed_special": {"<|a|>", "unknown"}, "disallowed_special": ["absent"]},
            {"allowed_special": frozenset(SPECIALS)},
        ]
    ),
    ("encode", "", {}),
    ("encode", "x\ud800y\ud83d\ude00", {}),
    ("encode_ordinary", TEXT, {}),
    ("encode_ordinary_batch", [TEXT, "", "\udc00"], {"num_threads": 2}),
    ("encode_ordinary_batch", [], {}),
    *(("encode_batch", [TEXT, "", "\udc00"] * copies, {"allowed_special": "all"}) for copies in [1, 9]),
    ("encode_ordinary_batch", (TEXT * 9000,), {}),
    *(("encode_single_token", token, {}) for token in ["hello", b"\xff", "<|中|>"]),
    *(("decode", [71, 127, 50302, 50256 + 20], {"errors": errors}) for errors in ["replace", "ignore"]),
    *(("decode_bytes", ids, {}) for ids in [[], (1, 60000), range(300), np.arange(9), b"ab", [True]]),
    ("decode_single_token_bytes", np.uint32(60000), {}),
    ("decode_tokens_bytes", [31373, 127, 50300], {}),
    ("decode_with_offsets", [31373, 16268, 122, 246, 60000, 127, 102], {}),
    ("decode_batch", [[31373], [], [127]], {}),
    ("decode_bytes_batch", [[31373], [], [127]], {"num_threads": 1}),
    *(("is_special_token", token, {}) for token in [50300, 50301, 0, -1]),
    *(("_encode_single_piece", piece, {}) for piece in ["hello qqqq", b"\xff\xfe the"]),
    ("_encode_only_native_bpe", "it's  here\n", {}),
    *(("_encode_bytes", data, {}) for data in [b"", b"a b", b"a  \n b\xff c d", b"\xe4\xb8", b" \n \n\xe4"]),
]


@pytest.mark.parametrize(("method", "argument", "options"), RESULTS, ids=lambda value: type(value).__name__)
def test_same_result(method, argument, options):
    ours, theirs = (getattr(encoding, method)(argument, **options) for encoding in both())
    assert type(ours) is type(theirs)
    if isinstance(ours, np.ndarray):
        assert ours.dtype == theirs.dtype
        ours, theirs = ours.tolist(), theirs.tolist()
    assert ours == theirs


FAILURES = [
    *((method, TEXT, {}) for method in ["encode", "encode_to_numpy", "encode_with_unstable"]),
    *((method, wrong, {}) for method in ["encode", "encode_ordinary"] for wrong in [None, b"a", 1, ["a"]]),
    ("encode", TEXT, {"allowed_special": {"<|a|>"}}),
    ("encode", TEXT, {"allowed_special": "all", "disallowed_special": {"<|a|>"}}),
    ("encode", TEXT, {"disallowed_special": ["wörld"]}),
    ("encode", TEXT, {"disallowed_special": [""]}),
    ("encode", TEXT, {"allowed_special": "<|a|>"}),
    ("encode_batch", ["a", TEXT], {}),
    ("encode_batch", ["a", b"b"], {}),
    ("encode_ordinary_batch", ["a"], {"num_threads": 0}),
    *(("encode_single_token", token, {}) for token in ["hello world", b"", 5]),
    *(
        ("decode", ids, {})
        for ids in [[50301], [60001], [-1], [2**32], [2**70], [1.0], "1", None, 5, {1}, [[1]]]
    ),
    *(("decode", np.array(ids), {}) for ids in [[-1], [2**32], [1.5], [[1, 2]]]),
    ("decode", [127], {"errors": "strict"}),
    ("decode_with_offsets", [127], {}),
    *(("decode_single_token_bytes", token, {}) for token in [50301, -1, "a"]),
    ("decode_batch", [[1], [50301]], {}),
    ("is_special_token", "a", {}),
    ("_encode_bytes", "text", {}),
]


@pytest.mark.parametrize(("method", "argument", "options"), FAILURES, ids=lambda value: type(value).__name__)
def test_same_exception(method, argument, options):
    ours, theirs = both()
    with pytest.raises(Exception) as expected:  # noqa: B017, RUF100
        getattr(theirs, method)(argument, **options)
    with pytest.raises(expected.type):
        getattr(ours, method)(argument, **options)


@pytest.mark.parametrize(
    "change",
    [
        {"explicit_n_vocab": 300},
        {"explicit_n_vocab": 257, "special_tokens": {"<s>": 300}},
        {"mergeable_ranks": {}},
        {"mergeable_ranks": {"a": 0}},
        {"special_tokens": {b"<s>": 256}},
        {"pat_str": "(a"},
        {"pat_str": None},
    ],
    ids=str,
)
def test_constructor_raises_the_same(change):
    options = {"pat_str": ".", "mergeable_ranks": encodings.BYTES, "special_tokens": {}} | change
    with pytest.raises(Exception) as expected:  # noqa: B017, RUF100
        tiktoken.Encoding("bad", **options)
    with pytest.raises(expected.type):
        fastbpe.Encoding("bad", **options)


def test_token_byte_values():
    ours, theirs = both()
    assert ours.token_byte_values() == theirs.token_byte_values()


@pytest.mark.parametrize("pattern", [vocabularies.PATTERNS["p50k_base"], r" ?\w+|\s+|[^\s\w]+"])
def test_unstable_endings(pattern):
    ours, theirs = both(pattern)
    rng = random.Random(1)
    texts = ["", "hello fanta", "a<|a|>", "<|a|>zq", "x\n\n", "x \t\n", "x\xa0\xa0", "中文", "I'l"]
    for text in texts + [samples.tricky_text(rng, 5) + "zq" for _ in range(10)]:
        stable, endings = theirs.encode_with_unstable(text, allowed_special="all")
        assert ours.encode_with_unstable(text, allowed_special="all") == (stable, sorted(map(list, endings)))
        data = text.encode() + rng.choice([b"\xff", b"\xe4\xb8 a"])
        assert ours._encode_bytes(data) == theirs._encode_bytes(data)


def test_extending_a_loaded_encoding_by_its_underscore_names():
    base = encodings.real("gpt2")
    assert base._mergeable_ranks == vocabularies.ranks("gpt2")
    extended = fastbpe.Encoding(
        "more",
        pat_str=base._pat_str,
        mergeable_ranks=base._mergeable_ranks,
        special_tokens={**base._special_tokens, "<|im_start|>": 50257},
        explicit_n_vocab=50258,
    )
    assert extended.encode("<|im_start|>hello<|endoftext|>", allowed_special="all") == [50257, 31373, 50256]
    assert extended.path == "fast"
    assert not hasattr(encodings.real("smollm2"), "_pat_str")


def test_a_byte_with_no_token_is_an_error_not_a_silent_loss():
    ranks = {b"a": 0, b"b": 1, b"ab": 2, b"xy": 3}
    toy = fastbpe.Encoding("toy", pat_str=r"\w+", mergeable_ranks=ranks, special_tokens={})
    assert toy.encode("aab xy") == [0, 2, 3]
    with pytest.raises(ValueError, match="no token for the byte b'c'"):
        toy.encode("abc")


def test_an_empty_token_decodes_to_nothing():
    ours, theirs = (encodings.small(b"", library=library) for library in (fastbpe, tiktoken))
    assert ours.decode([97, 256, 98]) == theirs.decode([97, 256, 98]) == "ab"
    assert (ours.n_vocab, ours._mergeable_ranks) == (theirs.n_vocab, theirs._mergeable_ranks)
