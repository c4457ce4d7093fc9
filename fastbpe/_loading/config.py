"""What the files beside a vocabulary add to it: tokenizer_config.json and its older companions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastbpe._formats import as_utf8
from fastbpe._formats.document import loads
from fastbpe._formats.files import read_file
from fastbpe._formats.tokenizer_json import added_token
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.fields import checked, field
from fastbpe._vocabulary.model import MAX_ID, AddedToken
from fastbpe._vocabulary.steps import ByteLevel, Normalize, Split
from fastbpe._vocabulary.vocabulary import Vocabulary

Config = dict[str, Any]

_FILE = "tokenizer_config.json"
_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
# A vocab.json says nothing of splitting: the tokenizer's class in transformers does.
_LIKE_ROBERTA = ("Roberta", "Bart", "Longformer", "LED", "Mvp")
_LIKE_GPT2 = ("GPT2", "CodeGen", *_LIKE_ROBERTA)


def read(find: Callable[[str], str | None], *, complete: bool) -> Config:
    """The settings in a folder. A `complete` vocabulary, a tokenizer.json, lists its own added tokens."""

    def settings(name: str) -> Config:
        if (path := find(name)) is None:
            return {}
        try:
            return loads(as_utf8(read_file(path)))
        except VocabularyError as error:
            raise VocabularyError(f"{name} beside it: {error}") from None

    config = settings(_FILE)
    if "added_tokens_decoder" not in config:  # written before transformers kept everything there
        config |= settings("special_tokens_map.json")
        if not complete:
            listed = settings("added_tokens.json").items()
            special = {_text(token) for token in _special(config)}
            entries = {str(i): {"content": text, "special": text in special} for text, i in listed}
            config["added_tokens_decoder"] = entries
    return config


def _text(token: object) -> str:
    where = "a special token in tokenizer_config.json"
    return field(token, "content", str, where) if isinstance(token, dict) else checked(token, str, where)


def _special(config: Config) -> list[object]:
    more = field(config, "additional_special_tokens", list, _FILE, [])
    return [token for token in [*map(config.get, _ROLES), *more] if token]


def _id_of(text: str, vocabulary: Vocabulary) -> int | None:
    for token in vocabulary.added:
        if token.text == text:
            return token.id
    spelled = vocabulary.model.unmarked(text).encode()
    gaps = {token: i for i, token in vocabulary.gaps.items()}
    return (vocabulary.model.tokens.to_ids() | gaps).get(spelled)


def _listed(config: Config) -> list[AddedToken]:
    tokens = []
    for key, entry in field(config, "added_tokens_decoder", dict, _FILE, {}).items():
        if not key.isdecimal() or len(key) > 10 or int(key) > MAX_ID:
            raise VocabularyError(f"an added token's id must be from 0 to {MAX_ID}, not {key!r}")
        tokens.append(added_token(entry, int(key), f"added token {key} of tokenizer_config.json"))
    return [token for token in tokens if token.text]


def _with_listed(vocabulary: Vocabulary, config: Config, bare: bool) -> Vocabulary:
    """Adds the tokens that only the settings list. Those of a `bare` vocabulary take their flags too."""
    listed = _listed(config)
    # A model may have names of its own for a well-known rank file's reserved tokens.
    renamed = {key for t in listed for key in (t.text, t.id)} if vocabulary.family == "tiktoken" else set()
    added = {token.text: token for token in vocabulary.added if renamed.isdisjoint((token.text, token.id))}
    owners = {token.id: text for text, token in added.items()}
    for token in listed:
        if token.text in added:
            if bare and added[token.text].id == token.id:
                added[token.text] = token
            continue
        held = owners.get(token.id, "").encode() or vocabulary.model.tokens.get(token.id)
        if held not in (b"", vocabulary.model.unmarked(token.text).encode()):
            raise VocabularyError(
                f"tokenizer_config.json gives {token.text!r} the id of {held!r}, {token.id}"
            )
        if vocabulary.family == "sentencepiece":
            if not token.special:
                raise UnsupportedError(
                    f"sentencepiece cannot add {token.text!r}: use the model's tokenizer.json"
                )
            token = token._replace(normalized=False)
        added[token.text] = token
    for entry in _special(config) if bare else ():
        if (text := _text(entry)) not in added and (found := _id_of(text, vocabulary)) is not None:
            flags = entry if isinstance(entry, dict) else {"content": text}
            added[text] = added_token(flags | {"special": True}, found, repr(text))
    return vocabulary._replace(added=tuple(added.values()))


def _with_splitting(vocabulary: Vocabulary, config: Config, pattern: str | None) -> Vocabulary:
    like_roberta = {"<s>", "</s>", "<mask>"} <= {token.text for token in vocabulary.added}
    guess = "RobertaTokenizer" if like_roberta else "GPT2Tokenizer"
    kind = field(config, "tokenizer_class", str, _FILE, guess)
    family = kind.removesuffix("Fast").removesuffix("Tokenizer")
    prefix = field(config, "add_prefix_space", bool, _FILE, False)
    if family in _LIKE_ROBERTA:
        vocabulary = _with_ends(vocabulary, {"bos_token": "<s>", "eos_token": "</s>"})
        vocabulary = _with_template(vocabulary, {"add_bos_token": True, "add_eos_token": True})
        vocabulary = vocabulary._replace(trim_offsets=True, trim_keeps_prefix=prefix)
    if family == "Qwen2":
        vocabulary = vocabulary._replace(normalizer=(Normalize("NFC"),))
        pattern = pattern or patterns.QWEN2
    if pattern is not None and patterns.scanner_for(pattern, "tiktoken") != "gpt2":
        return vocabulary._replace(
            pre_tokenizer=(Split.tiktoken(pattern), ByteLevel(prefix, use_regex=False))
        )
    if family not in _LIKE_GPT2 and pattern is None:
        raise UnsupportedError(
            f"what {kind} does to text is not known: use its tokenizer.json, or give pattern="
        )
    return vocabulary._replace(pre_tokenizer=(ByteLevel(prefix),))


def _with_ends(vocabulary: Vocabulary, config: Config) -> Vocabulary:
    def end(role: str, default: int | None) -> int | None:
        if role not in config:
            return default
        return _id_of(_text(config[role]), vocabulary) if config[role] else None

    return vocabulary._replace(
        bos_id=end("bos_token", vocabulary.bos_id), eos_id=end("eos_token", vocabulary.eos_id)
    )


def _with_template(vocabulary: Vocabulary, config: Config) -> Vocabulary:
    def side(key: str, token_id: int | None, default: tuple[int, ...]) -> tuple[int, ...]:
        wanted = field(config, key, bool, _FILE, bool(default))
        return (token_id,) if wanted and token_id is not None else ()

    return vocabulary._replace(
        before=side("add_bos_token", vocabulary.bos_id, vocabulary.before),
        after=side("add_eos_token", vocabulary.eos_id, vocabulary.after),
    )


def apply(vocabulary: Vocabulary, config: Config, *, bare: bool, pattern: str | None) -> Vocabulary:
    """`bare` says that the vocabulary came from a vocab.json, which holds no steps and no added tokens."""
    vocabulary = _with_listed(vocabulary, config, bare)
    if bare:
        vocabulary = _with_splitting(vocabulary, config, pattern)
    vocabulary = _with_ends(vocabulary, config)
    return _with_template(vocabulary, config) if bare or vocabulary.family != "tokenizers" else vocabulary
