"""Remembered replies keep the model's own ids, decode as a fresh encode does, and stay in their scope."""

import random

import pytest

from fastbpe import PackedIds, PromptEncoder
from tests.support import chats, samples
from tests.support.chats import END, START, fresh

ALL = {"allowed_special": "all"}
ASKED = f"{START}user\nHi{END}\n{START}assistant\n"


@pytest.fixture
def enc():
    return chats.encoding("cl100k_base")


@pytest.fixture
def prompts(enc):
    return PromptEncoder(enc)


def spelled(enc, *pieces):
    return [enc.encode_single_token(piece) for piece in pieces]


def answer(prompts, *pieces, text=ASKED, scope=None):
    """Remembers a reply, and gives the ids that the inference engine then holds."""
    ids, reply = prompts.encode(text, scope=scope, **ALL), spelled(prompts._encoding, *pieces)
    assert prompts.remember_reply(ids, reply, scope=scope)
    return ids + reply


def converse(rng, enc, prompts, turns):
    """Gives the number of prompts that came out other than canonical."""
    history, changed = [""], 0
    options = {"allowed_special": rng.choice([(), "all", "all"]), "add_special_tokens": rng.random() < 0.3}
    specials = set(enc._special_tokens.values())
    for _ in range(turns):
        text = chats.next_prompt(rng, enc, history)
        ids, canonical = prompts.encode(text, scope="chat", **options), fresh(enc, text, **options)
        assert enc.decode_bytes(ids) == enc.decode_bytes(canonical), text
        assert enc.decode(ids) == enc.decode(canonical), text
        remaining = iter(canonical)
        assert all(i in remaining for i in ids if i in specials), text
        assert prompts.encode(text, scope="other", **options) == canonical, text
        changed += ids != canonical
        reply = chats.message(rng, enc)
        reply_ids = chats.in_pieces(rng, enc, reply) if rng.random() < 0.8 else fresh(enc, reply, **ALL)
        prompts.remember_reply(ids, reply_ids[: rng.choice([None, None, -1])], scope="chat")
        assert prompts.cache_info().bytes <= prompts._max_bytes
        history.append(text + reply)
        if rng.random() < 0.03:
            prompts.forget(text, scope="chat", **options)
    return changed


@pytest.mark.parametrize("name", chats.REAL)
@pytest.mark.parametrize("max_bytes", [40_000, 1 << 30])
def test_random_replies_and_edits(name, max_bytes):
    enc = chats.encoding(name)
    prompts = PromptEncoder(enc, max_bytes=max_bytes)
    assert sum(converse(random.Random(seed), enc, prompts, 30) for seed in range(6)) > 20
    prompts._store.trim(0)
    assert prompts.cache_info()[3:] == (0, 0, 0)


def check_generated(seed):
    rng = random.Random(seed)
    enc = chats.generated_encoding(rng)
    return converse(rng, enc, PromptEncoder(enc), 15)


def test_generated_vocabularies():
    assert sum(map(check_generated, range(80))) > 200


@pytest.mark.parametrize("name", ["cl100k_base", "smollm2", "pythia", "deepseek", "mistral_sp", "general"])
@pytest.mark.parametrize("segmented", [False, True])
def test_an_engine_reads_no_reply_again(name, segmented):
    enc, rng = chats.encoding(name), random.Random(name)
    prompts, end = PromptEncoder(enc), min(enc.special_tokens_set - {"<unk>"})
    documents = [*samples.english()[:5], *samples.code()[:5], *samples.chinese()[:5]]
    segments, cached, missed_without = [], [], 0
    for turn in range(25):
        segments += [("User: ", True), (f"question {turn}", False), (f"{end}Bot:", True)]
        text = "".join(part for part, _ in segments)
        ids = prompts.encode(segments if segmented else text, **ALL)
        assert ids[: len(cached)] == cached
        missed_without += fresh(enc, text, **ALL)[: len(cached)] != cached
        reply = rng.choice(documents)[rng.randrange(500) :][:80]
        reply_ids = [*chats.in_pieces(rng, enc, reply), enc._special_tokens[end]]
        assert prompts.remember_reply(ids, reply_ids)
        cached = ids + reply_ids
        segments += [(reply, False), (end, True)]
    assert missed_without > 0


def test_the_rest_is_encoded_from_the_cut(enc, prompts):
    cached = answer(prompts, "Hel", "lo", " wor")
    for rest in "", "ld, and more", f"{END}\n", " of words" * 40, "l" * 500:
        ids = prompts.encode(f"{ASKED}Hello wor{rest}", **ALL)
        assert ids[: len(cached)] == cached and enc.decode(ids[len(cached) :]) == rest
        assert ids[len(cached) :] == fresh(enc, rest, **ALL) or len(rest) == 500


def test_own_ids_end_where_the_text_differs(enc, prompts):
    cached = answer(prompts, "Hel", "lo", " wor", "ld")
    assert prompts.encode(f"{ASKED}Hello wolf", **ALL) == cached[:-2] + enc.encode(" wolf")
    for text in ASKED, f"{ASKED}Bye", f"{ASKED}Hello world".replace("Hi", "Ho"):
        assert prompts.encode(text, **ALL) == fresh(enc, text, **ALL)


def test_an_edit_keeps_the_replies_before_it(enc, prompts):
    first = answer(prompts, "Hel", "lo")
    answer(prompts, "B", "ye", text=f"{ASKED}Hello{END}Go{END}")
    rest = f"{END}Stay{END}Bye"
    assert prompts.encode(f"{ASKED}Hello{rest}", **ALL) == first + fresh(enc, rest, **ALL)


def test_each_branch_keeps_its_own_reply(prompts):
    answer(prompts, "He", "l", "lo")
    hello, help_ = answer(prompts, "Hel", "lo"), answer(prompts, "H", "el", "p")
    assert prompts.encode(f"{ASKED}Hello", **ALL) == hello
    assert prompts.encode(f"{ASKED}Help", **ALL) == help_


def test_no_cut_inside_a_character(enc, prompts):
    cached = answer(prompts, "a", "b", b"\xe4", b"\xb8", b"\xad")  # 中
    assert prompts.encode(f"{ASKED}ab中", **ALL) == cached
    assert prompts.encode(f"{ASKED}ab丰", **ALL) == cached[:-3] + enc.encode("丰")


def test_a_special_token_across_the_cut_is_whole(prompts):
    cached = answer(prompts, "a", "b", "<", "|", "im")
    assert prompts.encode(f"{ASKED}ab{END}", **ALL) == [*cached[:-3], 100265]


def test_a_special_token_that_the_model_spelled_out_stays_so(prompts):
    cached = answer(prompts, "<", "|", "im", "_end", "|", ">")
    assert prompts.encode(f"{ASKED}{END}{END}", **ALL) == [*cached, 100265]


def test_a_reply_never_makes_untrusted_text_special(enc, prompts):
    ids = prompts.encode([(ASKED, True)], **ALL)
    assert prompts.remember_reply(ids, spelled(enc, "a", "b", END))
    again = prompts.encode([(ASKED, True), (f"ab{END}", False)], **ALL)
    assert again == ids + spelled(enc, "a", "b") + enc.encode_ordinary(END)


def test_scopes(enc, prompts):
    cached, text = answer(prompts, "Hel", "lo", scope="ann"), f"{ASKED}Hello"
    assert prompts.encode(text, scope="ann", **ALL) == cached
    for scope in None, "bob":
        assert prompts.encode(text, scope=scope, **ALL) == fresh(enc, text, **ALL) != cached
        assert not prompts.remember_reply(cached, [64], scope=scope)
    prompts.forget(text, scope="bob", **ALL)
    assert prompts.encode(text, scope="ann", **ALL) == cached
    assert prompts.forget(text, scope="ann", **ALL)
    assert prompts.cache_info()[3:] == (0, 0, 0)


def test_nothing_is_kept_for_an_unknown_prompt(enc, prompts):
    text = samples.english()[0]
    assert not prompts.remember_reply(prompts.encode(text, store=False), [64])
    ids, before = prompts.encode(text), prompts.cache_info()
    for near in ids[:-1], [*ids, 64], [ids[0], 64, *ids[2:]], []:
        assert not prompts.remember_reply(near, [64])
    assert not prompts.remember_reply(ids, [])
    assert prompts.cache_info() == before


def test_a_reply_is_stored_once_from_any_sequence(prompts):
    ids = prompts.encode_to_numpy("Hi")
    for prompt in ids, ids.tolist(), PackedIds(ids), ids.astype(int):
        assert prompts.remember_reply(prompt, iter([64, 65]))
    assert prompts.cache_info().replies == 1


def test_a_bad_reply_is_named(prompts):
    ids = prompts.encode("Hi")
    for bad in 100260, 10**6:
        with pytest.raises(ValueError, match=rf"reply_ids\[1\] is {bad}"):
            prompts.remember_reply(ids, [64, bad])
    with pytest.raises(OverflowError, match="item 0 is -1"):
        prompts.remember_reply(ids, [-1])
    with pytest.raises(TypeError, match="not str"):
        prompts.remember_reply("Hi", [64])


@pytest.mark.parametrize(
    ("reply", "late", "count"),
    [
        (["a"], [" b", " c"], 2),
        ([], [], 0),
        (["a"], [" b", ".", " c"], 1),  # a stop token
        (["a"], [" b", END, " c"], 1),
        (["a"], [" b", " <", "|"], 1),
        (["a"], [" b", " <", " c"], 3),
        (["a"], [" b", "<", "|", "im", "_end", "|", ">", " c"], 1),
        (["<", "|", "im"], ["_end", "|", ">", " c"], 0),
        (["<", "|", "im"], ["age"], 1),
        (["a"], [" b", b"\xe4", b"\xb8"], 1),
        (["a"], [b"\xe4", b"\xb8", b"\xad", b"\xe4"], 3),
        ([b"\xe4"], [b"\xb8", b"\xad", " c"], 3),
        ([b"\xe4"], [b"\xb8"], 0),
        (["a"], [" b", b"\xb8", " c"], 1),
    ],
)
def test_after_stop(enc, prompts, reply, late, count):
    late = spelled(enc, *late)
    assert prompts.after_stop(spelled(enc, *reply), late, stop_ids={13}) == late[:count]


@pytest.mark.parametrize("name", ["cl100k_base", "smollm2", "mistral_sp"])
def test_after_stop_is_the_longest_plain_run(name):
    enc, rng = chats.encoding(name), random.Random(name)
    prompts, specials = PromptEncoder(enc), enc.special_tokens_set

    def is_plain(reply, late):
        before, data = (b"".join(map(enc.decode_single_token_bytes, ids)) for ids in (reply, reply + late))
        return data.decode(errors="ignore").encode() == data and not any(
            token in data[max(len(before) - len(token) + 1, 0) :]
            or any(data.endswith(token[:end]) for end in range(1, len(token)))
            for token in map(str.encode, specials)
        )

    for _ in range(200):
        ids = chats.in_pieces(rng, enc, chats.message(rng, enc))[:30]
        split = rng.randint(0, len(ids))
        reply, late = ids[:split], ids[split:]
        best = max((n for n in range(1, len(late) + 1) if is_plain(reply, late[:n])), default=0)
        assert prompts.after_stop(reply, [*late, enc.n_vocab + 5]) == late[:best]


@pytest.mark.parametrize(
    ("reply", "rest", "scope", "matched", "reason"),
    [
        (["Hel", "lo", END], [(f"Hello{END}\n", True)], None, 3, None),
        (["<", "think", ">", "Hel", "lo"], [("Hello", True)], None, 0, "text"),
        (["Hel", "lo"], [("Hel", True)], None, 1, "text"),
        (["a", "b", b"\xe4"], [("ab\ufffd", True)], None, 2, "character"),
        (["a", "b", END], [(f"ab{END}", False)], None, 2, "special"),
        (["a", "b", "<", "|"], [(f"ab{END}", True)], None, 2, "special"),
        (["Hel", "lo"], [("Hello", True)], "another", 0, "ids"),
    ],
)
def test_a_check_says_why_a_reply_was_not_kept(enc, prompts, reply, rest, scope, matched, reason):
    asked, reply = prompts.encode([(ASKED, True)], **ALL), spelled(enc, *reply)
    assert prompts.remember_reply(asked, reply)
    check = prompts.check_reply(asked, reply, prompts.encode([(ASKED, True), *rest], scope=scope, **ALL))
    assert check == (reason is None, len(asked) + matched, reason) and bool(check) is check.kept


def test_a_check_names_a_bad_id(prompts):
    with pytest.raises(ValueError, match=r"next_ids\[1\] is 100260"):
        prompts.check_reply([64], [65], [64, 100260])


def test_of_many_replies_the_longest_match_is_kept(enc, prompts):
    rng, asked = random.Random(0), prompts.encode(ASKED, **ALL)
    letters = spelled(enc, "a", "b", "c")
    replies = [rng.choices(letters, k=rng.randint(1, 9)) for _ in range(2000)]
    assert all(prompts.remember_reply(asked, reply) for reply in replies)
    assert prompts.cache_info().replies == len(set(map(tuple, replies)))
    beginnings = {tuple(reply[:end]) for reply in replies for end in range(len(reply) + 1)}
    for _ in range(200):
        said = rng.choices(letters, k=rng.randint(1, 12))
        longest = max(end for end in range(len(said) + 1) if tuple(said[:end]) in beginnings)
        ids = prompts.encode(ASKED + enc.decode(said) + END, **ALL)
        assert ids == asked + said[:longest] + fresh(enc, enc.decode(said[longest:]) + END, **ALL)


def test_of_replies_with_one_text_the_latest_is_kept(prompts):
    for pieces in ("Hel", "lo"), ("He", "l", "lo"), ("Hel", "lo"):
        cached = answer(prompts, *pieces)
        assert prompts.encode(f"{ASKED}Hello", **ALL) == cached
