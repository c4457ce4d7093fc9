"""Reads Hugging Face's tokenizer.json, as the tokenizers library does."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._formats import components
from fastbpe._formats.document import Document
from fastbpe._formats.json_parser import parse_merges, parse_vocab
from fastbpe._formats.ranks import missing_bytes
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.fields import field
from fastbpe._vocabulary.model import AddedToken, Model
from fastbpe._vocabulary.steps import Decoder, Normalizer, PreTokenizer
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastbpe._formats.spelled_tokens import SpelledTokens


def read(document: Document, name: str) -> Vocabulary:
    fields, options = document.fields, document.fields["model"]
    _require_plain_bpe(options)
    if (version := field(fields, "version", str, "the file", "1.0")) != "1.0":
        raise UnsupportedError(f"version {version!r} of tokenizer.json is not supported; 1.0 is")
    normalizer = components.read_steps(fields.get("normalizer"), Normalizer)
    pre_tokenizer = components.read_steps(fields.get("pre_tokenizer"), PreTokenizer)
    post_processor = components.post_processor(fields.get("post_processor"))
    decoder = components.read_steps(fields.get("decoder"), Decoder)

    field(options, "vocab", dict, "the model")
    field(options, "merges", list, "the model")
    table = parse_vocab(document.data, document.starts["model.vocab"])
    merges = parse_merges(document.data, document.starts["model.merges"], table, len(_affixes(options)[0]))
    entries = field(fields, "added_tokens", list, "the file", [])
    added = _added_tokens(entries, table)
    byte_level = any(step.spells_bytes for step in pre_tokenizer)
    mark = None if byte_level else _space_mark(normalizer + pre_tokenizer, table)
    model, gaps = build_model(table, merges, options, added, byte_level=byte_level, mark=mark)

    for token in added:
        if table.get(token.text.encode()) is None and (model.tokens.get(token.id) or token.id in gaps):
            raise VocabularyError(f"added token {token.text!r} gets id {token.id}, which the vocab uses too")
    known = {token.id for token in added}.union(gaps, model.byte_fallback or ())
    for i in post_processor.before + post_processor.after:
        if i not in known and not model.tokens.get(i):
            raise VocabularyError(f"the post-processor adds id {i}, which is not in the vocabulary")
    vocabulary = Vocabulary(
        name, model, "tokenizers", added, normalizer, pre_tokenizer, decoder, gaps, **post_processor._asdict()
    )
    padding = field(fields, "padding", dict, "the file", {})
    pad_ids = (token.id for token in added if token.text == padding.get("pad_token"))
    last = {entry["content"]: entry.get("special") for entry in entries}
    relisted = tuple(token.text for token in added if token.special and not last[token.text])
    return vocabulary._replace(pad_id=next(pad_ids, None), relisted=relisted)


def _require_plain_bpe(options: dict[str, Any]) -> None:
    if "merges" in options:
        guess = "BPE"  # early files name no type
    elif isinstance(options.get("vocab"), list):
        guess = "Unigram"
    else:
        guess = "WordPiece" if "max_input_chars_per_word" in options else "BPE"
    if (kind := field(options, "type", str, "the model", guess)) != "BPE":
        raise UnsupportedError(f"the model is {kind!r}, and fastbpe runs only BPE")
    if options.get("dropout"):
        raise UnsupportedError(f"BPE dropout ({options['dropout']!r}) is not supported: it makes ids random")


def _affixes(options: dict[str, Any]) -> tuple[str, str]:
    keys = "continuing_subword_prefix", "end_of_word_suffix"
    prefix, suffix = (field(options, key, str, "the model", "") for key in keys)
    for key in ("byte_fallback", "ignore_merges") if prefix or suffix else ():
        if options.get(key):
            raise UnsupportedError(f"{key} is not supported together with a {keys[not prefix]}")
    if not all("!" <= char <= "~" for char in prefix + suffix):
        raise UnsupportedError(f"a word's prefix and suffix must be visible ASCII, not {prefix + suffix!r}")
    return prefix, suffix


def added_token(entry: object, token_id: int, where: str) -> AddedToken:
    """An entry of added_tokens, or of tokenizer_config.json's added_tokens_decoder."""
    special = field(entry, "special", bool, where, False)
    return AddedToken(
        field(entry, "content", str, where),
        token_id,
        special,
        field(entry, "lstrip", bool, where, False),
        field(entry, "rstrip", bool, where, False),
        field(entry, "single_word", bool, where, False),
        field(entry, "normalized", bool, where, not special),
    )


def _added_tokens(entries: list[object], table: SpelledTokens) -> tuple[AddedToken, ...]:
    """tokenizers ignores the ids that are written: a token has its id in the vocab, or else the next one."""
    added: dict[str, AddedToken] = {}
    moved, next_id = [], len(table)
    for index, entry in enumerate(entries):
        where = f"added token {index}"
        token = added_token(entry, field(entry, "id", int, where), where)
        if not token.text:
            if token.special:
                raise VocabularyError(f"special token {token.id} is empty")
            continue
        found = added[token.text].id if token.text in added else table.get(token.text.encode())
        if found is None:
            found, next_id = next_id, next_id + 1
        if found != token.id:
            moved.append(f"{token.text!r} has id {found}, not {token.id}")
            token = token._replace(id=found)
        # Of a repeated token the last flags count, but once special it stays so.
        added[token.text] = token._replace(special=token.special or added.get(token.text, token).special)
    if moved:
        message = f"{len(moved)} added tokens are renumbered, as tokenizers does: {moved[0]}"
        warnings.warn(message, stacklevel=2)
    return tuple(added.values())


def _space_mark(steps: Sequence[Normalizer | PreTokenizer], table: SpelledTokens) -> str | None:
    """The token that every space has become by the time the model sees it, if there is one."""
    mark = None
    for step in steps:
        mark = step.space_mark_after(mark)
    return mark if mark and table.get(mark.encode()) is not None else None


def byte_tokens(id_of: Callable[[bytes], int | None]) -> tuple[int, ...] | None:
    found = [id_of(b"<0x%02X>" % byte) for byte in range(256)]
    if found.count(None) == 256:
        return None
    ids = []
    for byte, token_id in enumerate(found):
        # An ASCII character that is a token needs no fallback: Gemma has none for the tab. Encoding never
        # uses its entry, so it gets the id of 0xFF. That id still decodes to 0xFF, since the last entry wins.
        if token_id is None and byte < 128 and id_of(bytes([byte])) is not None:
            token_id = found[255]
        if token_id is None:
            raise UnsupportedError(f"byte_fallback is not supported without the token <0x{byte:02X}>")
        ids.append(token_id)
    return tuple(ids)


def build_model(
    table: SpelledTokens,
    merges: NDArray[np.uint32],
    options: dict[str, Any],
    added: Sequence[AddedToken],
    *,
    byte_level: bool,
    mark: str | None = None,
) -> tuple[Model, dict[int, bytes]]:
    """The model, and the text of its gaps."""
    if not len(table):
        raise VocabularyError("the vocab is empty")
    whole_words = field(options, "ignore_merges", bool, "the model", False)
    falls_back = field(options, "byte_fallback", bool, "the model", False)
    fallback = byte_tokens(table.get) if falls_back and not byte_level else None
    unk_text = field(options, "unk_token", str, "the model", "")
    unk = table.get(unk_text.encode()) if unk_text else None

    # Added, fallback and unknown tokens are gaps, unless plain text can reach them too.
    roles = {token.id: token.text for token in added if table.get(token.text.encode()) == token.id}
    spelled = (f"<0x{byte:02X}>" for byte in range(256 if fallback else 0))
    byte_ids = {i: text for text in spelled if (i := table.get(text.encode())) is not None}
    roles |= byte_ids | ({} if unk is None else {unk: unk_text})
    omitted = set() if whole_words else {i for i, text in roles.items() if len(text) > 1}
    omitted -= _among(omitted, merges[:, 2])
    tokens, unspellable = table.lay_out(byte_level=byte_level, space_mark=(mark or "").encode(), omit=omitted)
    if unk in omitted:
        unspellable[unk] = unk_text.encode()
    added_ids = {token.id for token in added if token.id in roles}
    gaps = {
        i: text.replace((mark or " ").encode(), b" ") for i, text in unspellable.items() if i not in added_ids
    }

    prefix, suffix = _affixes(options)
    if fallback or (byte_level and not prefix + suffix and not missing_bytes(tokens)):
        unk = None  # every symbol has a token
    elif byte_level and falls_back and byte_tokens(table.get):
        raise UnsupportedError("byte_fallback is not supported with a ByteLevel vocab that lacks some bytes")
    elif unk_text and unk is None:
        raise VocabularyError(f"the unk_token {unk_text!r} is not in the vocab")
    stand_ins = {*byte_ids} if unk is None else {unk}
    if joined := _among(stand_ins, merges[:, :2]):
        raise UnsupportedError(f"merges that join {roles[min(joined)]!r} to another token are not supported")

    present = np.diff(tokens.offsets) > 0
    if not (usable := present[merges[:, 0]] & present[merges[:, 1]]).all():
        merges = merges[usable]
    model = Model(
        tokens,
        merges,
        whole_words=whole_words,
        characters=not byte_level,
        byte_fallback=fallback,
        unk=unk,
        fuse_unk=unk is not None and field(options, "fuse_unk", bool, "the model", False),
        space_mark=mark,
        word_prefix=prefix,
        word_suffix=suffix,
    )
    return model, gaps


def _among(ids: set[int], values: NDArray[np.uint32]) -> set[int]:
    if not ids:
        return ids
    seen = np.zeros(max(max(ids), int(values.max(initial=0))) + 1, bool)
    seen[values] = True
    return {i for i in ids if seen[i]}
