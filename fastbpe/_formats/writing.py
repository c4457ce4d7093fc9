"""The formats that `Encoding.save` writes. A writer raises UnsupportedError where the ids would change."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable

from fastbpe._formats import native, tokenizer_json_writer
from fastbpe._formats.merges import canonical_merges
from fastbpe._formats.ranks import missing_bytes
from fastbpe._util.errors import UnsupportedError
from fastbpe._vocabulary.model import AddedToken, Model
from fastbpe._vocabulary.steps import ByteLevel
from fastbpe._vocabulary.vocabulary import Vocabulary


def _one_pattern(vocabulary: Vocabulary) -> bool:
    """Whether a pattern of tiktoken's, given again at loading, can stand for the pre-tokenizers."""
    steps = vocabulary.pre_tokenizer
    for split in vocabulary.splits:
        if steps in ((split,), (split, ByteLevel(use_regex=False))):
            return split.dialect == "tiktoken" or split.scanner is not None
    return steps == (ByteLevel(),)


def _require_order_by_id(model: Model) -> None:
    if model.merges is None and model.ranks is None and model.whole_words:
        return
    merges, unreachable = canonical_merges(model)
    if unreachable and not model.whole_words:
        raise UnsupportedError(
            f"no merge makes {unreachable[0]!r}, but a rank file would give it for that word"
        )
    if merges != canonical_merges(Model(model.tokens))[0]:
        raise UnsupportedError("a rank file merges in the order of the ids, and this vocabulary does not")


def rank_file(vocabulary: Vocabulary) -> bytes:
    model = vocabulary.model
    if model.characters:
        raise UnsupportedError("a rank file merges bytes, and this vocabulary merges characters")
    if model.has_affixes:
        raise UnsupportedError("a rank file has no prefix or suffix for words")
    if vocabulary.normalizer:
        raise UnsupportedError("a rank file has no normalizer")
    if not _one_pattern(vocabulary):
        raise UnsupportedError(
            "a rank file is split by one regex, which cannot do as these pre-tokenizers do"
        )
    if vocabulary.family != "tiktoken" and (missing := missing_bytes(model.tokens)):
        raise UnsupportedError(f"a rank file needs a token for every byte, and 0x{missing[0]:02X} has none")
    for token in vocabulary.added:
        if token._replace(normalized=False) != AddedToken(token.text, token.id):
            raise UnsupportedError(f"a rank file's special tokens cannot match as {token.text!r} does")
    _require_order_by_id(model)
    return b"".join(b"%s %d\n" % (b64encode(token), i) for token, i in model.tokens.to_ids().items())


WRITERS: dict[str, Callable[[Vocabulary], bytes]] = {
    ".json": tokenizer_json_writer.write,
    ".tiktoken": rank_file,
    native.SUFFIX: native.write,
}
