"""The rarer normalizers and decoders, and models with affixes, against their own libraries."""

import base64
import functools
import io
import json
import pickle
import random

import pytest
import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import AutoTokenizer

import fastbpe
from fastbpe._encoding import encoding_internals
from fastbpe._encoding.normalizers import normalize_text
from tests.support import encodings, generated, samples, small_vocabularies
from tests.support.hub_fixtures import write

SNIPPETS = [
    *generated.SNIPPETS,
    *"AΣİǅ한\0\x01\r\u200b\u3000™½\u0958\ufffd\u0345\U0001e94a",
    "\r\n",
    "</w>",
    "##",
]


def texts(rng, count):
    return ["".join(rng.choices(SNIPPETS, k=rng.randint(0, 10))) for _ in range(count)]


@functools.cache
def trained(**options):
    model = io.BytesIO()
    lines = iter(samples.english()[0].splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines,
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


@functools.cache
def charsmap():
    return ModelProto.FromString(trained()).normalizer_spec.precompiled_charsmap


def steps(rng):
    bert = normalizers.BertNormalizer(*(rng.random() < 0.5 for _ in range(4)))
    plain = [getattr(normalizers, name)() for name in ("NFD", "NFKD", "Lowercase", "StripAccents", "Nmt")]
    return [
        *plain,
        bert,
        normalizers.Strip(rng.random() < 0.5, rng.random() < 0.5),
        normalizers.Precompiled(charsmap()),
    ]


def assert_agrees(oracle, cases, tmp_path):
    ours = pickle.loads(pickle.dumps(fastbpe.load(oracle)))
    ours.save(tmp_path / "saved.json")
    saved = Tokenizer.from_file(str(tmp_path / "saved.json"))
    for text, row in zip(cases, ours.encode_flat(cases, allowed_special="all"), strict=True):
        expected = oracle.encode(text)
        ids, spans = ours.encode_with_offsets(text, allowed_special="all")
        assert row.tolist() == ids == expected.ids == saved.encode(text).ids, text
        assert list(map(tuple, spans.tolist())) == expected.offsets, text
        assert ours.decode(ids) == oracle.decode(ids, False) == saved.decode(ids, False), text


def test_chains_of_normalizers(tmp_path):
    for seed in range(40):
        rng = random.Random(seed)
        oracle = Tokenizer.from_str(json.dumps(small_vocabularies.tokenizer_json()))
        oracle.normalizer = normalizers.Sequence(rng.sample(steps(rng), rng.randint(1, 2)))
        assert_agrees(oracle, texts(rng, 30), tmp_path)


def test_every_character_that_is_assigned():
    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x2F800, 0x2FB00), *range(0xE0000, 0xE0200)]
    text = "".join(map(chr, codes))
    oracle = Tokenizer.from_str(json.dumps(small_vocabularies.tokenizer_json()))
    for step in [*steps(random.Random(0))[:5], normalizers.BertNormalizer()]:
        oracle.normalizer = step
        ours = encoding_internals(fastbpe.load(oracle)).vocabulary.normalizer
        assert normalize_text(ours, text).split(" ") == step.normalize_str(text).split(" "), step


@pytest.mark.parametrize("rule", ["nmt_nfkc", "nfkc_cf"])
@pytest.mark.parametrize("squeeze", [False, True])
@pytest.mark.parametrize("prefix", [False, True])
def test_sentencepieces_rules(rule, squeeze, prefix):
    proto = ModelProto.FromString(
        trained(normalization_rule_name=rule, user_defined_symbols="Ａ,<x>,\u0301b")
    )
    proto.normalizer_spec.remove_extra_whitespaces, proto.normalizer_spec.add_dummy_prefix = squeeze, prefix
    model = proto.SerializeToString()
    oracle, ours = sentencepiece.SentencePieceProcessor(model_proto=model), encodings.from_bytes(model)
    for text in texts(random.Random(1), 300):
        expected = oracle.encode(text, return_type="offset_mapping")
        ids, spans = ours.encode_with_offsets(text)
        assert ours.encode_ordinary(text) == ids == expected["ids"], text
        assert ours.decode(ids) == oracle.decode(ids), text
        if not (squeeze and prefix and "\x01" in text):  # its dummy prefix covers deleted text, and ours none
            assert list(map(tuple, spans.tolist())) == expected["offsets"], text


@pytest.mark.parametrize(
    "damage", [lambda data: data[:1000], lambda data: data[:-500], lambda data: b"\0" * 9]
)
def test_damaged_rules(damage):
    step = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(damage(charsmap())).decode()}
    with pytest.raises(fastbpe.VocabularyError, match="precompiled rule"):
        encodings.from_bytes(json.dumps(small_vocabularies.tokenizer_json(normalizer=step)).encode())


@pytest.mark.parametrize("kind", ["NFC", "NFKC", "NFD", "Lowercase", "Nmt", "Precompiled"])
def test_a_subclass_of_str(kind):
    step = {"type": kind}
    if kind == "Precompiled":
        step["precompiled_charsmap"] = base64.b64encode(charsmap()).decode()
    source = json.dumps(small_vocabularies.tokenizer_json(normalizer=step))
    ours, oracle = encodings.from_bytes(source.encode()), Tokenizer.from_str(source)
    for text in map(type("Text", (str,), {}), ["hello", "He\u0301llo \ufb01"]):
        expected = oracle.encode(text).ids
        assert ours.encode(text) == ours.encode_with_offsets(text)[0] == expected
        assert ours.encode_flat([text]).ids.tolist() == expected


def with_affixes(rng, byte_level, splitting=None, **affixes):
    oracle = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=rng.random() < 0.5, **affixes))
    usual = pre_tokenizers.ByteLevel() if byte_level else pre_tokenizers.Whitespace()
    oracle.pre_tokenizer = splitting or usual
    others = [decoders.BPEDecoder(), decoders.WordPiece(cleanup=rng.random() < 0.5)]
    oracle.decoder = decoders.ByteLevel() if byte_level else rng.choice(others)
    trainer = trainers.BpeTrainer(vocab_size=150, special_tokens=["<unk>"], show_progress=False, **affixes)
    oracle.train_from_iterator([text.replace("#", "").replace("w>", "") for text in texts(rng, 30)], trainer)
    return oracle


@pytest.mark.parametrize("byte_level", [False, True])
@pytest.mark.parametrize("prefix", ["", "##"])
@pytest.mark.parametrize("suffix", ["", "</w>"])
def test_affixes(byte_level, prefix, suffix, tmp_path):
    for seed in range(5):
        rng = random.Random(seed)
        oracle = with_affixes(rng, byte_level, continuing_subword_prefix=prefix, end_of_word_suffix=suffix)
        assert_agrees(oracle, texts(rng, 40), tmp_path)
    assert fastbpe.load(oracle).__getstate__()["format"] == (1 if byte_level and not prefix + suffix else 2)


@pytest.mark.parametrize(
    ("byte_level", "splitting"),
    [
        (True, pre_tokenizers.ByteLevel(add_prefix_space=False)),
        (True, pre_tokenizers.ByteLevel(use_regex=False)),
        (True, pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.ByteLevel()])),
        (False, pre_tokenizers.BertPreTokenizer()),
        (False, pre_tokenizers.Digits()),
        (False, pre_tokenizers.Metaspace()),
        (False, pre_tokenizers.Metaspace(split=False)),
    ],
)
def test_the_engine_never_cuts_a_word_that_has_affixes(byte_level, splitting):
    for seed in range(4):
        rng = random.Random(seed)
        affixes = {"continuing_subword_prefix": "##" * (seed & 1), "end_of_word_suffix": "</w>"}
        oracle = with_affixes(rng, byte_level, splitting, **affixes)
        if seed == 3:
            oracle.model.unk_token = None
        ours = fastbpe.load(oracle)
        assert encoding_internals(ours).router.direct
        cases = [*texts(rng, 30), "".join(texts(rng, 3000)), "中文字" * 50, "ab" * 5000]
        for text, row in zip(cases, ours.encode_flat(cases, allowed_special="all"), strict=True):
            assert row.tolist() == oracle.encode(text).ids, text
        prompts, prompt = fastbpe.PromptEncoder(ours), ""
        for more in texts(rng, 60):
            prompt += more
            assert prompts.encode(prompt, allowed_special="all") == oracle.encode(prompt).ids


@pytest.mark.parametrize("pattern", [r"\s+", " {2,}", r"(?<=a)[^a-z]|\n$", r"\p{L}+", "a*"])
@pytest.mark.parametrize("content", ["", " ", r"\1\n\\"])
def test_replacing_a_regex(pattern, content):
    oracle = Tokenizer.from_str(json.dumps(small_vocabularies.tokenizer_json()))
    oracle.normalizer = normalizers.Replace(Regex(pattern), content)
    ours = encoding_internals(fastbpe.load(oracle)).vocabulary.normalizer
    for text in texts(random.Random(0), 100):
        assert normalize_text(ours, text) == oracle.normalizer.normalize_str(text), text


def test_an_affix_that_merges_also_spell_out_is_refused():
    vocab = {text: i for i, text in enumerate(["a", "$", "a$"])}
    with pytest.raises(fastbpe.UnsupportedError, match="both with a word's affix"):
        fastbpe.load(Tokenizer(models.BPE(vocab, [("a", "$")], end_of_word_suffix="$")))


def test_clips_pair_of_files_in_a_diffusion_model(tmp_path):
    symbols = [*small_vocabularies.ALPHABET, *(f"{char}</w>" for char in small_vocabularies.ALPHABET)]
    tokens = [*symbols, "ca", "cat</w>", "<|startoftext|>", "<|endoftext|>"]
    files = {"vocab.json": {text: i for i, text in enumerate(tokens)}, "merges.txt": b"c a\nca t</w>\n"}
    write(tmp_path / "tokenizer", files | {"tokenizer_config.json": {"tokenizer_class": "CLIPTokenizer"}})
    ours = fastbpe.load(tmp_path, subfolder="tokenizer")
    oracle = AutoTokenizer.from_pretrained(tmp_path / "tokenizer")
    patched = fastbpe.patch_tokenizer(AutoTokenizer.from_pretrained(tmp_path / "tokenizer"))
    for text in ["A Cat, two  cats<|endoftext|>", *texts(random.Random(0), 50)]:
        ids, spans = ours.encode_with_offsets(text, allowed_special="all", add_special_tokens=True)
        expected = oracle(text, return_offsets_mapping=True)
        assert (ids, list(map(tuple, spans.tolist()))) == (expected.input_ids, expected.offset_mapping), text
        assert patched(text, return_offsets_mapping=True) == expected
        assert patched(text, truncation=True, max_length=5) == oracle(text, truncation=True, max_length=5)
    assert fastbpe.patch_status(patched)[0] == "fastbpe"
    with pytest.warns(UserWarning, match="CLIPTokenizer becomes the generic class"):
        ours.save(tmp_path / "tokenizer")
