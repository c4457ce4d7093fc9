"""Mistral's tekken.json: a rank file whose ids start after the special tokens."""

from __future__ import annotations

from fastbpe._formats.document import Document
from fastbpe._formats.json_parser import parse_tekken_vocab
from fastbpe._formats.ranks import require_every_byte
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.fields import field
from fastbpe._vocabulary.model import MAX_ID, AddedToken, Model
from fastbpe._vocabulary.steps import Split
from fastbpe._vocabulary.vocabulary import Vocabulary

# Files of these versions may leave out their special tokens.
_EARLY_VERSIONS = ("v1", "v2", "v3", "v7")
_EARLY_SPECIALS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    "[/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_MAX_SPECIALS = 1 << 16  # each costs a Python object, and a file only has to claim them


def read(document: Document, name: str) -> Vocabulary:
    config = document.fields["config"]
    size = field(config, "default_vocab_size", int, "config")
    reserved = field(config, "default_num_special_tokens", int, "config")
    if not 0 <= reserved <= size:
        raise VocabularyError(f"config claims {reserved} special tokens among {size} tokens")
    if size > MAX_ID + 1 or reserved > _MAX_SPECIALS:
        limits = f"{MAX_ID + 1} tokens and {_MAX_SPECIALS} special ones"
        raise UnsupportedError(
            f"config claims {size} tokens and {reserved} special ones; the limits are {limits}"
        )
    field(document.fields, "vocab", list, "the file")
    table = parse_tekken_vocab(document.data, document.starts["vocab"], size - reserved, reserved)
    if len(table) < size - reserved:
        raise VocabularyError(
            f"config claims {size - reserved} ordinary tokens, but the vocab has {len(table)}"
        )
    tokens, _ = table.lay_out()
    require_every_byte(tokens)
    specials = _special_tokens(document, reserved)
    return Vocabulary(
        name,
        Model(tokens),
        added=tuple(AddedToken(text, i) for text, i in specials.items()),
        pre_tokenizer=(Split.tiktoken(field(config, "pattern", str, "config")),),
        before=(specials["<s>"],) if "<s>" in specials else (),
        bos_id=specials.get("<s>"),
        eos_id=specials.get("</s>"),
    )


def _special_tokens(document: Document, reserved: int) -> dict[str, int]:
    if document.fields.get("special_tokens") is None:
        version = field(document.fields["config"], "version", str, "config")
        if version not in _EARLY_VERSIONS:
            raise VocabularyError(f"a tekken.json of version {version!r} must list its special_tokens")
        texts = _EARLY_SPECIALS.split()
    else:
        texts = []
        for i, entry in enumerate(field(document.fields, "special_tokens", list, "the file")):
            texts.append(field(entry, "token_str", str, f"special token {i}"))
            if field(entry, "rank", int, f"special token {i}") != i:
                raise VocabularyError(f"special token {i}, {texts[i]!r}, does not have rank {i}")
    if len(texts) > reserved:
        raise VocabularyError(f"there are {len(texts)} special tokens, but config has room for {reserved}")
    specials: dict[str, int] = {}
    for i in range(reserved):
        text = texts[i] if i < len(texts) else f"<SPECIAL_{i}>"
        if specials.setdefault(text, i) != i:
            raise VocabularyError(f"special token {text!r} is listed twice")
    return specials
