"""Model folders that say things in all the ways that transformers reads, and a comparison with it."""

import functools

from fastbpe._encoding import encoding_internals
from tests.support import small_vocabularies
from tests.support.hub_fixtures import pair

_TOKENS = ["<|end|>", "<a>", "<b>", "<c>", "<d>", "<|endoftext|>", "<s>", "</s>", "ll"]
_ROLES = ["bos_token", "eos_token", "pad_token", "unk_token", "mask_token", "image_token"]
_CLASSES = {"GPT2TokenizerFast": "opt", "RobertaTokenizer": "bart", "Qwen2Tokenizer": "qwen2"}
_CLASSES |= {"GPTNeoXTokenizer": "mamba", "PreTrainedTokenizerFast": "phi3"}
TEXTS = ["hell hello", " ".join(_TOKENS), "x".join(_TOKENS), "he <mask> <pad><unk> <|padding|>"]


def generated_folder(rng):
    """The files by name. A tokenizer.json has the steps of its class, which transformers would insist on."""

    @functools.cache  # of two sets of flags for one token, transformers' choice depends on their spelling
    def flags(text):
        return {"content": text, **{flag: rng.random() < 0.3 for flag in ("lstrip", "rstrip", "normalized")}}

    def named(mark):
        roles = rng.sample(_ROLES, rng.randrange(4))
        return {role: rng.choice([text, text, flags(text) | mark]) for role in roles for text in some(1, 1)}

    def some(least, most):
        return rng.sample(_TOKENS, rng.randint(least, most))

    kind = rng.choice(list(_CLASSES))
    bare = kind != "PreTrainedTokenizerFast" and (kind != "GPT2TokenizerFast" or rng.random() < 0.5)
    files = pair() if bare else {"tokenizer.json": small_vocabularies.tokenizer_json()}
    config = named({"__type": "AddedToken"})
    if rng.random() < 0.5:
        files["config.json"] = {"model_type": _CLASSES[kind]}
    if "config.json" not in files or rng.random() < 0.5:
        config["tokenizer_class"] = kind
    for key in ("add_prefix_space", "add_bos_token", "add_eos_token"):
        if rng.random() < 0.3:
            config[key] = rng.random() < 0.7
    for key, value in [
        ("additional_special_tokens", some(0, 3)),
        ("extra_special_tokens", rng.choice([some(0, 2), {"audio_token": some(1, 1)[0]}])),
        ("padding_side", "left"),
        ("chat_template", rng.choice(["one", [{"name": "default", "template": "two"}]])),
    ]:
        if rng.random() < 0.3:
            config[key] = value
    texts = ["<|end|>", *rng.sample(_TOKENS[1:-1], rng.randrange(3))]
    listed = {text: i for i, text in enumerate(texts, 260)}
    if rng.random() < 0.4:
        special = {text: text == "<|end|>" or rng.random() < 0.5 for text in texts}
        config["added_tokens_decoder"] = {i: flags(t) | {"special": special[t]} for t, i in listed.items()}
    for name, content in [
        ("added_tokens.json", listed),
        ("special_tokens_map.json", named({}) | rng.choice([{}, {"additional_special_tokens": some(1, 2)}])),
        ("chat_template.jinja", b"three\r\n"),
    ]:
        if rng.random() < 0.4:
            files[name] = content
    return files | {"tokenizer_config.json": config}


def assert_same_as_transformers(encoding, tokenizer, note=None, texts=TEXTS):
    vocabulary = encoding_internals(encoding).vocabulary
    settings = vocabulary.settings
    for text in texts:
        ids = encoding.encode(text, allowed_special="all", add_special_tokens=True)
        assert ids == tokenizer.encode(text), note
        assert encoding.decode(ids) == tokenizer.decode(ids), note
    special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    assert encoding.special_tokens_set == special, note
    theirs = tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id
    assert (encoding.bos_id, encoding.eos_id, vocabulary.pad_id) == theirs, note
    assert settings.special_tokens == tokenizer.special_tokens_map, note
    assert settings.options.get("padding_side", "right") == tokenizer.padding_side, note
    templates = tokenizer.chat_template or {}
    assert settings.chat_templates == ({"default": templates} if isinstance(templates, str) else templates), (
        note
    )
