"""Small random tokenizer.json files that mix the supported components, and text to try them on."""

import json

from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.alphabet import ALPHABET, spell

SNIPPETS = [
    *"aaabbst    \n\t'127.!<>▁é中Ａﬁ\xa0\u0301\u0323\u0338\u212a😀",
    *["ab", " a", "'s", "  ", "e\u0301", "\u1100\u1161", "<s>", "<s>", "</s>", "[M]", "<x>", "b b", "＜s>"],
]
ADDED = ["<s>", "</s>", "[M]", "<x>", "s><", "ba", "  ", "\n", "b b", "a▁", "▁▁", "e\u0301", "fi"]
REGEXES = [
    *[patterns.GPT2, patterns.LLAMA3, patterns.O200K, patterns.CL100K],
    *[r"\d{1,2}", r"\s+", r"\w+|[^\w\s]+", r"(?=(\d\d)+(?!\d))", r"b*", r"^.|.$", r"[Ġ▁]\p{L}"],
]
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def text(rng):
    return "".join(rng.choices(SNIPPETS, k=rng.randint(0, 14)))


def _replace(old, new, kind="String"):
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def _byte_level(prefix=False, regex=True, trim=False):
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": trim, "use_regex": regex}


def _split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def _cuts(rng):
    choices = [
        _split(rng.choice(REGEXES[:4])),
        _split(rng.choice(REGEXES), rng.choice(BEHAVIORS), rng.random() < 0.3),
        _split(rng.choice([" ", "ab", "."]), rng.choice(BEHAVIORS), rng.random() < 0.3, "String"),
        {"type": "Digits", "individual_digits": rng.random() < 0.7},
        rng.choice(
            [
                {"type": "Punctuation", "behavior": rng.choice(BEHAVIORS)},
                {"type": rng.choice(["Whitespace", "WhitespaceSplit", "BertPreTokenizer"])},
                {"type": "CharDelimiterSplit", "delimiter": rng.choice(" ▁.")},
                {"type": "FixedLength", "length": rng.randint(1, 4)},
            ]
        ),
    ]
    return rng.sample(choices, rng.choice([0, 0, 0, 1, 1, 2]))


def _normalizers(rng):
    choices = [
        *[{"type": "NFC"}, {"type": "NFC"}, {"type": "NFKC"}, {"type": "NFKC"}],
        *[_replace(" {2,}", " ", "Regex"), _replace("\t", ""), _replace("ab", "ts."), _replace("!", "<x>")],
        {"type": "Prepend", "prepend": rng.choice([" ", "a."])},
    ]
    return rng.sample(choices, rng.choice([0, 0, 1, 1, 2]))


def _byte_steps(rng):
    before = _cuts(rng)
    after = _cuts(rng) if rng.random() < 0.15 else []
    steps = [*before, _byte_level(rng.random() < 0.3, rng.random() < (0.4 if before else 0.8)), *after]
    return _normalizers(rng), steps, [_byte_level()]


def _character_steps(rng, fallback):
    scheme = rng.choice(["always", "first", "never"])
    metaspace = {
        "type": "Metaspace",
        "replacement": "▁",
        "prepend_scheme": scheme,
        "split": rng.random() < 0.5,
    }
    marks = rng.sample([{"type": "Prepend", "prepend": "▁"}, _replace(" ", "▁")], 2)
    cuts = _cuts(rng) if rng.random() < 0.4 else []
    normalizers, steps = rng.choice(
        [
            (marks, cuts),
            ([_replace(" ", "▁")], [_split(" ", "MergedWithPrevious", kind="String")]),
            ([], [*cuts, metaspace]),
            ([], [metaspace, *cuts]),
            (marks, [metaspace]),
            ([], cuts),
        ]
    )
    strip = {"type": "Strip", "content": " ", "start": rng.choice([1, 1, 2]), "stop": 0}
    usual = [_replace("▁", " "), *[{"type": "ByteFallback"}] * fallback, {"type": "Fuse"}]
    decoders = rng.choice([usual, [*usual, strip], [metaspace], [usual[0], strip], [usual[1], metaspace]])
    return _normalizers(rng) + normalizers, steps, decoders


def _model(rng, byte_level, fallback):
    shown = (lambda s: spell(s.encode())) if byte_level else (lambda s: s.replace(" ", rng.choice("▁▁▁ ")))
    symbols = set(ALPHABET) if byte_level else {*"abste'12.<>\né中▁ "}
    if byte_level and rng.random() < 0.2:
        symbols -= {"!", "7", shown("中")[1]}
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256) if fallback), *sorted(symbols)]
    words, merges = [list(shown(text(rng))) for _ in range(12)], []
    for _ in range(60):
        word = rng.choice(words)
        i = rng.randrange(len(word) or 1)
        pair = word[i : i + 2]
        if len(pair) == 2 and all(part in tokens for part in pair):
            word[i : i + 2] = [joined := "".join(pair)]
            if joined not in tokens and joined not in ADDED:
                tokens.append(joined)
                merges.append(pair)
    return {
        "type": "BPE",
        "vocab": {token: i for i, token in enumerate(tokens)},
        "merges": merges,
        "unk_token": rng.choice([None, "<unk>"] if byte_level else [None, "<unk>", "<unk>"]),
        "fuse_unk": rng.random() < 0.5,
        "byte_fallback": fallback,
        "ignore_merges": rng.random() < 0.3,
    }


def tokenizer_json(rng):
    byte_level = rng.random() < 0.5
    fallback = not byte_level and rng.random() < 0.6
    normalizers, steps, decoders = _byte_steps(rng) if byte_level else _character_steps(rng, fallback)
    model = _model(rng, byte_level, fallback)
    contents = [token for token in rng.sample(ADDED, rng.randint(0, 4)) if token not in model["vocab"]]
    if "  " in contents and "▁▁" in contents:  # of two that normalize alike, tokenizers picks at random
        contents.remove("▁▁")
    chances = {"special": 0.5, "normalized": 0.35, "lstrip": 0.15, "rstrip": 0.15, "single_word": 0.15}
    added = [
        {"id": i, "content": content, **{flag: rng.random() < chance for flag, chance in chances.items()}}
        for i, content in enumerate(contents, len(model["vocab"]))
    ]
    if not all(map(str.strip, contents)):  # tokenizers fails where swallowed white space is itself a token
        added = [{**token, "rstrip": False} for token in added]
    roberta = {"type": "RobertaProcessing", "cls": ["<unk>", 0], "sep": ["<unk>", 0]}
    trims = {"trim_offsets": rng.random() < 0.5, "add_prefix_space": rng.random() < 0.5}
    document = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": rng.choice([None, _byte_level() | trims, roberta | trims]),
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": model,
    }
    return json.dumps(document)
