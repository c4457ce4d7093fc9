"""Generated vocabularies that mix the supported components, against their own libraries."""

import functools
import io
import json
import random

import pytest
import sentencepiece
from tokenizers import Tokenizer

import fastbpe
from fastbpe._encoding import encoding_internals
from tests.support import encodings, generated, samples


def decodable(oracle, document, ids):
    """Leaves out normalized added tokens, which we decode as their own text, and tokens no text can reach."""
    added = {token["id"]: token["content"] for token in json.loads(document)["added_tokens"]}
    return [
        i
        for i in ids
        if (added[i] == oracle.id_to_token(i) if i in added else " " not in oracle.id_to_token(i))
    ]


def check_tokenizer_json(seed):
    rng = random.Random(seed)
    document = generated.tokenizer_json(rng)
    oracle, ours = Tokenizer.from_str(document), encodings.from_bytes(document.encode())
    internals = encoding_internals(ours)
    for allowed in ((), "all"):
        oracle.encode_special_tokens = not allowed
        template = rng.random() < 0.5
        options = {"allowed_special": allowed, "add_special_tokens": template}
        texts = [generated.text(rng) for _ in range(10)]
        flat = ours.encode_flat([rng.choice([text, text.encode()]) for text in texts], **options)
        for text, row in zip(texts, flat, strict=True):
            expected = oracle.encode(text, add_special_tokens=template)
            ids, spans = ours.encode_with_offsets(text, **options)
            where = (seed, text, allowed)
            assert ours.encode(text, disallowed_special=(), **options) == expected.ids, where
            assert row.tolist() == ids == expected.ids, where
            assert ours.count(text, **options) == len(ids), where
            limit = rng.randint(0, len(ids) + 1)
            count = internals.router.runner.count(text, internals.select(allowed), limit)
            assert count == min(ours.count(text, allowed_special=allowed), limit + 1), where
            assert list(map(tuple, spans.tolist())) == expected.offsets, where
        for ids in (flat[0].tolist(), flat.ids.tolist(), rng.choices(range(ours.n_vocab), k=6)):
            ids = decodable(oracle, document, ids)
            assert ours.decode(ids) == oracle.decode(ids, skip_special_tokens=False), (seed, ids)
    return ours.path


def test_generated_tokenizer_json():
    paths = [check_tokenizer_json(seed) for seed in range(300)]
    assert min(paths.count("fast"), paths.count("general")) > 60


@functools.cache
def trained(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(samples.english()[0].splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        normalization_rule_name="identity",
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return model.getvalue()


@pytest.mark.parametrize("pieces", ["", "<x>,▁▁,b▁b,\n"])
@pytest.mark.parametrize("squeeze", [False, True])
@pytest.mark.parametrize("prefix", [False, True])
@pytest.mark.parametrize("fallback", [False, True])
def test_sentencepiece_options(pieces, squeeze, prefix, fallback):
    model = trained(
        user_defined_symbols=pieces,
        remove_extra_whitespaces=squeeze,
        add_dummy_prefix=prefix,
        byte_fallback=fallback,
    )
    oracle, ours = sentencepiece.SentencePieceProcessor(model_proto=model), encodings.from_bytes(model)
    assert ours.path == "fast"
    rng = random.Random(3)
    texts = [generated.text(rng) for _ in range(100)]
    for text, row in zip(texts, ours.encode_flat(texts), strict=True):
        expected = oracle.encode(text, return_type="offset_mapping")
        ids, spans = ours.encode_with_offsets(text)
        assert ours.encode_ordinary(text) == row.tolist() == ids == expected["ids"], text
        assert list(map(tuple, spans.tolist())) == expected["offsets"], text
        for some in (ids, rng.choices([0, *range(3, 400), *[oracle.piece_to_id("▁")] * 200], k=4)):
            assert ours.decode(some) == oracle.decode(some), some


def with_steps(**steps):
    document = json.loads(generated.tokenizer_json(random.Random(1)))
    return encodings.from_bytes(json.dumps(document | {"normalizer": None} | steps).encode())


BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


def test_an_order_of_steps_that_we_cannot_run_is_refused():
    with pytest.raises(fastbpe.UnsupportedError, match="ByteLevel"):
        with_steps(pre_tokenizer={"type": "Sequence", "pretokenizers": [BYTE_LEVEL, BYTE_LEVEL]})


def test_a_normalizers_regex_is_refused_at_load():
    with pytest.raises(fastbpe.UnsupportedError, match=r"\\X"):
        with_steps(normalizer={"type": "Replace", "pattern": {"Regex": r"\X"}, "content": ""})


def test_a_decoder_that_needs_the_whole_text_cannot_stream():
    steps = [BYTE_LEVEL, {"type": "Strip", "content": "b", "start": 0, "stop": 1}]
    encoding = with_steps(pre_tokenizer=BYTE_LEVEL, decoder={"type": "Sequence", "decoders": steps})
    assert encoding.decode(encoding.encode("abb")) == "ab"
    with pytest.raises(fastbpe.UnsupportedError, match="ByteLevel, Strip"):
        encoding.decode_stream()
