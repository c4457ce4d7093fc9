"""Rank files, tekken.json, and telling one format from another."""

import json
import random

import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

import fastbpe
from fastbpe import UnsupportedError, VocabularyError, _formats
from fastbpe._formats.files import MAX_BYTES
from fastbpe._formats.rank_parser import parse_ranks
from tests.support import small_vocabularies, vocabularies

FILE = small_vocabularies.rank_file()
RESAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "blank lines": lambda data: b"\n\n" + data.replace(b"\n", b"\n \n"),
    "tabs": lambda data: data.replace(b" ", b" \t").replace(b"\n", b" \n\t"),
    "no last newline": bytes.rstrip,
    "reversed": lambda data: b"\n".join(data.splitlines()[::-1]),
}


@pytest.mark.parametrize("change", RESAVED)
def test_a_resaved_file_is_still_the_known_one(load, change):
    encoding = load(RESAVED[change](vocabularies.path("p50k_base").read_bytes()))
    assert (encoding.name, encoding.eos_id) == ("p50k_base", 50256)
    assert encoding._mergeable_ranks == vocabularies.ranks("p50k_base")


def test_a_changed_file_is_not_the_known_one(load):
    data = vocabularies.path("p50k_base").read_bytes()
    swapped = data.replace(b"IQ== 0\nIg== 1\n", b"IQ== 1\nIg== 0\n")
    for changed in (swapped, data[: data.rindex(b"\n", 0, 500_000)]):
        with pytest.raises(VocabularyError, match="give pattern="):
            load(changed)
    assert load(swapped, pattern="gpt2").encode("!") == [1]


def test_an_empty_token_keeps_its_id(load):
    encoding = load(FILE + b"= 260\n", pattern="gpt2")
    assert (encoding.n_vocab, encoding.decode([256, 260])) == (261, "he")


def test_random_tokens_and_ids_are_read_back():
    rng = random.Random(1)
    for _ in range(50):
        tokens = list({rng.randbytes(rng.randint(1, 40)) for _ in range(rng.randint(1, 200))})
        ranks = dict(zip(tokens, rng.sample(range(1000), len(tokens)), strict=True))
        table = parse_ranks(small_vocabularies.rank_file(ranks))
        assert table.lay_out()[0].to_ids() == ranks
        assert all(
            table.get(t) == i and table.get(t + b"\0") == ranks.get(t + b"\0") for t, i in ranks.items()
        )


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (b"", VocabularyError, "is empty"),
        (b"\xef\xbb\xbf \r\n", VocabularyError, "is empty"),
        (FILE + b"YWJj\n", VocabularyError, "line 261 is not a base64 token and its rank: b'YWJj'"),
        (FILE + b"YWJj -1\n", VocabularyError, "line 261"),
        (FILE + b"YWJj 1.5\n", VocabularyError, "line 261"),
        (FILE + b"YWJj 300 301\n", VocabularyError, "line 261"),
        (FILE + b"YW*j 300\n", VocabularyError, "line 261"),
        (FILE + b"YWI 300\n", VocabularyError, "line 261"),
        (FILE + b"\0\0\0", VocabularyError, "line 261"),
        (FILE + b"aGU= 300\n", VocabularyError, "b'he' is listed twice, as ids 256 and 300"),
        (FILE[:-2], VocabularyError, "share id 25"),
        (FILE[: FILE.index(b"gA==")], VocabularyError, "128 of the 256 bytes have no token"),
        (FILE + b"YWJj " + b"9" * 30, UnsupportedError, "above the limit"),
        (b"version https://git-lfs.github.com/spec/v1\n", UnsupportedError, "git lfs pull"),
        (b"<!DOCTYPE html>", UnsupportedError, "web page"),
        (b"[PAD]\n[unused0]\n", UnsupportedError, "WordPiece"),
        (b"#version: 0.2\nh e\n", VocabularyError, "needs its vocab.json"),
        (b'{"h": 0, "e": 1}', VocabularyError, "needs its merges.txt"),
        (b'{"model_max_length": "many"}', VocabularyError, "its keys are"),
        (b"Dear reader", VocabularyError, "it starts with b'Dear reader'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_file_and_the_cause(load, content, error, message):
    with pytest.raises(error, match="any-name") as caught:
        load(content, pattern="gpt2")
    assert message in str(caught.value)


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "weights", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UnsupportedError, match="limit of 256 MiB"):
        fastbpe.load(tmp_path / "weights")


def test_tekken_with_its_own_special_tokens(load, tmp_path):
    document = small_vocabularies.tekken_json(version="v11")
    texts = ["<unk>", "<s>", "</s>", "[THINK]"]
    document["special_tokens"] = [
        {"rank": i, "token_str": t, "is_control": True} for i, t in enumerate(texts)
    ]
    (tmp_path / "tekken.json").write_text(json.dumps(document, indent=2, sort_keys=True))
    encoding, oracle = fastbpe.load(tmp_path), Tekkenizer.from_file(tmp_path / "tekken.json")
    # The last token lies past default_vocab_size.
    assert encoding.encode("hell hell") == oracle.encode("hell hell", False, False) == [288, 62, 288]
    assert encoding._special_tokens == {oracle.id_to_piece(i): i for i in range(30)}
    assert encoding.n_vocab == oracle.n_words


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"default_vocab_size": 400}, "claims 370 ordinary tokens, but the vocab has 260"),
        ({"default_vocab_size": 2**40}, "the limits are"),
        ({"default_num_special_tokens": -1}, "claims -1 special tokens"),
        ({"default_num_special_tokens": 3, "default_vocab_size": 260}, "room for 3"),
        ({"version": "v13"}, "must list its special_tokens"),
        ({"pattern": None}, "config has no 'pattern'"),
    ],
)
def test_an_inconsistent_tekken(load, config, message):
    with pytest.raises(VocabularyError, match=message):
        load(small_vocabularies.tekken_json(**config))


def test_a_damaged_tekken_entry(load):
    for key, value in (("rank", 8), ("token_bytes", "?")):
        document = small_vocabularies.tekken_json()
        document["vocab"][7][key] = value
        with pytest.raises(VocabularyError, match=f"entry 7 .*{key}"):
            load(document)


@pytest.mark.parametrize("kind", ["ranks", "tekken", "tokenizer.json"])
def test_random_damage_is_read_or_refused_by_name(kind):
    documents = {
        "tekken": small_vocabularies.tekken_json(),
        "tokenizer.json": small_vocabularies.tokenizer_json(),
    }
    data = json.dumps(documents[kind], ensure_ascii=False).encode() if kind in documents else FILE
    rng, refused = random.Random(kind), 0
    for _ in range(600):
        at = rng.randrange(len(data))
        junk = rng.choice([b"", b"\\", b'"', b"\\ud800", b"{", b"]", b",", b"\0", b"\xf0", rng.randbytes(2)])
        try:
            _formats.read(data[:at] + junk + data[at + rng.choice([0, 1, 5, len(data)]) :], kind)
        except VocabularyError:
            refused += 1
    assert refused > 400
