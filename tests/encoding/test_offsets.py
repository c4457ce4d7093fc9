"""The ids, offsets and decoded text of every real vocabulary against its own library."""

import random

import pytest
import sentencepiece
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer

from tests.support import samples, vocabularies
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
