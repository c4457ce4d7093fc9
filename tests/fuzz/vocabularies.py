"""A vocabulary of any format is refused with a VocabularyError, or it works."""

import contextlib
import json
import random

import fastbpe
from fastbpe import _formats
from fastbpe._encoding import encoding_internals, from_vocabulary
from fastbpe._formats import json_parser, native
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.steps import Split
from tests.support import generated, small_vocabularies
from tests.support import generated_models as formats

TEXT = "hell o, ab1 <s>a b<|end|>  é中語😀 e\u0301▁'s\n\n127 <a><b> " + "ab" * 40
PARTNER = b"\n---\n"  # between a vocab.json and its merges.txt


def trained(method):
    return fastbpe.train([TEXT] * 2, 275, method=method, special_tokens=["<s>"], num_threads=1)


def seeds(folder):
    rng, plain = random.Random(0), small_vocabularies.tokenizer_json()
    merges = "\n".join(["#version: 0.2", *plain["model"]["merges"]])
    affixes = {
        "continuing_subword_prefix": "#",
        "end_of_word_suffix": "$",
        "unk_token": "a",
        "merges": ["b #a$"],
    }
    affixes["vocab"] = {"a": 0, "b": 1, "#a$": 2, "ba$": 3, "#b": 4}
    documents = [
        plain,
        {"model": affixes, "decoder": {"type": "BPEDecoder", "suffix": "$"}},
        small_vocabularies.tekken_json(),
        *(formats.tokenizer_json(rng) for _ in range(6)),
    ]
    return [
        small_vocabularies.rank_file(),
        *(
            native.write(encoding_internals(trained(method)).vocabulary)
            for method in ("bpe", "superbpe", "boundless", "bne")
        ),
        json.dumps(plain["model"]["vocab"]).encode() + PARTNER + merges.encode(),
        *(json.dumps(document, ensure_ascii=False).encode() for document in documents),
        *(generated.tokenizer_json(rng).encode() for _ in range(10)),
        *(formats.sentencepiece(rng).SerializeToString() for _ in range(5)),
    ]


def check_json(data):
    """Whatever the compiled parser takes for a vocab, the json module reads alike."""
    with contextlib.suppress(fastbpe.VocabularyError):
        for start, end in json_parser.locate(data, {b"model": {b"vocab": "vocab"}}).values():
            table = json_parser.parse_vocab(data, start)
            vocab = json.loads(data[start:end].decode())
            assert len(table) == len(vocab)
            assert all(table.get(token.encode()) == i for token, i in list(vocab.items())[-40:])


def run(data, folder):
    data, _, merges = data.partition(PARTNER)
    check_json(data)
    try:
        vocabulary = _formats.read(data, "fuzzed", lambda role: merges if role == "merges" else None)
        if vocabulary.family == "tiktoken" and not vocabulary.pre_tokenizer:
            vocabulary = vocabulary._replace(pre_tokenizer=(Split.tiktoken(patterns.R50K),))
        encoding = from_vocabulary(vocabulary, cache_bytes=0)
    except fastbpe.VocabularyError:
        return False
    check_encoding(encoding)
    return True


def check_encoding(encoding):
    options = {"allowed_special": "all", "add_special_tokens": True}
    ids = encoding.encode(TEXT, **options)
    assert ids == encoding.encode_flat([TEXT.encode()], **options).ids.tolist()
    assert ids == encoding.encode_with_offsets(TEXT, **options)[0]
    assert max(ids, default=0) < encoding.n_vocab
    encoding.decode(ids)
