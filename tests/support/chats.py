"""Vocabularies of every kind that PromptEncoder tells apart, and random conversations for them."""

import functools

import fastbpe
from fastbpe._encoding import encoding_internals, from_vocabulary
from fastbpe._vocabulary import steps
from tests.support import chains, encodings, generated, samples, vocabularies
from tests.support import generated_models as generated_formats

START, END = "<|im_start|>", "<|im_end|>"
REAL = ["cl100k_base", "smollm2", "pythia", "roberta", "deepseek", "mistral_sp", "squeezed_sp"]
REAL += ["automaton", "general"]


@functools.cache
def encoding(name):
    if name == "cl100k_base":
        return fastbpe.load(vocabularies.path(name), special_tokens={START: 100264, END: 100265})
    if name == "automaton":
        return _changed("smollm2", pre_tokenizer=chains.FAMILIES["falcon"])
    if name == "general":  # the look-behind leaves the splitting to Python
        return _changed(
            "smollm2", pre_tokenizer=(steps.Split(r"\w+(?=!)|(?<!\.\.)\s+"), steps.ByteLevel(False, False))
        )
    if name == "squeezed_sp":
        normalizer = encoding_internals(encoding("mistral_sp")).vocabulary.normalizer
        return _changed("mistral_sp", normalizer=(steps.Squeeze(), *normalizer))
    return encodings.real(name)


def _changed(name, **fields):
    return from_vocabulary(encoding_internals(encoding(name)).vocabulary._replace(**fields))


def generated_encoding(rng):
    """A small vocabulary with a random mix of steps and added tokens."""
    if rng.random() < 0.25:
        return encodings.from_bytes(generated_formats.sentencepiece(rng).SerializeToString())
    return encodings.from_bytes(generated.tokenizer_json(rng).encode())


def fresh(enc, text, **options):
    return enc.encode(text, disallowed_special=(), **options)


@functools.cache
def _documents():
    return [samples.english(), samples.code(), samples.chinese(), samples.multilingual()]


def passage(rng, enc):
    """Real text, corner cases, or all or half of an added token."""
    added = encoding_internals(enc).vocabulary.added
    kind = rng.random()
    if kind < 0.25 and added:
        token = rng.choice(added[:8]).text
        return token if kind < 0.2 else token[: rng.randrange(len(token))]
    if kind < 0.45 or enc.n_vocab < 1000:
        return generated.text(rng)
    if kind < 0.7:
        return samples.tricky_text(rng, 10)
    document = rng.choice(rng.choice(_documents()))
    start = rng.randrange(len(document))
    return document[start : start + rng.choice((5, 40, 300))]


def message(rng, enc):
    return "".join(passage(rng, enc) for _ in range(rng.randint(1, 4)))


def next_prompt(rng, enc, history):
    """Continues, cuts short, edits or repeats an earlier prompt."""
    text, kind = rng.choice(history[-6:]), rng.random()
    place = rng.randint(0, len(text))
    if kind < 0.6:
        return text + message(rng, enc)
    if kind < 0.75:
        return text[:place] + rng.choice(["", message(rng, enc)])
    if kind < 0.9:
        return text[:place] + passage(rng, enc) + text[place + rng.randint(0, 3) :]
    return rng.choice([text, message(rng, enc)])


@functools.lru_cache(len(REAL))
def _tokens(enc):
    vocabulary = encoding_internals(enc).vocabulary
    model, added = vocabulary.model, {token.id for token in vocabulary.added}
    fallback = {bytes([byte]): i for byte, i in enumerate(model.byte_fallback or ())}
    return fallback | {token: i for token, i in model.tokens.to_ids().items() if i not in added}


def in_pieces(rng, enc, text):
    """Ids that spell a text as a model might, in any tokens at all. Bytes with no token are left out."""
    tokens, data, ids = _tokens(enc), text.encode(), []
    while data:
        fits = [size for size in range(1, min(len(data), 8) + 1) if data[:size] in tokens]
        size = rng.choice(fits or [1])
        ids += [tokens[data[:size]]] if fits else []
        data = data[size:]
    return ids
