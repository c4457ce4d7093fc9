"""What transformers' `_encode_plus` returns, made by fastbpe."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbpe._core.texts import Texts
from fastbpe._dropin.arguments import are_texts, is_text
from fastbpe._dropin.mirror import Declined, Mirror, mirror_of, settings_of
from fastbpe._encoding.padding import IdRows
from fastbpe._util.lazy import deferred

if TYPE_CHECKING:
    from fastbpe._encoding.aligned import Spans
    from fastbpe._encoding.padding import _Kind

torch = deferred("torch")

REPLAY = "_fastbpe_replay"  # the attribute of a BatchEncoding that holds the arguments of `Mirror.replay`
_NO_SETTINGS = (None, None, False)
# Options with the value that turns them off, as `apply_chat_template` passes them.
_UNSET = {
    "padding": False,
    "truncation": False,
    "max_length": None,
    "return_tensors": None,
    "sanitize_control_tokens": False,
}
_WIDEST = 1 << 31
_OFF = ("", "off", "false", "f", "no", "n", "0")  # as tokenizers reads TOKENIZERS_PARALLELISM


def encoding_mirror(backend: Any) -> Mirror:
    if "encode_batch" in backend.__dict__:
        raise Declined("the backend's encode_batch has been replaced")
    mirror = mirror_of(backend)
    if mirror.internals.router.plan.scanner is None:
        raise Declined("fastbpe would run its pre-tokenizers in Python")
    return mirror


def plain_ids(tokenizer: Any, text: str, options: dict[str, Any]) -> tuple[list[int], Any] | None:
    """The ids and their replay, if a call has no option but `add_special_tokens`, and nor had the last.

    Most calls are such, and for a short text `encode_plus` and its callers cost ten times the encoding.
    """
    template = True
    for name, value in options.items():
        if name == "add_special_tokens" and type(value) is bool:
            template = value
        elif _UNSET.get(name, ...) is not value and not (name == "truncation" and value is None):
            return None
    backend = tokenizer._tokenizer
    if (
        tokenizer.split_special_tokens is not False
        or settings_of(backend) != _NO_SETTINGS
        or not is_text(text)
    ):
        return None
    try:
        mirror = encoding_mirror(backend)
    except Declined:
        return None
    ids = mirror.internals.router.encode_list(text, mirror.matching)
    if template and (mirror.before or mirror.after):
        ids[:0] = mirror.before
        ids += mirror.after
    if len(ids) > tokenizer.model_max_length:
        tokenizer._eventual_warn_about_too_long_sequence(ids, None, True)
    return ids, (mirror, backend, [text], template, _NO_SETTINGS)


def encode_plus(
    tokenizer: Any,
    text: Any,
    text_pair: Any = None,
    *,
    padding_strategy: Any,
    truncation_strategy: Any,
    add_special_tokens: Any = True,
    max_length: Any = None,
    stride: Any = 0,
    pad_to_multiple_of: Any = None,
    padding_side: Any = None,
    return_tensors: Any = None,
    return_token_type_ids: Any = None,
    return_attention_mask: Any = None,
    return_special_tokens_mask: Any = False,
    return_offsets_mapping: Any = False,
    return_length: Any = False,
    verbose: Any = True,
    split_special_tokens: Any = None,
    **others: Any,
) -> dict[str, Any]:
    """The attributes of the BatchEncoding, or else Declined."""
    if text_pair is not None:
        raise Declined("text_pair")
    if stride or any(others.values()):
        raise Declined(next(filter(others.get, others), "stride"))
    single = is_text(text)
    if not (single or are_texts(text)):
        raise Declined("the input is not a str or a list of them")
    if type(add_special_tokens) is not bool:
        raise Declined("add_special_tokens is not a bool")
    if return_tensors is not None and return_tensors not in ("pt", "np"):
        raise Declined(f"return_tensors={return_tensors}")
    backend = tokenizer._tokenizer
    mirror = encoding_mirror(backend)
    if return_token_type_ids is None:
        return_token_type_ids = "token_type_ids" in tokenizer.model_input_names
    if return_attention_mask is None:
        return_attention_mask = "attention_mask" in tokenizer.model_input_names

    # The backend keeps these settings, and `save_pretrained` writes them, so they are set as ever.
    tokenizer.set_truncation_and_padding(
        padding_strategy=padding_strategy,
        truncation_strategy=truncation_strategy,
        max_length=max_length,
        stride=stride,
        pad_to_multiple_of=pad_to_multiple_of,
        padding_side=padding_side,
    )
    if split_special_tokens is None:
        split_special_tokens = tokenizer.split_special_tokens
    if backend.encode_special_tokens != split_special_tokens:
        backend.encode_special_tokens = split_special_tokens
    truncation, padding, _ = settings = settings_of(backend)
    if return_token_type_ids and not (mirror.zero_type_ids and not (padding and padding["pad_type_id"])):
        raise Declined("the token type ids are not all 0")

    texts = [text] if single else list(text)
    layout = _layout(mirror, add_special_tokens, truncation, padding)
    if return_offsets_mapping and layout.get("cut_left") and mirror.vocabulary.trim_keeps_prefix:
        raise Declined("offsets that are trimmed after truncation on the left")
    rows, spans = _encode(mirror, texts, split_special_tokens, return_offsets_mapping, layout)
    widths = _widths(rows, layout, padding is not None and padding["length"] is not None)
    if return_tensors and (rows.ragged or not widths[0]):
        raise Declined("a tensor of empty or uneven rows")
    if max_length is None and max(widths) > tokenizer.model_max_length:
        for width in widths:
            tokenizer._eventual_warn_about_too_long_sequence(range(width), max_length, verbose)

    kinds: dict[str, _Kind] = {"input_ids": "ids"}
    if return_token_type_ids:
        kinds["token_type_ids"] = "zeros"
    if return_attention_mask:
        kinds["attention_mask"] = "attention"
    if return_special_tokens_mask:
        kinds["special_tokens_mask"] = "special"
    data = _arrays(rows, kinds, spans) if return_tensors else _lists(rows, kinds, spans, single)
    if return_length:
        data["length"] = np.array(widths, np.int64) if return_tensors else widths
    if return_tensors == "pt":
        data = {key: torch.from_numpy(array) for key, array in data.items()}
    replay = mirror, backend, texts, add_special_tokens, settings
    return {"data": data, "_n_sequences": 1, REPLAY: replay}


def _layout(
    mirror: Mirror, template: bool, truncation: dict[str, Any] | None, padding: dict[str, Any] | None
) -> dict[str, Any]:
    """The options of IdRows."""
    before, after = (mirror.before, mirror.after) if template else ((), ())
    layout: dict[str, Any] = {"before": before, "after": after}
    if truncation:
        if truncation["strategy"] == "only_second" or truncation["max_length"] <= len(before + after):
            raise Declined("truncation that leaves no text")
        layout["max_length"] = min(truncation["max_length"], sys.maxsize)
        layout["cut_left"] = truncation["direction"] == "left"
    if padding:
        layout["pad"], layout["pad_left"] = padding["pad_id"], padding["direction"] == "left"
        layout["min_width"], layout["multiple_of"] = (
            padding["length"] or 0,
            padding["pad_to_multiple_of"] or 1,
        )
        if max(layout["min_width"], layout["multiple_of"]) > _WIDEST:
            raise Declined("padding to billions of ids")
    return layout


def _encode(
    mirror: Mirror, texts: list[str], split_special: bool, with_spans: bool, layout: dict[str, Any]
) -> tuple[IdRows, Spans | None]:
    internals = mirror.internals
    selection = internals.plain if split_special else mirror.matching
    if len(texts) == 1 and with_spans:
        ids, spans = internals.locator.one(texts[0], selection)
        return IdRows(ids, None, **layout), spans
    if len(texts) == 1:
        return IdRows(internals.router.encode_array(texts[0], selection), None, **layout), None
    threads = int(os.environ.get("TOKENIZERS_PARALLELISM", "on").lower() in _OFF)
    if with_spans:
        ids, offsets, spans = internals.locator.many(Texts(texts), selection, threads)
        return IdRows(ids, offsets, **layout), spans
    return IdRows(*internals.router.encode_flat(Texts(texts), selection, threads, (), ()), **layout), None


def _widths(rows: IdRows, layout: dict[str, Any], fixed: bool) -> list[int]:
    """Of the rows with their padding."""
    lengths = rows.lengths()
    if "pad" not in layout:
        return lengths
    longest, multiple = max(lengths), layout["multiple_of"]
    width = -(-(layout["min_width"] if fixed else longest) // multiple) * multiple
    if longest > width:
        raise Declined("a text is longer than the max_length that it is padded to")
    return [width] * len(lengths)


def _arrays(rows: IdRows, kinds: dict[str, _Kind], spans: Spans | None) -> dict[str, Any]:
    data = {key: rows.array(kind) for key, kind in kinds.items()}
    if spans is not None:
        data["offset_mapping"] = rows.span_array(spans)
    return data


def _lists(rows: IdRows, kinds: dict[str, _Kind], spans: Spans | None, single: bool) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, kind in kinds.items():
        data[key] = rows.lists(kind)[0] if single else rows.lists(kind)
    if spans is not None:
        data["offset_mapping"] = rows.span_lists(spans)[0] if single else rows.span_lists(spans)
    return data
