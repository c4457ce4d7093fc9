"""Every real vocabulary against its own library."""

import random
import unicodedata

import pytest
import tiktoken

import fastbpe
from fastbpe._encoding import encoding_internals
from fastbpe._loading import known
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.model import TokenBytes
from tests.support import small_vocabularies, vocabularies
from tests.support.hub_fixtures import write


@pytest.mark.parametrize("name", vocabularies.NAMES)
def test_ids_and_text_equal_the_oracles(name):
    encoding = fastbpe.load(vocabularies.path(name))
    encode, decode = small_vocabularies.oracle(name)
    assert encoding.path == "fast"
    # Text made of the vocabulary's own tokens reaches the rare ones.
    rng, tokens = random.Random(name), list(encoding._mergeable_ranks)
    own = [b"".join(rng.choices(tokens, k=6)).decode(errors="ignore") for _ in range(300)]
    added = [token.text for token in encoding_internals(encoding).vocabulary.added]
    marked = ["".join(rng.choices([*rng.choices(added, k=2), " ", "a", "\n"], k=6)) for _ in range(100)]
    texts = [*small_vocabularies.texts(), *own, *marked]
    for text, ids in zip(texts, encoding.encode_flat(texts), strict=True):
        expected = encode(text)
        assert ids.tolist() == expected, text
        assert encoding.decode(expected) == decode(expected), text


@pytest.mark.parametrize(
    ("name", "bos", "eos", "template"),
    [
        ("gpt2", 50256, 50256, []),
        ("roberta", 0, 2, [0, 2]),
        ("modernbert", None, None, [50281, 50282]),
        ("cl100k_base", None, 100257, []),
        ("llama3", 128000, 128001, [128000]),
        ("llama4", 200000, 200001, [200000]),
        ("qwen2", None, 151643, []),
        ("tekken", 1, 2, [1]),
        ("mistral_sp", 1, 2, [1]),
    ],
)
def test_ends_and_template(name, bos, eos, template):
    encoding = fastbpe.load(vocabularies.path(name))
    assert (encoding.bos_id, encoding.eos_id) == (bos, eos)
    assert encoding.encode("", add_special_tokens=True) == template


@pytest.mark.parametrize(
    ("name", "count", "some"),
    [
        (
            "llama3",
            256,
            {"<|eot_id|>": 128009, "<|image|>": 128011, "<|reserved_special_token_245|>": 128255},
        ),
        ("llama4", 2048, {"<|eot|>": 200008, "<|patch|>": 200092, "<|reasoning_thinking_end|>": 201143}),
        ("qwen2", 208, {"<|im_end|>": 151645, "<|extra_204|>": 151850}),
        ("tekken", 1000, {"[INST]": 3, "[TOOL_CONTENT]": 19, "<SPECIAL_999>": 999}),
    ],
)
def test_special_tokens_that_the_file_does_not_list(name, count, some):
    encoding = fastbpe.load(vocabularies.path(name))
    assert len(encoding.special_tokens_set) == count
    assert encoding.encode("".join(some), allowed_special="all") == list(some.values())


def test_qwen35_normalizes_as_its_own_code_does():
    ranks, path = vocabularies.ranks("qwen35"), vocabularies.path("qwen35")
    oracle = tiktoken.Encoding("", pat_str=patterns.QWEN35, mergeable_ranks=ranks, special_tokens={})
    encoding, texts = fastbpe.load(path), [*small_vocabularies.texts()[:32], "cafe\u0301 \u0915\u093f"]
    assert encoding.encode_batch(texts) == [oracle.encode(unicodedata.normalize("NFC", t)) for t in texts]
    assert encoding.encode("<|im_end|><think><|audio_pad|>", allowed_special="all") == [
        248046,
        248068,
        248076,
    ]
    assert (encoding.eos_id, encoding.path) == (248044, "fast")
    assert fastbpe.load(path, pattern="qwen35").encode(texts[-1]) == oracle.encode(texts[-1])


def test_kimi_has_its_reserved_tokens_under_the_names_of_its_config(tmp_path, monkeypatch):
    tokens = TokenBytes.from_ids(small_vocabularies.RANKS)  # no package holds Kimi's file
    stand_in = known.KNOWN["kimi"]._replace(size=len(tokens.data), digest=known.digest(tokens))
    monkeypatch.setitem(known.KNOWN, "kimi", stand_in)
    encoding = fastbpe.load(write(tmp_path, {"tiktoken.model": small_vocabularies.rank_file()}))
    assert (encoding.bos_id, encoding.eos_id, len(encoding.special_tokens_set)) == (163584, 163585, 256)
    assert encoding.encode("<|im_middle|>he", allowed_special="all", add_special_tokens=True) == [163601, 256]
    listed = {163585: {"content": "[EOS]", "special": True}, 163587: {"content": "<|open|>"}}
    config = {"added_tokens_decoder": listed, "eos_token": "[EOS]"}
    specials = fastbpe.load(write(tmp_path, {"tokenizer_config.json": config}))._special_tokens
    assert (len(specials), specials["<|open|>"], specials["<|reserved_token_163586|>"]) == (
        256,
        163587,
        163586,
    )
