import json
import random

import pytest
from tokenizers import Tokenizer

from fastbpe import UnsupportedError, VocabularyError
from fastbpe._formats.json_parser import parse_vocab
from fastbpe._vocabulary import patterns
from tests.support import generated_models, samples, small_vocabularies, vocabularies
from tests.support.small_vocabularies import added, tokenizer_json

TEXT = 'hello hell "\\/\n😀<|end|>'


def reversed_keys(value):
    return {key: reversed_keys(value[key]) for key in reversed(value)} if isinstance(value, dict) else value


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize(
    "spell",
    [
        lambda document: json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(),
        lambda document: json.dumps(document, indent="\t").replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda document: json.dumps(reversed_keys(document)).replace("/", "\\/").encode("utf-16"),
        lambda document: b"\n\n" + json.dumps(document).replace('"vocab"', '"voc\\u0061b"').encode(),
    ],
)
def test_spelling_changes_nothing(load, spell, pairs):
    document = tokenizer_json()
    expected = Tokenizer.from_str(json.dumps(document)).encode(TEXT).ids
    if pairs:
        document["model"]["merges"] = [merge.split() for merge in document["model"]["merges"]]
    assert load(spell(document)).encode(TEXT, allowed_special="all") == expected


@pytest.mark.parametrize("escaped", [False, True])
def test_strings_are_read_as_json_reads_them(escaped):
    rng = random.Random(2)
    pieces = [*samples.PIECES, *'"\\\b\f\x80\u07ff\u0800\ud7ff\uffff\U00010000']
    vocab = {text: i for i, text in enumerate({"".join(rng.choices(pieces, k=3)) for _ in range(2000)})}
    tokens, _ = parse_vocab(json.dumps(vocab, ensure_ascii=escaped).encode(), 0).lay_out()
    assert tokens.to_ids() == {text.encode(): i for text, i in vocab.items()}


@pytest.mark.parametrize(
    "string",
    [
        b"\x80", b"\xc1\xbf", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf0\x8f\xbf\xbf", b"\xf4\x90\x80\x80",
        b"\xe2\x96", b"\n", b"\\x", b"\\u12", b"\\ud800", b"\\udc00\\ud800",
    ],
)  # fmt: skip
def test_bad_strings_are_refused_with_their_place(string):
    with pytest.raises(VocabularyError, match="at line 2, column"):
        parse_vocab(b'{\n"' + string + b'": 1}', 0)


def test_every_cut_is_refused(load):
    data = json.dumps(tokenizer_json()).encode()
    for end in [*range(1, len(data), 37), len(data) - 1]:
        with pytest.raises(VocabularyError, match="cut short"):
            load(data[:end])


def test_damage_after_the_vocab_is_placed_in_the_whole_file(load):
    text = json.dumps(tokenizer_json(padding=None), indent=1).replace('"padding": null', '"padding": nul')
    with pytest.raises(VocabularyError, match=f"line {len(text.splitlines()) - 1} "):
        load(text.encode())


def template(*pieces, ids=(260,)):
    single = [
        {"Sequence" if piece in "AB" else "SpecialToken": {"id": piece, "type_id": 0}} for piece in pieces
    ]
    specials = {"E": {"id": "E", "ids": list(ids), "tokens": ["E"] * len(ids)}}
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": specials}


@pytest.mark.parametrize(
    ("document", "name"),
    [
        ({"model": {"type": "Unigram", "vocab": [["a", -1.0]]}}, "Unigram"),
        ({"model": {"unk_id": 0, "vocab": [["a", -1.0]]}}, "Unigram"),
        ({"model": {"vocab": {"a": 0}, "max_input_chars_per_word": 100}}, "WordPiece"),
        ({"model": {"type": "WordLevel", "vocab": {"a": 0}}}, "WordLevel"),
        (tokenizer_json({"dropout": 0.1}), "dropout"),
        (tokenizer_json({"end_of_word_suffix": "</w>", "ignore_merges": True}), "end_of_word_suffix"),
        (
            tokenizer_json({"continuing_subword_prefix": "##", "byte_fallback": True}),
            "continuing_subword_prefix",
        ),
        (
            tokenizer_json(normalizer={"type": "Sequence", "normalizers": [{"type": "Novel"}]}),
            "Novel",
        ),
        (tokenizer_json(pre_tokenizer={"type": "UnicodeScripts"}), "UnicodeScripts"),
        (tokenizer_json(post_processor={"type": "Novel"}), "Novel"),
        (tokenizer_json(post_processor=template("A", "E", "A")), "2 times"),
        (tokenizer_json(decoder={"type": "CTC"}), "CTC"),
        (tokenizer_json(version="2.0"), "version '2.0'"),
        ({"model": {"vocab": {"<0x00>": 0}, "merges": [], "byte_fallback": True}}, "<0x01>"),
        ({"model": {"vocab": {"?": 0, "??": 1}, "merges": ["? ?"], "unk_token": "?"}}, "join '?'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_what_is_unsupported(load, document, name):
    with pytest.raises(UnsupportedError) as caught:
        load(document)
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (tokenizer_json({"merges": ["h e", "e zz"]}), "merge 2 joins 'zz', which is not in the vocabulary"),
        (tokenizer_json({"merges": [["e", "h"]]}), "merge 1 makes 'eh'"),
        (tokenizer_json({"merges": ["h e l"]}), "merge 1 is not two tokens"),
        (tokenizer_json({"merges": [["h"]]}), "expected ','"),
        (tokenizer_json({"merges": None}), "the model has no 'merges'"),
        (tokenizer_json({"vocab": {"a": 0, "b": 0}, "merges": []}, added_tokens=[]), "share id 0"),
        (tokenizer_json({"vocab": {"a": -1}}), "expected an id"),
        (tokenizer_json({"vocab": {}, "merges": []}, added_tokens=[]), "the vocab is empty"),
        (
            tokenizer_json({"vocab": {"a": 1}, "merges": []}, added_tokens=[added("b", 1)]),
            "the vocab uses too",
        ),
        (tokenizer_json({"ignore_merges": "yes"}), "'ignore_merges' of the model must be true or false"),
        (tokenizer_json({"unk_token": "<unk>"}, pre_tokenizer=None), "unk_token '<unk>' is not in the vocab"),
        (tokenizer_json(added_tokens=[added("", 260)]), "special token 260 is empty"),
        (tokenizer_json(added_tokens=[added("\ud800", 260)]), "half of a surrogate pair"),
        (tokenizer_json(added_tokens=["x"]), "added token 0 must be an object"),
        (tokenizer_json(post_processor=template("A", "E", ids=[999])), "adds id 999"),
        (tokenizer_json(post_processor=template("A", "X")), "has no 'X'"),
        (tokenizer_json(pre_tokenizer={"type": "Metaspace", "replacement": "ab"}), "one character"),
        ({"added_tokens": []}, "has no model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_inconsistencies_are_named(load, document, message):
    with pytest.raises(VocabularyError) as caught:
        load(document)
    assert message in str(caught.value)


def test_added_tokens_are_renumbered_as_tokenizers_does(load):
    document = tokenizer_json(added_tokens=[added("<a>", 300), added("hell", 5), added("<b>", 260)])
    with pytest.warns(UserWarning, match="3 added tokens are renumbered"):
        ids = load(document).encode("<a>hell<b>", allowed_special="all")
    assert ids == Tokenizer.from_str(json.dumps(document)).encode("<a>hell<b>").ids == [260, 258, 261]


def test_stored_truncation_and_padding_are_ignored(load):
    tokenizer = Tokenizer.from_str(json.dumps(tokenizer_json({"dropout": 0.0})))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    assert load(tokenizer.to_str().encode()).encode("abcd") == [97, 98, 99, 100]


def test_a_template_comes_on_request(load):
    processors = [small_vocabularies.BYTE_LEVEL, template("E", "A", "E", ids=[260, 1])]
    document = tokenizer_json(post_processor={"type": "Sequence", "processors": processors})
    encoding, oracle = load(document), Tokenizer.from_str(json.dumps(document))
    assert encoding.encode("he") == [256]
    assert encoding.encode("he", add_special_tokens=True) == oracle.encode("he").ids == [260, 1, 256, 260, 1]


@pytest.mark.parametrize("seed", range(4))
def test_generated_files_agree_with_tokenizers(load, seed):
    rng = random.Random(seed)
    for _ in range(60):
        document = generated_models.tokenizer_json(rng)
        encoding = load(document)
        plain, matching = (
            small_vocabularies.plain_tokenizer(document),
            Tokenizer.from_str(json.dumps(document)),
        )
        for text in generated_models.texts(rng):
            ids = plain.encode(text, add_special_tokens=False).ids
            assert encoding.encode_ordinary(text) == ids, (text, document)
            assert encoding.decode(ids) == plain.decode(ids, skip_special_tokens=False), (text, document)
            assert encoding.encode(text, allowed_special="all") == matching.encode(text).ids, (text, document)


@pytest.mark.parametrize("pattern", [patterns.LLAMA3, patterns.QWEN2, patterns.QWEN35])
def test_the_layout_of_llama3_glm_and_qwen_is_fast(load, pattern):
    document = json.loads(vocabularies.path("pythia").read_bytes())
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps = [split, small_vocabularies.BYTE_LEVEL | {"use_regex": False}]
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    document["model"]["ignore_merges"] = True
    encoding, oracle = load(document), small_vocabularies.plain_tokenizer(document)
    assert encoding.path == "fast"
    for text in small_vocabularies.texts()[::2]:
        assert encoding.encode_ordinary(text) == oracle.encode(text).ids, text


def test_the_layout_of_gemma_is_fast(load):
    tokens = [
        "<unk>",
        *(t for t in generated_models.BYTE_TOKENS if t != "<0x09>"),
        *"\t▁ab",
        "\t\t",
        "▁▁",
        "▁a",
        "\n",
    ]
    vocab = {token: i for i, token in enumerate(tokens)}
    model = {"vocab": vocab, "merges": ["\t \t", "▁ ▁", "▁ a"], "byte_fallback": True, "unk_token": "<unk>"}
    unmark = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    document = tokenizer_json(
        model,
        added_tokens=[added(text, vocab[text], special=False) for text in ("▁▁", "\n")],
        normalizer={"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        pre_tokenizer={
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
        decoder={"type": "Sequence", "decoders": [unmark, {"type": "ByteFallback"}, {"type": "Fuse"}]},
    )
    encoding, oracle = load(document), small_vocabularies.plain_tokenizer(document)
    assert encoding.path == "fast"
    for text in generated_models.texts(random.Random(0), 200):
        ids = oracle.encode(text).ids
        assert (encoding.encode(text), encoding.decode(ids)) == (ids, oracle.decode(ids)), text
    assert encoding.decode_bytes([vocab["<0xFF>"]]) == b"\xff"
    assert encoding.encode_single_token("\t") == vocab["\t"]


def test_an_id_with_a_leading_zero_is_not_json():
    with pytest.raises(VocabularyError, match="expected an id"):
        parse_vocab(b'{"a": 0, "b": 01}', 0)


@pytest.mark.filterwarnings("ignore:.*renumbered")
def test_added_tokens_that_repeat_or_collide_are_equal_or_refused(load):
    pool, refused = ["<a>", "<A>", "he", "Ġhell", " hell", "A", "a", "e\u0301", "é", "ab", "ba"], 0
    for seed in range(300):
        rng = random.Random(seed)
        tokens = [
            small_vocabularies.added(text, 260, special=rng.random() < 0.5, normalized=rng.random() < 0.5)
            for text in rng.choices(pool, k=4)
        ]
        document = tokenizer_json(added_tokens=tokens, normalizer={"type": rng.choice(["NFC", "Lowercase"])})
        try:
            encoding = load(document)
        except UnsupportedError:
            refused += 1
            continue
        oracle, text = small_vocabularies.plain_tokenizer(document), "".join(rng.choices(pool, k=12))
        assert encoding.encode_ordinary(text) == oracle.encode(text).ids, seed
        oracle.encode_special_tokens = False
        assert encoding.encode(text, allowed_special="all") == oracle.encode(text).ids, seed
    assert 0 < refused < 100
