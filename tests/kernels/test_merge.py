"""Each shortcut of the merge, on made-up vocabularies that break whatever real ones happen to obey."""

import random

import numpy as np
import pytest

from fastbpe._util.errors import VocabularyError
from tests.support import reference, vocabularies
from tests.support.encodings import BYTES
from tests.support.engines import PLAIN, WORDS, build, random_ranks, real

ALPHABETS = ["ab", "abc", "a ", "中文的", "中丮文é", "😀😁中", "ab 中\n"]


def random_words(rng, alphabet, longest, count=25):
    return ["".join(rng.choices(alphabet, k=rng.randint(1, longest))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_one_pair_a_token_and_cuts_at_junctions(kernel, seed):
    """Shuffled ranks, tokens that hold parts of characters, and tokens that merges cannot reach."""
    rng = random.Random(seed)
    for alphabet in ALPHABETS:
        ranks = random_ranks(rng, alphabet, rng.choice((5, 30, 150)))
        engine = build(ranks)
        tokens = [token.decode(errors="ignore") for token in list(ranks)[256:]]
        for word in filter(
            None, (tokens + random_words(rng, alphabet, 24) + random_words(rng, tokens, 3)) * 2
        ):
            expected = reference.encode_word(word.encode(), ranks)
            assert engine.encode_list(word, PLAIN) == engine.encode_list(word, WORDS) == expected, word


@pytest.mark.parametrize("seed", range(6))
def test_a_long_word_in_chunks(kernel, seed):
    import tiktoken

    rng = random.Random(seed)
    for alphabet in ALPHABETS:
        ranks = random_ranks(rng, alphabet, rng.choice((10, 100, 400)), rng.choice((6, 40, 400)))
        oracle = tiktoken.Encoding("", pat_str=r"[\s\S]+", mergeable_ranks=ranks, special_tokens={})
        engine = build(ranks)
        for word in [
            *random_words(rng, alphabet, 3000, 4),
            *(w * 700 for w in random_words(rng, alphabet, 4, 3)),
        ]:
            assert engine.encode_list(word, WORDS) == oracle.encode_ordinary(word)


def test_the_last_byte_decides_the_first_token(kernel):
    """Pairs rank from the right, so every chunk's guess is wrong half the time."""
    letters = [(a, b) for a in range(1, 40) for b in range(a + 1, 40)]
    word = bytes(b for pair in letters for b in pair)
    pairs = dict.fromkeys(word[i : i + 2] for i in reversed(range(len(word) - 1)))
    ranks = BYTES | {pair: 256 + i for i, pair in enumerate(pairs)}
    for size in (len(word), len(word) - 1):
        assert build(ranks).encode_list(word[:size], WORDS) == reference.encode_word(word[:size], ranks)


@pytest.mark.parametrize("seed", range(6))
def test_a_list_of_merges_with_repeats_and_missing_bytes(kernel, seed):
    rng = random.Random(seed)
    for alphabet in ALPHABETS:
        ids = random_ranks(rng, alphabet, 80)
        gone = rng.choice([None, *alphabet.encode()])
        ids = {token: i for token, i in ids.items() if gone is None or gone not in token}
        splits = [(t[:n], t[n:]) for t in ids for n in range(1, len(t)) if t[:n] in ids and t[n:] in ids]
        listed = rng.choices(splits, k=len(splits)) if splits else []
        order = {pair: rank for rank, pair in enumerate(listed)}
        merges = np.array([(ids[a], ids[b], ids[a + b]) for a, b in listed], np.uint32)
        engine = build(ids, merges=merges, whole_words=False)
        for word in random_words(rng, alphabet, 30):
            symbols = [bytes([b]) for b in word.encode() if b != gone]
            expected = [ids[part] for part in reference.merge(symbols, lambda *pair, o=order: o.get(pair))]
            assert engine.encode_list(word, PLAIN) == expected, word


@pytest.mark.parametrize("unknown", ["fallback", "unk", "fused", "dropped"])
def test_characters_with_tied_ranks(kernel, unknown):
    rng = random.Random(unknown)
    for alphabet in ALPHABETS * 3:
        pool = list(alphabet)
        for _ in range(40):
            pool.append("".join(rng.choices(pool, k=2))[:6])
        ids = {token.encode(): 300 + i for i, token in enumerate(dict.fromkeys(pool))}
        ranks = np.array([rng.randrange(8) for _ in range(300 + len(ids))], np.uint32)
        rank_of = {token: ranks[i] for token, i in ids.items()}
        engine = build(
            ids,
            ranks=ranks,
            characters=True,
            whole_words=False,
            space_mark="▁",
            byte_fallback=tuple(range(1, 257)) if unknown == "fallback" else None,
            unk=0 if unknown in ("unk", "fused") else None,
            fuse_unk=unknown == "fused",
        )
        for word in random_words(rng, alphabet * 3 + "▁ü龘", 80, 12):
            symbols = [
                c.encode() for c in word.replace("▁", " ") if c.encode() in ids or unknown != "dropped"
            ]
            expected = []
            for part in reference.merge(symbols, lambda a, b, r=rank_of: r.get(a + b)):
                if part in ids or unknown == "fallback":
                    expected += [ids[part]] if part in ids else [b + 1 for b in part]
                elif unknown == "unk" or expected[-1:] != [0]:
                    expected.append(0)
            assert engine.encode_list(word, PLAIN) == expected, word


@pytest.mark.parametrize("text", [" 龘", " jeho中", " jeho", "中 jeho", " jeho中 jeho"])
def test_a_part_is_not_a_whole_word(kernel, text):
    for _ in range(2):
        assert real("llama3").encode_list(text, PLAIN) == vocabularies.tiktoken_oracle("llama3").encode(text)


def test_a_given_word_may_be_any_bytes(kernel):
    rng, ranks = random.Random(0), vocabularies.ranks("gpt2")
    for _ in range(500):
        word = bytes(rng.choices(b"\xff\xff\xe4\xb8\xad\x80a\0", k=rng.randint(1, 20)))
        assert real("gpt2").encode_list(word, WORDS) == reference.encode_word(word, ranks)
        assert real("gpt2").encode_list("a", PLAIN) == [64]


def test_the_largest_ids(kernel):
    top = 2**22 - 1
    assert build(BYTES | {b"ab": top - 1, b"abab": top}).encode_list("ababab", PLAIN) == [top, top - 1]


def test_a_merge_must_join_its_halves():
    with pytest.raises(VocabularyError, match="merge 0: token 256 is not tokens 97 and 99 joined"):
        build(BYTES | {b"ab": 256}, merges=np.array([[97, 99, 256]], np.uint32))


@pytest.mark.parametrize("seed", range(10))
def test_starting_from_whole_characters(kernel, seed):
    """Characters are tokens, and compete with merges that take their first or last bytes."""
    rng = random.Random(seed)
    for alphabet in ["яю ", "яюé a", "中丮 ", "中я文a"] * 4:
        spelled = [letter.encode() for letter in alphabet]
        inner = [s[i:j] for s in spelled for i in range(len(s)) for j in range(i + 2, len(s) + 1)]
        outer = [
            rng.choice(spelled)[rng.choice((0, -1)) :] + rng.choice(spelled)[: rng.randint(1, 3)]
            for _ in range(9)
        ]
        tokens = list(dict.fromkeys(inner + outer))
        for _ in range(rng.choice((0, 2, 20))):
            tokens.insert(rng.randrange(len(tokens)), tokens.pop())
        ranks = BYTES | {token: 256 + i for i, token in enumerate(tokens)}
        engine = build(ranks)
        for word in random_words(rng, alphabet, 8):
            assert engine.encode_list(word, WORDS) == reference.encode_word(word.encode(), ranks), word
