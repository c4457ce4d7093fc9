"""What transformers' `decode` and `batch_decode` return, made by fastbpe."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbpe._dropin.arguments import are_ids, are_rows_of_ids
from fastbpe._dropin.backend_decoding import BackendDecoding
from fastbpe._dropin.mirror import Declined, mirror_of

_CLEANS_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


def decoding_of(backend: Any) -> BackendDecoding:
    if "decode" in backend.__dict__:  # as CLIP's tokenizer does
        raise Declined("the backend's decode has been replaced")
    decoding = mirror_of(backend).decoding(backend)
    if decoding.fault:
        raise Declined(decoding.fault)
    return decoding


def as_rows(ids: Any) -> tuple[Any, int]:
    """The sequences in an argument, and its dimensions: 1 or 2, or 0 if transformers must convert it."""
    if type(ids) is int:
        return [[ids]], 1
    if are_ids(ids):
        return [ids], 1
    if are_rows_of_ids(ids):
        return ids, 2
    if type(ids) is list and ids and all(_array(row).ndim == 1 for row in ids):
        return list(map(_array, ids)), 2
    array = _array(ids)
    if array.ndim == 1:
        return [array], 1
    return array, 2 if array.ndim == 2 and len(array) else 0


def _array(ids: Any) -> Any:
    """An array or tensor of integers as an array. Anything else gives one of no dimensions."""
    kind = type(ids)
    if kind.__name__ == "Tensor" and kind.__module__ == "torch" and not ids.is_floating_point():
        ids = ids.numpy(force=True)
    return ids if type(ids) is np.ndarray and ids.dtype.kind in "iu" else _NO_IDS


_NO_IDS = np.zeros(())


def decode_rows(
    tokenizer: Any,
    original: Any,
    rows: Any,
    skip_special_tokens: Any = False,
    clean_up_tokenization_spaces: Any = None,
    **others: Any,
) -> list[str]:
    """The text of each row, or else Declined. `original` is transformers' `_decode`."""
    if others and any(others.values()):
        raise Declined(next(filter(others.get, others)))
    if type(skip_special_tokens) is not bool:
        raise Declined("skip_special_tokens is not a bool")
    backend = tokenizer._tokenizer
    try:
        texts = decoding_of(backend).texts(backend, rows, skip_special_tokens)
    except OverflowError:
        raise Declined("an id is out of range") from None
    if clean_up_tokenization_spaces is None:
        clean_up_tokenization_spaces = tokenizer.clean_up_tokenization_spaces
    if clean_up_tokenization_spaces:
        if getattr(tokenizer, _CLEANS_BPE, True):
            return list(map(tokenizer.clean_up_tokenization, texts))
        original(tokenizer, [], clean_up_tokenization_spaces=True)  # for its warning that it does not clean
    return texts
