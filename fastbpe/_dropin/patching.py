"""The public calls that patch transformers' tokenizers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fastbpe._dropin.decode_calls import decoding_of
from fastbpe._dropin.encode_calls import encoding_mirror
from fastbpe._dropin.hooks import MARK, Mark, hooks
from fastbpe._dropin.mirror import Declined, drop_mirror

T = TypeVar("T")


class PatchStatus(NamedTuple):
    """The result of `patch_status`."""

    encode: str  # "fastbpe", or "original: " and the reason
    decode: str
    declined: dict[str, int]  # by reason, the calls that have gone to the original


def patch_tokenizer(tokenizer: T, *, undo: bool = False) -> T:
    """Makes a transformers tokenizer encode and decode with fastbpe, and returns the same object.

    It keeps its type, and every result stays the same. A call that fastbpe cannot reproduce goes to the
    original code, and `patch_status` says why.

    Args:
        tokenizer: Any tokenizer of transformers 5.
        undo: Whether to remove the patch instead.

    Example:
        >>> from transformers import AutoTokenizer
        >>> tok = fastbpe.patch_tokenizer(AutoTokenizer.from_pretrained("openai-community/gpt2"))
        >>> tok("hello world")["input_ids"]
        [31373, 995]
        >>> fastbpe.patch_status(tok)
        PatchStatus(encode='fastbpe', decode='fastbpe', declined={})
    """
    if not _has_backend(tokenizer):
        return tokenizer
    if undo:
        if vars(tokenizer).pop(MARK, None) is not None:
            drop_mirror(vars(tokenizer)["_tokenizer"])
    else:
        vars(tokenizer).setdefault(MARK, Mark())
        _way(tokenizer, encoding_mirror)  # builds the tables now, so that forked workers share them
    return tokenizer


def patch_transformers(*, undo: bool = False) -> None:
    """Patches every transformers tokenizer that is made from now on, as `patch_tokenizer` does.

    Args:
        undo: Whether to stop instead. Tokenizers that are already patched stay so.
    """
    hooks().marks_new_tokenizers = not undo


def patch_status(tokenizer: object) -> PatchStatus:
    """What encodes and decodes for a tokenizer, and why any calls have gone to the original code.

    Args:
        tokenizer: Any tokenizer of transformers 5, patched or not.
    """
    if not _has_backend(tokenizer):
        way = f"original: a {type(tokenizer).__name__} is not backed by tokenizers"
    elif (mark := vars(tokenizer).get(MARK)) is None:
        way = "original: it is not patched"
    else:
        return PatchStatus(
            _way(tokenizer, encoding_mirror), _way(tokenizer, decoding_of), dict(mark.declined)
        )
    return PatchStatus(way, way, {})


def _has_backend(tokenizer: object) -> bool:
    if not any(base.__name__ == "PreTrainedTokenizerBase" for base in type(tokenizer).__mro__):
        raise TypeError(
            f"expected a transformers tokenizer, not {type(tokenizer).__name__}{_advice(tokenizer)}"
        )
    return isinstance(tokenizer, hooks().tokenizer_class)


def _advice(mistaken: object) -> str:
    if isinstance(mistaken, str | type):
        return ": pass what AutoTokenizer.from_pretrained returns"
    if hasattr(mistaken, "tokenizer"):
        return ": pass its .tokenizer"
    if hasattr(mistaken, "pre_tokenizer"):
        return ": fastbpe.load makes an Encoding of it"
    return ": use fastbpe.patch_tiktoken()" if hasattr(mistaken, "encode_ordinary") else ""


def _way(tokenizer: Any, prepare: Callable[[Any], object]) -> str:
    try:
        hooks().check_backend(tokenizer)
        prepare(tokenizer._tokenizer)
    except Declined as error:
        return f"original: {error}"
    return "fastbpe"
