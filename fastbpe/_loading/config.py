"""Completes a vocabulary from the files beside it, as AutoTokenizer would."""

from __future__ import annotations

import warnings

from fastbpe._formats.components import roberta_pair
from fastbpe._formats.sidecars import CONFIG, ROLES, Sidecars, special_token
from fastbpe._formats.tokenizer_classes import CLASSES, GENERIC, TokenizerClass
from fastbpe._loading import known
from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.fields import Fields, field
from fastbpe._vocabulary.model import AddedToken
from fastbpe._vocabulary.settings import ModelSettings
from fastbpe._vocabulary.steps import ByteLevel, Metaspace, PreTokenizer, Split
from fastbpe._vocabulary.vocabulary import Vocabulary


def apply(vocabulary: Vocabulary, sidecars: Sidecars, *, bare: bool, pattern: str | None) -> Vocabulary:
    """`bare` says that the vocabulary came from a vocab.json, which holds no steps and no added tokens."""
    config, kind = sidecars.config, CLASSES.get(sidecars.kind, CLASSES[GENERIC])
    if bare:
        vocabulary = _with_steps(vocabulary, sidecars.kind, pattern)
        kind = kind if sidecars.kind == "CLIP" else kind._replace(prefix_option="bytes")
    elif kind.prefix_option == "mark" and not vocabulary.model.characters:
        kind = CLASSES[GENERIC]  # many byte-level models name Llama's class, and transformers ignores it
    defaults = {role: special_token(text, role) for role, text in kind.tokens.items()}
    roles = dict.fromkeys(ROLES) | defaults | sidecars.named
    named = {role: token for role, token in roles.items() if token}

    tokens = _AddedTokens(vocabulary)
    tokens.add_listed(sidecars.listed, bare or "added_tokens_decoder" in config)
    tokens.add_special(list(named.values()), sidecars.extra, kind.resets_flags)
    ids = {role: tokens.by_text[token.text].id for role, token in named.items()}
    options = {"padding_side": kind.padding_side} | sidecars.options
    texts = {role: token.text for role, token in named.items()}
    vocabulary = vocabulary._replace(
        added=tuple(tokens.by_text.values()),
        bos_id=ids.get("bos_token", None if "bos_token" in config else vocabulary.bos_id),
        eos_id=ids.get("eos_token", None if "eos_token" in config else vocabulary.eos_id),
        pad_id=ids.get("pad_token", vocabulary.pad_id),
        settings=ModelSettings(
            texts, tuple(token.text for token in sidecars.extra), sidecars.chat_templates, options
        ),
    )
    vocabulary = _with_prefix_option(vocabulary, kind, config)
    if bare and kind.ends:
        return _with_fixed_ends(vocabulary, [ids.get(role) for role in kind.ends], config)
    return _with_template(vocabulary, config) if bare or vocabulary.family != "tokenizers" else vocabulary


class _AddedTokens:
    """The added tokens of a vocabulary, and those that its folder adds."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.by_text = {token.text: token for token in vocabulary.added}
        others = [*(token.id for token in vocabulary.added), *vocabulary.gaps]
        self._next_id = 1 + max(vocabulary.model.tokens.size - 1, *others, -1)

    def add_listed(self, listed: list[AddedToken], overrule_flags: bool) -> None:
        vocabulary = self._vocabulary
        if listed and vocabulary.family == "tiktoken" and known.recognise(vocabulary.model.tokens) == "kimi":
            names = known.kimi_tokens({token.id: token.text for token in listed})
            self.by_text = {text: AddedToken(text, i) for text, i in names.items()}
        elif vocabulary.family == "tiktoken":  # a model may rename a well-known rank file's reserved tokens
            taken = {key for token in listed for key in (token.text, token.id)}
            self.by_text = {t.text: t for t in vocabulary.added if taken.isdisjoint((t.text, t.id))}
        owners = {token.id: token.text.encode() for token in self.by_text.values()}
        problems = []
        for token in listed:
            if (own := self.by_text.get(token.text)) is not None:
                if overrule_flags and vocabulary.family == "tokenizers":
                    self.by_text[token.text] = self._with_flags(own, token)
                continue
            held = owners.get(token.id) or vocabulary.token(token.id)
            if held not in (b"", vocabulary.model.unmarked(token.text).encode()):
                problems.append(f"{token.text!r} is left out, since {token.id} is the id of {held!r}")
                continue
            renumber = not held and vocabulary.family == "tokenizers"
            if renumber and (found := self._id_for(token.text)) != token.id:
                problems.append(f"{token.text!r} has id {found}, as in transformers, not {token.id}")
                token = token._replace(id=found)
            self._add(token)
        if problems:
            message = f"{vocabulary.name} lists {len(problems)} added tokens wrongly: {problems[0]}"
            warnings.warn(message, stacklevel=2)

    def add_special(self, named: list[AddedToken], extra: list[AddedToken], reset_flags: bool) -> None:
        """An added token keeps its flags, but becomes special if it has a role."""
        before = self.by_text.copy()
        for token in dict.fromkeys(named + extra):
            own = self.by_text.get(token.text)
            if token.text not in before:
                self._add(token._replace(id=self._id_for(token.text) if own is None else own.id))
            elif token in named and self._vocabulary.family == "tokenizers":
                self.by_text[token.text] = before[token.text]._replace(special=True)
        for token in named + extra if reset_flags else ():
            self.by_text[token.text] = AddedToken(token.text, self.by_text[token.text].id)

    def _with_flags(self, own: AddedToken, listed: AddedToken) -> AddedToken:
        # transformers has no dummy prefix among its normalizers, where it would become part of the token.
        if any(step.adds_prefix for step in self._vocabulary.normalizer):
            listed = listed._replace(normalized=own.normalized)
        return listed._replace(id=own.id, special=own.special or listed.special)

    def _id_for(self, text: str) -> int:
        found = self._vocabulary.spelled_id(text)
        return self._next_id if found is None else found

    def _add(self, token: AddedToken) -> None:
        if self._vocabulary.family == "sentencepiece":
            if not token.special:
                raise UnsupportedError(
                    f"sentencepiece cannot add {token.text!r}: use the model's tokenizer.json"
                )
            token = token._replace(normalized=False)
        self.by_text[token.text] = token
        self._next_id = max(self._next_id, token.id + 1)


def _with_steps(vocabulary: Vocabulary, name: str, pattern: str | None) -> Vocabulary:
    """Gives a vocab.json the steps of its class. With no class, it is run as GPT-2's is."""
    kind = CLASSES.get(name or "GPT2", CLASSES[GENERIC])
    if kind.word_suffix != vocabulary.model.word_suffix:
        raise UnsupportedError(
            "an end_of_word_suffix ('</w>') must be in both the merges and the class, as in CLIP's folder: "
            "use the model's tokenizer.json"
        )
    steps = kind.pre_tokenizer
    if pattern is not None:
        own = patterns.scanner_for(pattern, "tiktoken") == "gpt2"
        steps = (ByteLevel(),) if own else (Split.tiktoken(pattern), ByteLevel(use_regex=False))
    if steps is None:
        called = name if name == GENERIC else f"{name}Tokenizer"
        raise UnsupportedError(
            f"what {called} does to text is not known: use its tokenizer.json, or give pattern="
        )
    vocabulary = vocabulary._replace(normalizer=kind.normalizer, pre_tokenizer=steps)
    customary = {token.text: token.id for token in vocabulary.added}
    if name:  # the class and the folder name every special token
        gaps = {i: text.encode() for text, i in customary.items()}
        return vocabulary._replace(added=(), gaps={**vocabulary.gaps, **gaps})
    if "</s>" in customary:
        warnings.warn(
            f"{vocabulary.name} names no tokenizer_class or model_type, so add_special_tokens does not put "
            "<s> and </s> around a text: copy the model's config.json beside its vocab.json",
            stacklevel=2,
        )
    return vocabulary._replace(eos_id=customary.get("</s>", vocabulary.eos_id))


def _with_prefix_option(vocabulary: Vocabulary, kind: TokenizerClass, config: Fields) -> Vocabulary:
    """Applies add_prefix_space, which in these classes overrules the vocabulary's own file."""
    steps = vocabulary.pre_tokenizer
    if config.get("add_prefix_space") is None:
        plain = kind.pre_tokenizer == (ByteLevel(),) and steps == (ByteLevel(add_prefix_space=True),)
        return vocabulary._replace(pre_tokenizer=(ByteLevel(),)) if plain else vocabulary
    wanted = field(config, "add_prefix_space", bool, CONFIG)
    if kind.prefix_option == "mark" and not wanted:
        return vocabulary._replace(
            normalizer=tuple(step for step in vocabulary.normalizer if not step.adds_prefix),
            pre_tokenizer=tuple(map(_without_prefix, steps)),
            decoder=tuple(step for step in vocabulary.decoder if not step.stripped_spaces),
        )
    if kind.prefix_option == "bytes" and steps and isinstance(last := steps[-1], ByteLevel):
        return vocabulary._replace(pre_tokenizer=(*steps[:-1], ByteLevel(wanted, last.use_regex)))
    return vocabulary


def _without_prefix(step: PreTokenizer) -> PreTokenizer:
    return Metaspace(step.mark, "never", step.split) if isinstance(step, Metaspace) else step


def _with_fixed_ends(vocabulary: Vocabulary, ends: list[int | None], config: Fields) -> Vocabulary:
    first, last = ends
    if first is None or last is None:
        raise UnsupportedError(f"{CONFIG} takes away a token that its class puts around every text")
    trim = field(config, "trim_offsets", bool, CONFIG, not vocabulary.model.word_suffix)
    return vocabulary._replace(
        before=(first,),
        after=(last,),
        pair=roberta_pair(first, last),
        trim_offsets=trim,
        trim_keeps_prefix=trim and vocabulary.pre_tokenizer[-1].prefix != "never",
    )


def _with_template(vocabulary: Vocabulary, config: Fields) -> Vocabulary:
    def side(key: str, token_id: int | None, default: tuple[int, ...]) -> tuple[int, ...]:
        wanted = field(config, key, bool, CONFIG, bool(default))
        return (token_id,) if wanted and token_id is not None else ()

    return vocabulary._replace(
        before=side("add_bos_token", vocabulary.bos_id, vocabulary.before),
        after=side("add_eos_token", vocabulary.eos_id, vocabulary.after),
    )
