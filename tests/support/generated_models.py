"""Random small vocabularies over a few characters, so that random text meets every corner of them."""

from sentencepiece import sentencepiece_model_pb2

from tests.support.small_vocabularies import ALPHABET, BYTE_LEVEL, added

LETTERS = "ab1<>é中"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def texts(rng, count=25):
    pieces = [*LETTERS, *"aab   ▁\n\tz語\xa0", "e\u0301", "<a>", "<b>", "<unk>", "<0x41>", "a b"]
    return ["".join(rng.choices(pieces, k=rng.randint(0, 14))) for _ in range(count)]


def _merges(rng, symbols):
    """Tokens and merges, with some tokens made in two ways and some in none."""
    tokens, merges = list(symbols), []
    for _ in range(rng.randint(0, 40)):
        pair = rng.choices(tokens, [1 / len(token) ** 2 for token in tokens], k=2)
        if "".join(pair) not in tokens:
            tokens.append("".join(pair))
        if rng.random() < 0.9:
            merges.append(pair)
    if rng.random() < 0.3:
        rng.shuffle(merges)
    return tokens, merges


def _sequence(key, members):
    return {"type": "Sequence", key: members}


def _replace(pattern, content):
    return {"type": "Replace", "pattern": {"String": pattern}, "content": content}


def _steps(rng, byte_level):
    forms = rng.choice([[], [], [{"type": "NFC"}], [{"type": "NFKC"}]])
    split = {"type": "Split", "pattern": {"Regex": " ?[a-z]+"}, "behavior": "Isolated", "invert": False}
    splits = rng.choice([[], [], [], [split], [{"type": "Digits", "individual_digits": rng.random() < 0.5}]])
    if byte_level:
        options = {"add_prefix_space": rng.random() < 0.3, "use_regex": rng.random() < 0.6}
        return forms, [*splits, BYTE_LEVEL | options], [BYTE_LEVEL]
    decoder = [_replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if rng.random() < 0.4:
        scheme = rng.choice(["always", "first", "never"])
        metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
        return forms, [*splits, metaspace | {"split": rng.random() < 0.5}], decoder
    marking = [{"type": "Prepend", "prepend": "▁"}, _replace(" ", "▁")][rng.randint(0, 1) :]
    return rng.choice([forms + marking, forms + marking, marking + forms, forms]), splits, decoder


def tokenizer_json(rng):
    byte_level = rng.random() < 0.4
    fallback = not byte_level and rng.random() < 0.5
    if byte_level:
        tokens, merges = _merges(rng, sorted({ALPHABET[byte] for byte in f"{LETTERS} ".encode()}))
        tokens += [symbol for symbol in ALPHABET if symbol not in tokens and rng.random() < 0.999]
    else:
        tokens, merges = _merges(rng, [*LETTERS, "\t", *rng.choice(["▁", "▁", "▁ ", " "])])
    tokens += [token for token in BYTE_TOKENS if fallback and token != "<0x09>"]
    tokens = list(dict.fromkeys([*tokens, "<unk>", "<a>", "a b"]))
    rng.shuffle(tokens)
    vocab = {token: i for i, token in enumerate(tokens)}
    extra = [
        added("<a>", vocab["<a>"]),
        added("<b>", vocab.get("<b>", len(vocab)), special=rng.random() < 0.5),
    ]
    if not byte_level:  # Gemma lists ordinary tokens, runs of spaces among them, as added ones
        extra.append(
            added(text := max(tokens, key=lambda token: token.count("▁")), vocab[text], special=False)
        )
    normalizers, pre_tokenizers, decoders = _steps(rng, byte_level)
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": fallback}
    model |= {"unk_token": rng.choice([None, "<unk>"]), "fuse_unk": rng.random() < 0.5}
    return {
        "added_tokens": rng.sample(extra, rng.randint(0, 2)),
        "normalizer": _sequence("normalizers", normalizers),
        "pre_tokenizer": _sequence("pretokenizers", pre_tokenizers),
        "decoder": _sequence("decoders", decoders),
        "model": model | {"ignore_merges": rng.random() < 0.4},
    }


def sentencepiece(rng, *, ties=True):
    model = sentencepiece_model_pb2.ModelProto()
    kinds = model.SentencePiece
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = rng.random() < 0.5
    model.normalizer_spec.add_dummy_prefix = rng.random() < 0.5
    model.normalizer_spec.remove_extra_whitespaces = rng.random() < 0.3
    own = rng.sample(["<b>", "\n", "▁▁", "z▁", "▁▁▁"], rng.choice([0, 0, 1, 3]))
    pieces = [
        ("<unk>", kinds.UNKNOWN),
        ("<s>", kinds.CONTROL),
        ("</s>", kinds.CONTROL),
        ("<a>", kinds.CONTROL),
    ]
    pieces += [(text, kinds.USER_DEFINED) for text in own] + [("[unused]", kinds.UNUSED)]
    pieces += [(text, kinds.BYTE) for text in BYTE_TOKENS if model.trainer_spec.byte_fallback]
    tokens = [*_merges(rng, [*LETTERS, "▁"])[0], "a b"]
    pieces += [(text, kinds.NORMAL) for text in tokens if text not in [*own, "<a>"]]
    rng.shuffle(pieces)
    for i, (text, kind) in enumerate(pieces):
        model.pieces.add(piece=text, type=kind, score=-rng.randrange(6) if ties else -i)
    return model
