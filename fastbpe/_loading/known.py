"""The well-known rank files, and what their files leave out: pattern, special tokens, BOS and EOS."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from fastbpe._util.lazy import deferred
from fastbpe._vocabulary import patterns
from fastbpe._vocabulary.model import AddedToken, Model, TokenBytes
from fastbpe._vocabulary.steps import Normalize, Normalizer, Split
from fastbpe._vocabulary.vocabulary import Vocabulary

if TYPE_CHECKING:
    import xxhash
else:
    xxhash = deferred("xxhash")

END_OF_TEXT = "<|endoftext|>"


class Known(NamedTuple):
    # The total size of the tokens, and their `digest`. Line ends and the order of lines change neither.
    size: int
    digest: str
    pattern: str
    special_tokens: Callable[[], dict[str, int]]
    bos: str | None = None
    eos: str = END_OF_TEXT
    normalizer: tuple[Normalizer, ...] = ()


def _numbered(first: int, names: Iterable[str]) -> dict[str, int]:
    return {f"<|{name}|>": i for i, name in enumerate(names, first)}


def _reserved(group: str, start: int, stop: int) -> list[str]:
    return [f"{group}reserved_special_token_{i}" for i in range(start, stop)]


_FIM = ("fim_prefix", "fim_middle", "fim_suffix")


def _r50k() -> dict[str, int]:
    return {END_OF_TEXT: 50256}


def _p50k_edit() -> dict[str, int]:
    return _r50k() | _numbered(50281, _FIM)


def _cl100k() -> dict[str, int]:
    return _numbered(100257, ("endoftext", *_FIM)) | {"<|endofprompt|>": 100276}


def _o200k() -> dict[str, int]:
    return {END_OF_TEXT: 199999, "<|endofprompt|>": 200018}


def _harmony() -> dict[str, int]:
    names = {199998: "startoftext", 199999: "endoftext", 200002: "return", 200003: "constrain"}
    names |= {200005: "channel", 200006: "start", 200007: "end", 200008: "message", 200012: "call"}
    return _o200k() | _numbered(199998, (names.get(i, f"reserved_{i}") for i in range(199998, 201088)))


def _llama3() -> dict[str, int]:
    names = ["begin_of_text", "end_of_text", *_reserved("", 0, 2), "finetune_right_pad_id", "step_id"]
    names += ["start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image"]
    return _numbered(128000, names + _reserved("", 2, 246))


def _llama4() -> dict[str, int]:
    names = ["begin_of_text", "end_of_text", *_FIM, "header_start", "header_end", "eom", "eot", "step"]
    names += [*_reserved("text_post_train_", 0, 6), "python_start", "python_end", "finetune_right_pad"]
    names += [*_reserved("text_post_train_", 8, 69), "image_start", "image_end", *_reserved("vision_", 0, 2)]
    names += ["tile_x_separator", "tile_y_separator", *_reserved("vision_", 2, 6), "image"]
    names += [*_reserved("vision_", 6, 7), "patch", *_reserved("vision_", 7, 1048)]
    names += [*_reserved("reasoning_", 0, 8), "reasoning_thinking_start", "reasoning_thinking_end"]
    return _numbered(200000, names + _reserved("", 0, 2048 - len(names)))


def _qwen() -> dict[str, int]:
    return _numbered(151643, ["endoftext", "im_start", "im_end", *(f"extra_{i}" for i in range(205))])


def _qwen35() -> dict[str, int]:
    texts = (
        "<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> "
        "<|box_end|> <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> "
        "<|image_pad|> <|video_pad|> <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> "
        "<|fim_pad|> <|repo_name|> <|file_sep|> <tool_response> </tool_response> <think> </think> "
        "<|audio_start|> <|audio_end|> <tts_pad> <tts_text_bos> <tts_text_eod> <tts_text_bos_single> "
        "<|audio_pad|>"
    )
    return {text: i for i, text in enumerate(texts.split(), 248044)}


def kimi_tokens(names: Mapping[int, str]) -> dict[str, int]:
    """Kimi reserves 256 ids for special tokens, and each model names some of them."""
    return {names.get(i, f"<|reserved_token_{i}|>"): i for i in range(163584, 163840)}


def _kimi() -> dict[str, int]:
    """As Kimi K2 names them."""
    names = {163584: "[BOS]", 163585: "[EOS]", 163593: "[EOT]", 163838: "[UNK]", 163839: "[PAD]"}
    marked = _numbered(163586, ("im_end", "im_user", "im_assistant"))
    marked |= _numbered(163590, ("start_header_id", "end_header_id"))
    marked |= _numbered(163594, ("im_system", "tool_calls_section_begin", "tool_calls_section_end"))
    marked |= _numbered(163597, ("tool_call_begin", "tool_call_argument_begin", "tool_call_end"))
    marked |= _numbered(163601, ("im_middle",))
    return kimi_tokens(names | {i: text for text, i in marked.items()})


_R50K = (320814, "f1b52e846d2817250e68be00d9655a4f")
_P50K = (321138, "bf0c74e6d6a49c4cd6980198c149cfd8")
_CL100K = (643830, "a81a705de25f058dc84ead37f55134ec")
_O200K = (1397670, "06abe57c6fee98075a9bcaf032402d14")
_LLAMA3 = (831311, "75aea89753b001515068c194f3ac76d5")
_LLAMA4 = (1412646, "75a68ce398e01790040d28c52b83eb68")
_QWEN = (975969, "bbc2ea6d5399f78bb1fa4d9e110feee4")
_QWEN35 = (1843045, "fe6e271c0e6d79fadb271d349136c905")
_KIMI = (1105983, "292af62716aed0920ed8e49c40cfce95")
_LLAMA_ENDS = ("<|begin_of_text|>", "<|end_of_text|>")

# Where several have the same tokens, a file with those tokens is taken for the first.
KNOWN = {
    "r50k_base": Known(*_R50K, patterns.R50K, _r50k),
    "gpt2": Known(*_R50K, patterns.R50K, _r50k, bos=END_OF_TEXT),
    "p50k_base": Known(*_P50K, patterns.R50K, _r50k),
    "p50k_edit": Known(*_P50K, patterns.R50K, _p50k_edit),
    "cl100k_base": Known(*_CL100K, patterns.CL100K, _cl100k),
    "o200k_base": Known(*_O200K, patterns.O200K, _o200k),
    "o200k_harmony": Known(*_O200K, patterns.O200K, _harmony, bos="<|startoftext|>"),
    "llama3": Known(*_LLAMA3, patterns.LLAMA3, _llama3, *_LLAMA_ENDS),
    "llama4": Known(*_LLAMA4, patterns.O200K, _llama4, *_LLAMA_ENDS),
    "qwen2": Known(*_QWEN, patterns.QWEN2, _qwen),
    "qwen35": Known(*_QWEN35, patterns.QWEN35, _qwen35, normalizer=(Normalize("NFC"),)),
    "kimi": Known(*_KIMI, patterns.KIMI, _kimi, "[BOS]", "[EOS]"),
}


def digest(tokens: TokenBytes) -> str:
    """A hash of the tokens and their ids, without the gaps after the last."""
    hashed = xxhash.xxh3_128(tokens.used_offsets().astype("<u4", copy=False).data)
    hashed.update(tokens.data)
    return hashed.hexdigest()


def recognise(tokens: TokenBytes) -> str | None:
    names = [name for name, known in KNOWN.items() if known.size == len(tokens.data)]
    return names[0] if names and digest(tokens) == KNOWN[names[0]].digest else None


def vocabulary(name: str, tokens: TokenBytes) -> Vocabulary:
    known = KNOWN[name]
    added = tuple(AddedToken(text, i) for text, i in known.special_tokens().items())
    made = with_ends(Vocabulary(name, Model(tokens), added=added), name)
    # Of these models only Llama expects BOS before every text.
    before = (made.bos_id,) if made.bos_id is not None and known.bos == _LLAMA_ENDS[0] else ()
    return made._replace(
        normalizer=known.normalizer, pre_tokenizer=(Split.tiktoken(known.pattern),), before=before
    )


def with_ends(vocabulary: Vocabulary, name: str) -> Vocabulary:
    """Gives a vocabulary the BOS and EOS of a known one, if it has those tokens."""
    ids = {token.text: token.id for token in vocabulary.added}
    known = KNOWN[name]
    return vocabulary._replace(
        bos_id=ids.get(known.bos or "", vocabulary.bos_id), eos_id=ids.get(known.eos, vocabulary.eos_id)
    )
