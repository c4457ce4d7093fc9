"""Small vocabularies, and the oracles of the real ones."""

import base64
import functools
import json
import random

from tokenizers import Tokenizer

from tests.support import samples, vocabularies

_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
ALPHABET = [chr(byte if byte in _VISIBLE else 256 + _HIDDEN.index(byte)) for byte in range(256)]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
RANKS = {bytes([i]): i for i in range(256)} | {b"he": 256, b"ll": 257, b"hell": 258, b" hell": 259}


def rank_file(ranks=RANKS):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), i) for token, i in ranks.items())


def added(content, token_id, **flags):
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": content, "special": True, **off, **flags}


def tokenizer_json(model=(), **parts):
    """The tokens of RANKS, and <|end|> as 260."""
    vocab = {text: i for i, text in enumerate([*ALPHABET, "he", "ll", "hell", "Ġhell"])}
    model = {"type": "BPE", "vocab": vocab, "merges": ["h e", "l l", "he ll", "Ġ hell"], **dict(model)}
    usual = {"added_tokens": [added("<|end|>", 260)], "pre_tokenizer": BYTE_LEVEL, "decoder": BYTE_LEVEL}
    return {"version": "1.0", **usual, "model": model, **parts}


def tekken_json(**config):
    vocab = [
        {"rank": i, "token_bytes": base64.b64encode(t).decode(), "token_str": None} for t, i in RANKS.items()
    ]
    usual = {"pattern": vocabularies.PATTERNS["llama3"], "num_vocab_tokens": 260, "version": "v3"}
    sizes = {"default_vocab_size": 289, "default_num_special_tokens": 30}
    return {"config": {**usual, **sizes, **config}, "vocab": vocab}


def plain_tokenizer(document):
    """tokenizers, reading special-token text as plain text."""
    tokenizer = Tokenizer.from_str(document if isinstance(document, str) else json.dumps(document))
    tokenizer.encode_special_tokens = True
    return tokenizer


@functools.cache
def oracle(name):
    """The encode and decode of a real vocabulary's own library."""
    path = vocabularies.path(name)
    if name == "tekken":
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        tekken = Tekkenizer.from_file(path)
        return lambda text: tekken.encode(text, bos=False, eos=False), tekken.decode
    if name == "mistral_sp":
        from sentencepiece import SentencePieceProcessor

        processor = SentencePieceProcessor(model_file=str(path))
        return processor.encode, processor.decode
    if path.suffix == ".tiktoken":
        encoding = vocabularies.tiktoken_oracle(name)
        return encoding.encode_ordinary, encoding.decode
    tokenizer = plain_tokenizer(path.read_text("utf-8"))
    return (
        lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        lambda ids: tokenizer.decode(ids, skip_special_tokens=False),
    )


@functools.cache
def texts():
    """Some real text in every script, and some that is aimed at corners."""
    rng = random.Random(0)
    real = (samples.english(), samples.code(), samples.chinese(), samples.multilingual())
    return [text for kind in real for text in rng.sample(kind, 8)] + [
        samples.tricky_text(rng) for _ in range(300)
    ]
