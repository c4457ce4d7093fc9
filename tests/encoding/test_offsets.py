"""The ids, offsets and decoded text of every real vocabulary against its own library."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
import sentencepiece
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer

import fastbpe
from fastbpe._core.texts import Texts
from fastbpe._encoding import encoding_internals
from fastbpe._encoding.offsets import _IDS_PER_THREAD
from fastbpe._encoding.tracer import Tracer
from tests.support import encodings, generated, samples, vocabularies
from tests.support.encodings import real


def covering_spans(text, tokens):
    """The characters that each token has a byte of."""
    owner = [i for i, char in enumerate(text) for _ in char.encode()]
    spans, done = [], 0
    for token in tokens:
        spans.append((owner[done], owner[done + len(token) - 1] + 1))
        done += len(token)
    return spans


def oracle_for(name):
    """A function from a text to its ids, their offsets, and their decoded text."""
    path = str(vocabularies.path(name))
    if name == "mistral_sp":
        processor = sentencepiece.SentencePieceProcessor(path)

        def run(text):
            found = processor.encode(text, return_type="offset_mapping")
            return found["ids"], found["offsets"], processor.decode(found["ids"])

    elif name == "tekken":
        tekken = Tekkenizer.from_file(path)

        def run(text):
            ids = tekken.encode(text, bos=False, eos=False)
            return ids, covering_spans(text, map(tekken.id_to_byte_piece, ids)), tekken.decode(ids)

    elif name in vocabularies.ON_THE_HUB or name == "deepseek":
        tokenizer = Tokenizer.from_file(path)

        def run(text):
            found = tokenizer.encode(text, add_special_tokens=False)
            return found.ids, found.offsets, tokenizer.decode(found.ids, skip_special_tokens=False)

    else:
        encoding = vocabularies.tiktoken_oracle(name)

        def run(text):
            ids = encoding.encode(text)
            spans = covering_spans(text, encoding.decode_tokens_bytes(ids))
            assert [start for start, _ in spans] == encoding.decode_with_offsets(ids)[1]
            return ids, spans, encoding.decode(ids)

    return run


@pytest.mark.parametrize("name", vocabularies.NAMES)
def test_ids_offsets_and_text(name):
    encoding, oracle, rng = real(name), oracle_for(name), random.Random(7)
    texts = [samples.english()[0], samples.code()[3], samples.chinese()[0], *samples.multilingual()[::40]]
    texts += [samples.tricky_text(rng, 20) for _ in range(150)]
    if name in vocabularies.ON_THE_HUB:
        special = sorted(encoding.special_tokens_set)
        texts += [rng.choice(special).join(samples.tricky_text(rng, 4) for _ in "abc") for _ in range(100)]
    for text in texts:
        ids, spans = encoding.encode_with_offsets(text, allowed_special="all")
        assert (ids, list(map(tuple, spans.tolist())), encoding.decode(ids)) == oracle(text), ascii(text)


def test_offsets_after_normalization_and_a_token_that_swallows_spaces():
    text = "e\u0301e\u0301 x   [MASK] b"
    _, spans = real("modernbert").encode_with_offsets(text, allowed_special="all", add_special_tokens=True)
    assert [text[start:end] for start, end in spans[-4:]] == [" x", "   [MASK]", " b", ""]


def test_offsets_count_a_surrogate_pair_as_the_two_characters_it_is():
    ids, spans = real("gpt2").encode_with_offsets("a\ud83d\ude00 b")
    assert (ids, spans.tolist()) == ([64, 47249, 222, 275], [[0, 1], [1, 3], [1, 3], [3, 5]])


def test_no_text_has_no_offsets():
    ids, spans = real("pythia").encode_with_offsets("")
    assert (ids, spans.shape) == ([], (0, 2))


def test_each_route_gives_what_tracing_the_steps_does(monkeypatch):
    trace, traced, total = Tracer.trace, [], 0
    monkeypatch.setattr(Tracer, "trace", lambda *given: traced.append(given) or trace(*given))
    for seed in range(120):
        rng = random.Random(seed)
        encoding = encodings.from_bytes(generated.tokenizer_json(rng).encode())
        internals = encoding_internals(encoding)
        selection, trimmed = internals.select(rng.choice([(), "all"])), rng.random() < 0.5
        texts = [generated.text(rng) + rng.choice(["", "", "", "\ud83d\ude00", "\ud800"]) for _ in range(10)]
        forms = [
            text if "\ud800" in text or "\ud83d" in text or rng.random() < 0.5 else text.encode()
            for text in texts
        ]
        ids, offsets, spans = internals.locator.many(Texts(forms), selection, 1, (7,), (8, 9), trimmed)
        for text, start, end in zip(texts, offsets[:-1], offsets[1:], strict=True):
            expected = [
                part.tolist() for part in trace(Tracer(internals.router.runner), text, selection, trimmed)
            ]
            assert [part.tolist() for part in internals.locator.one(text, selection, trimmed)] == expected, (
                seed
            )
            assert ids[start:end].tolist() == [7, *expected[0], 8, 9], seed
            assert spans[start:end].tolist() == [[0, 0], *expected[1], [0, 0], [0, 0]], seed
            total += 2
    assert 0 < len(traced) < 0.8 * total


@pytest.mark.parametrize("name", ["gpt2", "roberta", "modernbert", "mistral_sp", "o200k_base"])
def test_real_texts_are_not_traced_in_python(name, monkeypatch):
    monkeypatch.delattr(Tracer, "trace")
    encoding = real(name)
    texts = [samples.english()[0], samples.code()[3], samples.chinese()[0], "e\u0301 \ud83d\ude00", " ", ""]
    texts.append(" hi ".join(sorted(encoding.special_tokens_set)))
    options = {"allowed_special": "all", "add_special_tokens": True}
    flat = encoding.encode_flat(texts, spans=True, **options)
    alone = [encoding.encode_with_offsets(text, **options) for text in texts]
    assert flat.ids.tolist() == [i for ids, _ in alone for i in ids]
    assert np.array_equal(flat.spans, np.concatenate([spans for _, spans in alone]))


def test_spans_on_threads_and_from_arrow():
    texts = [text[:20_000] for text in samples.chinese()[:4]] * 60 + ["", "\x04 a"] * 2
    flat = real("smollm2").encode_flat(pa.array(texts), spans=True, num_threads=3, eos=0)
    alone = {text: real("smollm2").encode_with_offsets(text)[1] for text in set(texts)}
    assert len(flat.ids) > 3 * _IDS_PER_THREAD
    assert np.array_equal(
        flat.spans, np.concatenate([part for text in texts for part in (alone[text], [[0, 0]])])
    )


def test_spans_are_padded_and_pickled_with_their_ids():
    enc, texts = real("roberta"), ["one two three", "hi"]
    batch = enc.encode_padded(texts, max_length=4, side="left", add_special_tokens=True, spans=True)
    assert batch["offset_mapping"].tolist() == [
        [[0, 0], [0, 3], [4, 7], [0, 0]],
        [[0, 0], [0, 0], [0, 2], [0, 0]],
    ]
    assert pickle.loads(pickle.dumps(enc.encode_flat(["hi"], spans=True))).spans.tolist() == [[0, 2]]
    assert enc.encode_flat(texts).spans is None
    assert enc.encode_flat([], spans=True).spans.shape == (0, 2)


@pytest.mark.parametrize("method", ["bpe", "superbpe", "boundless"])
def test_trained_vocabularies_and_other_patterns(method):
    texts = [text[:1500] for text in samples.english()[:10] + samples.chinese()[:3]]
    pattern = {"pattern": r"\w+| ?\W"} if method == "bpe" else {}
    encoding = fastbpe.train(texts, 700, method=method, **pattern)
    for text in texts:
        ids, spans = encoding.encode_with_offsets(text)
        assert list(map(tuple, spans.tolist())) == covering_spans(text, encoding.decode_tokens_bytes(ids))


def test_text_that_a_pattern_drops_lies_between_spans():
    ids, spans = encodings.small(b"ab", pattern="[a-z]+").encode_with_offsets("ab, é c")
    assert (ids, spans.tolist()) == ([256, 99], [[0, 2], [6, 7]])
