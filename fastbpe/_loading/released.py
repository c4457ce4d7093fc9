"""How the first release read a model's files, so that the shards and checkpoints that it made still open.

This only yields fingerprints, and must not follow later changes to config.py.
"""

from __future__ import annotations

from fastbpe._formats.sidecars import ROLES, Sidecars, special_token
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.model import AddedToken, TokenBytes
from fastbpe._vocabulary.steps import ByteLevel, Normalize, Split
from fastbpe._vocabulary.vocabulary import Vocabulary

_LIKE_ROBERTA = ("Roberta", "Bart", "Longformer", "LED", "Mvp")


def reading(vocabulary: Vocabulary, sidecars: Sidecars, *, bare: bool, pattern: str | None) -> Vocabulary:
    """Takes the arguments of `config.apply`."""
    config = sidecars.config
    vocabulary = _with_listed(file_alone(vocabulary), sidecars, bare)
    if bare:
        vocabulary = _with_splitting(vocabulary, sidecars, pattern)
    bos, eos = vocabulary.bos_id, vocabulary.eos_id
    if "bos_token" in config:
        bos = _id_of(sidecars.named["bos_token"], vocabulary)
    if "eos_token" in config:
        eos = _id_of(sidecars.named["eos_token"], vocabulary)
    vocabulary = vocabulary._replace(bos_id=bos, eos_id=eos)
    if not bare and vocabulary.family == "tokenizers":
        return vocabulary

    def side(key: str, token_id: int | None, default: tuple[int, ...]) -> tuple[int, ...]:
        wanted = default if config.get(key) is None else config[key]
        return (token_id,) if wanted and token_id is not None else ()

    return vocabulary._replace(
        before=side("add_bos_token", bos, vocabulary.before),
        after=side("add_eos_token", eos, vocabulary.after),
    )


def file_alone(vocabulary: Vocabulary) -> Vocabulary:
    """Two rank files were not well known, a token's last entry in a tokenizer.json said whether it was
    special, and the piece "\\0" of a SentencePiece model was a token.
    """
    if relisted := vocabulary.relisted:
        added = (
            token._replace(special=False) if token.text in relisted else token for token in vocabulary.added
        )
        return vocabulary._replace(added=tuple(added))
    if vocabulary.family == "tiktoken" and vocabulary.name in ("kimi", "qwen35"):
        return Vocabulary(vocabulary.name, vocabulary.model)
    nul = {token: i for i, token in vocabulary.gaps.items() if token == b"\0"}
    if vocabulary.family != "sentencepiece" or not nul:
        return vocabulary
    tokens = TokenBytes.from_ids(vocabulary.model.tokens.to_ids() | nul)
    return vocabulary._replace(model=vocabulary.model._replace(tokens=tokens))


def _id_of(token: AddedToken | None, vocabulary: Vocabulary) -> int | None:
    if token is None:
        return None
    ids = {added.text: added.id for added in vocabulary.added}
    return ids[token.text] if token.text in ids else vocabulary.spelled_id(token.text)


def _with_listed(vocabulary: Vocabulary, sidecars: Sidecars, bare: bool) -> Vocabulary:
    config, listed = sidecars.config, sidecars.listed
    more = config.get("additional_special_tokens")
    special = [token for token in map(sidecars.named.get, ROLES) if token]
    special += [special_token(entry, "a token") for entry in more if entry] if isinstance(more, list) else []
    if "added_tokens_decoder" not in config:
        texts = {token.text for token in special}
        listed = [t._replace(special=t.text in texts, normalized=t.text not in texts) for t in listed]
        if vocabulary.family == "tokenizers" and not bare:
            listed = []
    renamed = {key for t in listed for key in (t.text, t.id)} if vocabulary.family == "tiktoken" else set()
    added = {token.text: token for token in vocabulary.added if renamed.isdisjoint((token.text, token.id))}
    for token in listed:
        if token.text not in added:
            added[token.text] = (
                token._replace(normalized=False) if vocabulary.family == "sentencepiece" else token
            )
        elif bare and added[token.text].id == token.id:
            added[token.text] = token
    for token in special if bare else ():
        if token.text not in added and (found := vocabulary.spelled_id(token.text)) is not None:
            added[token.text] = token._replace(id=found)
    return vocabulary._replace(added=tuple(added.values()))


def _with_splitting(vocabulary: Vocabulary, sidecars: Sidecars, pattern: str | None) -> Vocabulary:
    ids = {token.text: token.id for token in vocabulary.added}
    guess = "Roberta" if {"<s>", "</s>", "<mask>"} <= set(ids) else "GPT2"
    family = (sidecars.config.get("tokenizer_class") or guess).removesuffix("Fast").removesuffix("Tokenizer")
    prefix = bool(sidecars.config.get("add_prefix_space"))
    if family in _LIKE_ROBERTA and "<s>" in ids and "</s>" in ids:
        bos, eos = ids["<s>"], ids["</s>"]
        vocabulary = vocabulary._replace(bos_id=bos, eos_id=eos, before=(bos,), after=(eos,))
    if family == "Qwen2":
        vocabulary = vocabulary._replace(normalizer=(Normalize("NFC"),))
        pattern = pattern or patterns.QWEN2
    if pattern is None or patterns.scanner_for(pattern, "tiktoken") == "gpt2":
        return vocabulary._replace(pre_tokenizer=(ByteLevel(prefix),))
    return vocabulary._replace(pre_tokenizer=(Split.tiktoken(pattern), ByteLevel(prefix, use_regex=False)))
