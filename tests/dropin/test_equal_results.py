"""A patched and an unpatched tokenizer, called with random texts and options."""

import inspect
import os
import random

import numpy as np
import pytest
import torch
import transformers
from tokenizers import AddedToken, Tokenizer, models, normalizers, processors
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

import fastbpe
from tests.support import generated, samples, vocabularies
from tests.support.small_vocabularies import ALPHABET
from tests.support.transformers_tokenizers import CHAT, both, from_backend, outcome, real, small

pytestmark = pytest.mark.filterwarnings("ignore:`max_length` is ignored")

ROUNDS = int(os.environ.get("FASTBPE_ROUNDS", "1"))  # more also converts the whole of each rank file
# Each option's chance, and its values. The first are the usual ones.
OPTIONS = {
    "add_special_tokens": (0.4, [False, True, None]),
    "padding": (0.5, [True, "longest", "max_length", False, "wrong"]),
    "truncation": (0.4, [True, "only_first", False, "only_second"]),
    "max_length": (0.5, [8, 16, 64, 5, 3, 2, 1, 0, -1, 2.5]),
    "pad_to_multiple_of": (0.15, [8, 4, 1, 3, 0]),
    "padding_side": (0.2, ["left", "right", "up"]),
    "return_tensors": (0.35, ["pt", "np", "tf"]),
    "return_token_type_ids": (0.2, [True, False]),
    "return_attention_mask": (0.2, [False, True]),
    "return_special_tokens_mask": (0.2, [True]),
    "return_offsets_mapping": (0.3, [True]),
    "return_length": (0.15, [True]),
    "split_special_tokens": (0.2, [True, False, None]),
    "return_overflowing_tokens": (0.03, [True]),
    "is_split_into_words": (0.03, [True]),
    "stride": (0.03, [1]),
    "text_pair": (0.03, ["second", ""]),
    "text_target": (0.03, ["target"]),
}
PLAIN_OPTIONS = {"add_special_tokens": OPTIONS["add_special_tokens"], "truncation": (0.2, [None, False, 0])}
DECODE_OPTIONS = {
    "skip_special_tokens": (0.6, [True, False, None]),
    "clean_up_tokenization_spaces": (0.2, [True, False, None]),
}
NEW_TOKENS = ["<new>", "é", "Ġthe", "the", " two words", "中文", "▁x", "<0x41>", "ﬁ"]


def draw(rng, options):
    return {
        name: rng.choices(values, [1 / (1 + i) ** 1.5 for i in range(len(values))])[0]
        for name, (chance, values) in options.items()
        if rng.random() < chance
    }


def some_input(rng, text):
    if rng.random() < 0.05:
        return rng.choice(
            [[], None, 7, b"a", "a\ud800", ["é\U0001f600\udc00"], ["a", None], [["a", "b"]], [""]]
        )
    if rng.random() < 0.45:
        return text()
    return rng.choice([list, list, tuple])(text() for _ in range(rng.randint(1, 4)))


def some_ids(rng, pair, text):
    def row(size):
        sample = text()
        pool, _ = (one.encode(sample, verbose=False) for one in pair)  # both, as it resets their settings
        pool += [rng.randrange(vocabulary) for _ in range(4)]
        pool += [vocabulary - rng.randint(-2, 3), *pair[1].all_special_ids[:3]]
        return pool[:size] if rng.random() < 0.5 and len(pool) >= size else rng.choices(pool, k=size)

    vocabulary, size = pair[1].vocab_size + len(NEW_TOKENS), rng.randint(0, 9)
    if rng.random() < 0.1:
        odd = [5, True, -100, None, "ab", b"ab", [1, -100], [1.0], [2**32], [1, [2]], [[1], 2], range(3)]
        odd += [{"input_ids": [1]}, np.int64(5), [np.int64(5)], torch.tensor(5), np.ones(2), np.ones(2, bool)]
        return rng.choice(
            [*odd, torch.ones((0, 2), dtype=int), np.ones((1, 1, 2), int), [1, torch.tensor([5])]]
        )
    ids = row(size) if rng.random() < 0.5 else [row(size) for _ in range(rng.randint(1, 3))]
    forms = [list, list, tuple, torch.tensor, np.array, lambda ids: np.array(ids, np.int32)]
    return rng.choice([*forms, lambda ids: list(torch.tensor(ids))])(ids)


def some_change(rng):
    """Something that a program may do to a tokenizer between calls."""
    text, side = rng.choice(NEW_TOKENS), rng.choice(["left", "right"])
    flags = {flag: rng.random() < 0.3 for flag in ("lstrip", "single_word", "normalized")}
    names = rng.choice([["input_ids"], ["input_ids", "token_type_ids", "attention_mask"]])
    single = rng.choice(["$A", "$A:1", "<t> $A <t> <t>"])
    return rng.choice(
        [
            lambda t: t.add_tokens([AddedToken(text, **flags)]),
            lambda t: t.add_special_tokens({"pad_token": text}),
            lambda t: t.backend_tokenizer.add_special_tokens([text]),
            lambda t: setattr(t, "padding_side", side),
            lambda t: setattr(t, "truncation_side", side),
            lambda t: setattr(t, "truncation_side", side),
            lambda t: setattr(t, "model_max_length", 12),
            lambda t: setattr(t.backend_tokenizer, "normalizer", normalizers.NFKC()),
            lambda t: setattr(t, "model_input_names", names),
            lambda t: setattr(t, "split_special_tokens", side == "left"),
            lambda t: setattr(t, "add_eos_token", side == "left"),
            lambda t: setattr(
                t, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", True
            ),
            lambda t: setattr(
                t.backend_tokenizer,
                "post_processor",
                processors.TemplateProcessing(single=single, special_tokens=[("<t>", 1)]),
            ),
        ]
    )


def compare(rng, pair, text, calls):
    """Makes the calls, then as many between changes. Returns the share of the first that were fast."""
    for call in range(2 * calls):
        kind = rng.random()
        if call == calls:
            declined = sum(fastbpe.patch_status(pair[0]).declined.values())
        if call > calls and kind < 0.05:
            change = some_change(rng)
            assert outcome(change, pair[0]) == outcome(change, pair[1])
            continue
        if kind < 0.6:
            method, argument = rng.choice(["__call__"] * 3 + ["encode"]), some_input(rng, text)
            options = draw(rng, OPTIONS if rng.random() < 0.65 else PLAIN_OPTIONS)
        elif kind < 0.65:
            method, argument = "apply_chat_template", [{"role": "user", "content": text()}]
            options = draw(
                rng, {name: OPTIONS[name] for name in ("truncation", "max_length", "return_tensors")}
            )
        else:
            method, argument = rng.choice(["decode", "batch_decode"]), some_ids(rng, pair, text)
            options = draw(rng, DECODE_OPTIONS)
        ours, theirs = (outcome(getattr(one, method), argument, **options) for one in pair)
        assert ours == theirs, (method, argument, options)
        ours, theirs = ((one._tokenizer.truncation, one._tokenizer.padding) for one in pair)
        assert ours == theirs
    assert pair[0].deprecation_warnings == pair[1].deprecation_warnings
    return 1 - declined / calls


def prepared(make, *arguments):
    tokenizer = make(*arguments)
    tokenizer.chat_template = tokenizer.chat_template or CHAT
    if tokenizer.pad_token is None:
        tokenizer.add_special_tokens({"pad_token": "<pad>"})
    return tokenizer


@pytest.mark.parametrize("name", vocabularies.NAMES)
def test_real_vocabularies(name):
    def text():
        parts = [
            samples.tricky_text(rng, 8),
            rng.choice(prose)[: rng.randint(0, 60)],
            rng.choice(added),
            " . ",
        ]
        return "".join(rng.choices(parts, k=rng.randint(0, 4)))

    rng, pair = random.Random(name), both(prepared, real, name, 3000 if ROUNDS == 1 else None)
    prose, added = samples.english()[:50], [*sorted(pair[1].get_added_vocab())[:9], *NEW_TOKENS]
    assert fastbpe.patch_status(pair[0]) == ("fastbpe", "fastbpe", {})
    assert compare(rng, pair, text, 200 * ROUNDS) > 0.5


def test_generated_vocabularies():
    shares = []
    for seed in range(60 * ROUNDS):
        rng = random.Random(seed)
        pair = both(prepared, from_backend, Tokenizer.from_str(generated.tokenizer_json(rng)))
        shares.append(compare(rng, pair, lambda rng=rng: generated.text(rng), 20))
    assert sum(share > 0.6 for share in shares) > len(shares) / 10


def test_every_bpe_class_of_transformers():
    """Each builds steps of its own, and some change the methods of the tokenizer or of its backend."""
    symbols = [*ALPHABET, "▁"]
    tokens = ["<unk>", *symbols, *(f"{symbol}</w>" for symbol in symbols), "ab", "Ġa", "▁a"]
    merges, compared = [("a", "b"), ("Ġ", "a"), ("▁", "a")], []

    def make(cls):
        return prepared(lambda: cls(vocab={text: i for i, text in enumerate(tokens)}, merges=merges))

    for name in sorted({name for name in TOKENIZER_MAPPING_NAMES.values() if name and "Mistral" not in name}):
        cls = getattr(transformers, name, None)
        if (
            inspect.getattr_static(cls, "model", None) is not models.BPE
            or "Layout" in name
            or "Markup" in name
        ):
            continue  # those two take words with boxes or paths
        rng, pair = random.Random(name), both(make, cls)
        compare(rng, pair, lambda rng=rng: generated.text(rng), 15 * ROUNDS)
        compared.append(name)
    assert len(compared) > 15 and "CLIPTokenizer" in compared


@pytest.mark.parametrize("method", ["decode", "encode_batch"])
def test_a_method_that_is_replaced_on_the_backend_is_used(method):
    pair = both(small)
    for one in pair:
        one.decode(one.encode("warm"))
        original = getattr(one.backend_tokenizer, method)
        setattr(one.backend_tokenizer, method, lambda given, call=original, **rest: call(given * 2, **rest))
    ours, theirs = ((one(["a", "b"]).input_ids, one.decode([97, 98])) for one in pair)
    assert ours == theirs != (small()(["a", "b"]).input_ids, small().decode([97, 98]))
